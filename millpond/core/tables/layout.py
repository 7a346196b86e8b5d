"""Finding the table in a file: its separator, its header, and what stands above and below it."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from millpond.core.tables.cells import MISSING
from millpond.core.tables.date_spellings import is_date
from millpond.core.tables.numbers import is_number

HEAD_LINES = 60  # The header must be among a file's first lines.
SEPARATORS = "\t;|,"
_TOTAL = re.compile(
    r"((grand |overall )?totals?( general| geral)?|totale|totaal|sum|summe|gesamt(summe|ergebnis)?"
    r"|ergebnis|average|mean|mittelwert):?|\*+",
    re.IGNORECASE,
)
RULE = re.compile(r"[-=_]{8,}")  # A line that is drawn across a printed list.
_UNIT = re.compile(r"[\[(].*[\])]|1?[^\d\s]{1,8}[23]?")
_TIME_UNIT = re.compile(r"[\[(].*[\])]|-|(yy|jj|dd|tt|mm|hh).*|utc|local|s", re.IGNORECASE)

type Row = Sequence[str]


@dataclass(frozen=True)
class Header:
    """The header's cells, their units if a row gives them, and the rows before the first data."""

    cells: list[str]
    units: list[str]
    rows: int


def split(line: str, separator: str) -> list[str]:
    """Return the cells of one line."""
    if '"' not in line:
        return line.rstrip("\n").split(separator)
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]


def find_separator(lines: Sequence[str]) -> str:
    """Return the separator that parts these lines most evenly."""
    lines = [line for line in lines if line.strip()]
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE)):
        return declared[1]
    used = [mark for mark in SEPARATORS if any(mark in line for line in lines)]
    if len(used) < 2:
        # One column of numbers with decimal commas.
        lone = len(lines) > 1 and "," not in lines[0] and used == [","]
        return (
            ";" if lone and all(is_number(line.strip()) for line in lines[1:]) else [*used, ","][0]
        )

    def evenness(separator: str) -> int:
        widths = Counter(len(split(line, separator)) for line in lines)
        del widths[1]
        return widths.total() + max(widths.values(), default=0)

    best = max(used, key=lambda separator: (evenness(separator), separator == ","))
    # Decimal commas can be as even as the separator, but the header has none.
    if best == "," and (rivals := [mark for mark in used[:-1] if evenness(mark) >= len(lines)]):
        rival = max(rivals, key=evenness)
        first = next(line for line in lines if rival in line)
        by_comma, by_rival = split(first, ","), split(first, rival)
        is_header = not any(is_number(cell.strip()) for cell in by_comma + by_rival)
        fits_commas = len(by_rival) < len(by_comma) == len(split(lines[-1], ","))
        if is_header and (not fits_commas or re.search(rf"\d,\d+\{rival}", lines[-1])):
            return rival
    return best


def find_header(rows: Sequence[Row]) -> Header | None:
    """Find the header below any titles, notes and group names. None means that all is empty."""
    filled = [[cell.strip() for cell in row] for row in rows]
    filled = [[] if RULE.fullmatch("".join(row)) and not any(row[2:]) else row for row in filled]
    places = [place for place, row in enumerate(filled) if any(row)]
    if not places:
        return None
    counts = [sum(map(bool, filled[place])) for place in places]
    chosen = 0
    for index, place in enumerate(places):
        below = [filled[later] for later in places[index + 1 : index + 3]]
        widest = sorted(counts[index:])[(len(counts) - index) * 3 // 4]
        gap = bool(below) and places[index + 1] > place + 1
        if _is_header(filled[place], below, widest, gap):
            chosen = index
            break
    header, below = filled[places[chosen]], [filled[later] for later in places[chosen + 1 :][:6]]
    if len(below) > 1 and _is_units(below[0], below[1:]):
        units = ["" if MISSING.fullmatch(cell) else cell.strip("[]()") for cell in below[0]]
        return Header(header, units, places[chosen + 1] + 1)
    return Header([header[0].removeprefix("# "), *header[1:]], [], places[chosen] + 1)


def is_total(row: Row) -> bool:
    """Tell whether a row near the end is labelled as a sum of those above, and holds no more."""
    labels = [cell for cell in row if cell and not is_number(cell) and not MISSING.fullmatch(cell)]
    return len(labels) == 1 and bool(_TOTAL.fullmatch(labels[0]))


def is_note(row: Row, after_gap: bool) -> bool:
    """Tell whether a row near the end is a remark, like `Exported by SAP` or `120 rows`."""
    first, *others = row
    if any(others) or not others or is_date(first) or re.match(r"\d+[-./]\d", first):
        return False
    return after_gap or first.startswith(("`", "#", "*")) or (" " in first and len(others) > 1)


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _is_words(row: Row) -> bool:
    return not any(cell and (_is_value(cell) or MISSING.fullmatch(cell)) for cell in row)


def _is_header(row: Row, below: list[list[str]], widest: int, gap: bool) -> bool:
    count = sum(map(bool, row))
    if not below:
        return True
    if 2 * count <= widest and not (count == 1 == len(row) - 1 and not row[0]):
        return False
    if row[0].endswith(":") or row[0].lower().startswith(("sep=", "```")):
        return False
    next_count = sum(map(bool, below[0]))
    if _is_words(below[0]) and next_count >= count and not _is_units(below[0], below[1:]):
        values_follow = not _is_words(below[-1])
        only_values = len(below) > 1 and len(row) > 1 and all(map(_is_value, below[1]))
        if only_values or (values_follow and (gap or next_count > count or row[0].startswith("#"))):
            return False
    if row[0].startswith("#") and count < widest:
        return False
    # Periods make a header of values, perhaps with a blank corner.
    return _is_words(row) or count >= widest - (not row[0])


def _is_units(row: Row, below: list[list[str]]) -> bool:
    """Tell whether a row has a unit, or nothing, above each number, and no text elsewhere."""
    above_numbers = False
    for place, cell in enumerate(row):
        if not cell:
            continue
        under = [later[place] for later in below if place < len(later)]
        under = [other for other in under if not MISSING.fullmatch(other)]
        if cell != "-" and MISSING.fullmatch(cell):
            return False
        if under and all(map(_is_value, under)):
            if _is_value(cell) or not (_TIME_UNIT if is_date(under[0]) else _UNIT).fullmatch(cell):
                return False
            above_numbers = True
        elif not (cell == "-" or cell[0] in "[(" or (not under and _UNIT.fullmatch(cell))):
            return False
    return above_numbers
