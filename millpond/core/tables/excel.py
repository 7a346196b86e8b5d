"""A workbook's sheet, brought to the same text as a CSV file so that the same rules read both."""

from collections.abc import Callable
from functools import partial
from typing import IO, TYPE_CHECKING

from millpond.core.errors import InputError, suggest
from millpond.core.tables import grid, layout
from millpond.core.tables.grid import TextTable
from millpond.core.tables.names import distinct_names, match_column

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_CELLS = 50_000_000  # Each becomes a Python object on the way.


def sheet_rows(stream: IO[bytes], name: str, sheet: str | None) -> tuple[list[list[str]], set[int]]:
    """Return a sheet's rows as text, and the columns that hold true numbers with a fraction."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(stream)
        merges = not name.lower().endswith(".ods")  # Calamine can't tell them there.
        chosen = _choose(
            partial(workbook.get_sheet_by_name, load_merged_cells=merges), workbook, name, sheet
        )
        if chosen.total_height * chosen.total_width > MAX_CELLS:
            raise InputError(f"{name} has over {MAX_CELLS:,} cells. Save it as CSV.")
        rows = chosen.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"{name} can't be read as a workbook: {error}") from None
    for (top, left), (bottom, right) in (chosen.merged_cell_ranges or ()) if merges else ():
        # A label that is merged downwards belongs to each of its rows.
        is_label = top < len(rows) and left < len(rows[top]) and left == right
        for row in (
            rows[top + 1 : bottom + 1] if is_label and isinstance(rows[top][left], str) else ()
        ):
            row[left] = rows[top][left]
    numeric = set()

    def spell(place: int, cell: object) -> str:
        if not isinstance(cell, float):
            return str(cell)
        if cell.is_integer() and abs(cell) < 1e18:
            return str(int(cell))
        numeric.add(place)
        return repr(cell)

    return [[spell(*cell) for cell in enumerate(row)] for row in rows], numeric


def open_sheet(stream: IO[bytes], name: str, sheet: str | None = None) -> TextTable:
    """Read the named sheet, or else the first visible one that holds a table."""
    rows, numeric = sheet_rows(stream, name, sheet)
    first = next((place for place, row in enumerate(rows) if any(row)), 0)
    header = layout.find_header(rows[: first + layout.HEAD_LINES])
    if header is None:
        raise InputError(f"{name} is empty.")
    lines = range(header.rows + 1, len(rows) + 1)
    body = grid.from_rows(rows[header.rows :], lines, len(header.cells))
    return TextTable(
        distinct_names(header.cells),
        header,
        grid.data_rows([body], header.cells),
        numeric=frozenset(numeric),
    )


def _choose(
    load: Callable[[str], "CalamineSheet"],
    workbook: "CalamineWorkbook",
    name: str,
    sheet: str | None,
) -> "CalamineSheet":
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    if sheet is not None:
        if (found := match_column(workbook.sheet_names, sheet)) is None:
            raise InputError(
                f"{name} has no sheet '{sheet}'. {suggest(sheet, workbook.sheet_names)}"
            )
        return load(found)
    visible = (
        load(about.name)
        for about in workbook.sheets_metadata
        if about.visible == SheetVisibleEnum.Visible and about.typ == SheetTypeEnum.WorkSheet
    )
    tables = (candidate for candidate in visible if candidate.height > 1 and candidate.width > 1)
    if (first := next(tables, None)) is None:
        return load(workbook.sheet_names[0])
    for other in tables:
        if _headings(other) == _headings(first):
            raise InputError(
                f"The sheets '{first.name}' and '{other.name}' of {name} have the same columns. "
                "Put their rows on one sheet, or choose one with --sheet (in a config: sheet)."
            )
    return first


def _headings(sheet: "CalamineSheet") -> list[str]:
    rows = sheet.to_python(nrows=layout.HEAD_LINES)
    header = layout.find_header([list(map(str, row)) for row in rows])
    return header.cells if header else [sheet.name]
