"""A stretch of a table while it is still text, with the line that each row came from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.tables import arrays, cells, layout
from millpond.core.tables.arrays import Integers, Mask

_FOOTER_ROWS = 8


@dataclass(frozen=True)
class BrokenLine:
    """A line that can't be parted into the header's columns."""

    line: int
    reason: str
    raw: str


@dataclass(frozen=True)
class Grid:
    """Tidy text columns, null where a cell is empty."""

    columns: list[pa.Array]
    lines: Integers
    broken: list[BrokenLine] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.lines)

    def row(self, index: int) -> list[str]:
        return [column[index].as_py() or "" for column in self.columns]

    def where(self, keep: Mask) -> "Grid":
        if keep.all():
            return self
        mask = arrays.from_numpy(keep)
        columns = [column.filter(mask) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[keep])


@dataclass(frozen=True)
class TextTable:
    """A table being read.

    `numeric` holds the columns where a spreadsheet stored true numbers, written with a point.
    """

    names: list[str]
    header: layout.Header
    grids: Iterator[Grid]
    separator: str = ";"
    numeric: frozenset[int] = frozenset()

    @property
    def usual_decimal(self) -> str | None:
        """The decimal mark that the file's format makes likely, if any."""
        return "." if self.separator == "," else None


def from_rows(rows: Sequence[Sequence[str]], lines: Sequence[int], width: int) -> Grid:
    """Return a grid of these rows. Short rows are filled up, and long ones are broken."""
    broken, kept, kept_lines = [], [], []
    for row, line in zip(rows, lines, strict=True):
        if len(row) > width and any(cell.strip() for cell in row[width:]):
            reason = (
                f"has {len(row)} cells where the header has {width}."
                " Put a cell that holds the separator in quotes"
            )
            broken.append(BrokenLine(line, reason, ",".join(row)))
        else:
            kept.append(row)
            kept_lines.append(line)
    filled = zip_longest(*kept, fillvalue="")
    columns = [cells.tidy(arrays.strings(texts)) for texts in list(filled)[:width]]
    columns += [pa.nulls(len(kept), pa.string())] * (width - len(columns))
    return Grid(columns, np.array(kept_lines, np.int64), broken)


def join(grids: Sequence[Grid]) -> Grid:
    """Return consecutive grids as one."""
    if len(grids) == 1:
        return grids[0]
    parts = zip(*(grid.columns for grid in grids), strict=True)
    return Grid(
        [pa.concat_arrays(column) for column in parts],
        np.concatenate([grid.lines for grid in grids]),
        [line for grid in grids for line in grid.broken],
    )


def data_rows(grids: Iterable[Grid], header: layout.Row) -> Iterator[Grid]:
    """Leave out empty rows, comments, ruled lines, repeats of the header, and the footer."""
    held = None
    for grid in grids:
        grid = _without_filler(grid, header)
        if held is not None and len(grid) <= _FOOTER_ROWS:
            grid = join([held, grid])
        elif held is not None:
            yield held
        held = grid
    if held is not None:
        yield _without_footer(held)


def _without_filler(grid: Grid, header: layout.Row) -> Grid:
    first, *others = grid.columns
    filled = np.zeros(len(grid), np.int32)
    for column in grid.columns:
        filled += arrays.to_numpy(column.is_valid()) if column.null_count else 1
        if filled.min(initial=2) > 1:
            break
    filler = filled == 0
    if (filled == 1).any():
        remarks = pc.starts_with(first, "# ")
        for column in grid.columns[:2]:
            remarks = pc.or_kleene(
                remarks, pc.match_substring_regex(column, f"^{layout.RULE.pattern}$")
            )
        filler |= (filled == 1) & arrays.to_numpy(remarks)
    place = next(place for place, cell in enumerate(header) if cell)
    again = arrays.to_numpy(pc.equal(grid.columns[place], arrays.strings(header[place:][:1])[0]))
    if others and again.any():
        for column, cell in zip(grid.columns, header, strict=True):
            if cell:
                again = again & arrays.to_numpy(pc.equal(column, arrays.strings([cell])[0]))
        filler |= again
    return grid.where(~filler)


def _without_footer(grid: Grid) -> Grid:
    end = len(grid)
    while end > max(1, len(grid) - _FOOTER_ROWS):
        row = grid.row(end - 1)
        after_gap = grid.lines[end - 1] - grid.lines[end - 2] > 1
        if not (layout.is_note(row, after_gap) or _is_the_total(grid, row)):
            break
        end -= 1
    return grid.where(np.arange(len(grid)) < end)


def _is_the_total(grid: Grid, row: list[str]) -> bool:
    """A label that other rows have too is a key like any other."""
    if len(row) < 2 or not layout.is_total(row):
        return False
    place = next(place for place, cell in enumerate(row) if cell[:1].isalpha() or cell[:1] == "*")
    same = pc.equal(grid.columns[place], arrays.strings([row[place]])[0])
    return int(arrays.to_numpy(same).sum()) == 1
