"""Text with separators, read a block at a time so that memory stays bounded."""

import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from millpond.core.errors import InputError
from millpond.core.tables import cells, grid, layout
from millpond.core.tables.grid import BrokenLine, Grid, TextTable
from millpond.core.tables.names import distinct_names

BLOCK_CHARACTERS = 8 << 20
MAX_COLUMNS = 100_000
_SMALL_BLOCK = 1 << 16  # Characters that Python's csv module reads in a few milliseconds.
_LINE_CHARACTERS = 8 << 20
_CELL_LINES = 200  # The most lines that one quoted cell may span.


def as_text(stream: IO[bytes], encoding: str) -> IO[str]:
    """Return a stream's text, with each kind of line end as a newline."""
    return io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding)


def undecodable(name: str, encoding: str) -> InputError:
    return InputError(
        f"{name} is not {encoding.upper()} text. Save it as 'CSV UTF-8', or name its encoding"
        ' with --encoding (in a config: encoding = "cp1252" or "utf-16").'
    )


def open_delimited(text: IO[str], name: str) -> TextTable:
    """Find the separator and the header. The rows are read as `grids` is consumed."""
    read_line = partial(_read_line, text, name)
    head = [line.replace("\0", "") for line in islice(iter(read_line, ""), layout.HEAD_LINES)]
    separator = layout.find_separator(head)
    header = layout.find_header([layout.split(line, separator) for line in _records(head)])
    if header is None:
        raise InputError(f"{name} is empty.")
    if len(header.cells) > MAX_COLUMNS:
        raise InputError(f"{name} has more than {MAX_COLUMNS:,} columns.")
    above = "".join(_records(head)[: header.rows])
    rest = "".join(head)[len(above) :]
    grids = _grids(
        _blocks(rest, text, read_line), above.count("\n") + 1, separator, len(header.cells)
    )
    return TextTable(
        distinct_names(header.cells),
        header,
        grid.data_rows(grids, header.cells),
        separator,
    )


def _read_line(text: IO[str], name: str) -> str:
    if len(line := text.readline(_LINE_CHARACTERS)) == _LINE_CHARACTERS:
        raise InputError(f"{name} has a line of over {_LINE_CHARACTERS >> 20} MB. Is it a table?")
    return line


def _records(lines: list[str]) -> list[str]:
    """Join two lines where a quoted cell, such as a wrapped heading, runs over the break."""
    records: list[str] = []
    for line in lines:
        if records and records[-1].count('"') % 2 and line.count('"') % 2 and _opens(records[-1]):
            records[-1] += line
        else:
            records.append(line)
    return records


def _opens(line: str) -> bool:
    before = line.rpartition('"')[0]
    return not before or before[-1] in layout.SEPARATORS


def _blocks(start: str, text: IO[str], read_line: Callable[[], str]) -> Iterator[str]:
    """Yield whole lines, without cutting a quoted cell."""
    block = start + text.read(BLOCK_CHARACTERS)
    while True:
        lines = [block, read_line()]
        quotes = (block.count('"') if '"' in block else 0) + lines[1].count('"')
        while quotes % 2 and len(lines) < _CELL_LINES and (line := read_line()):
            lines.append(line)
            quotes += line.count('"')
        block = "".join(lines).replace("\0", "").removesuffix("\x1a")
        yield block
        if not (block := text.read(BLOCK_CHARACTERS)):
            return


def _grids(blocks: Iterator[str], line: int, separator: str, width: int) -> Iterator[Grid]:
    for block in blocks:
        cut_short = []
        if not block.endswith("\n"):
            *before, last = block.rsplit("\n", 6)
            if _is_cut_short(last, before[-5:], separator, width):
                reason = "is cut short: the file ends in the middle of it. Export the file again"
                cut_short.append(BrokenLine(line + block.count("\n"), reason, last))
                block = block.removesuffix(last)
            block += "\n"
        count = block.count("\n")
        parsed = _parse(block, line, count, separator, width)
        yield replace(parsed, broken=parsed.broken + cut_short)
        line += count


def _is_cut_short(last: str, before: list[str], separator: str, width: int) -> bool:
    """Tell whether a last line with no line end lacks cells that the lines before it all have."""
    cells = layout.split(last, separator)
    full = bool(before) and all(len(layout.split(line, separator)) >= width for line in before)
    return (
        full and 1 < len(cells) < width and not layout.is_total(cells) and last.count('"') % 2 == 0
    )


def _parse(block: str, line: int, count: int, separator: str, width: int) -> Grid:
    """Let Arrow read what is regular, and halve the rest until Python can afford it."""
    if (regular := _parse_regular(block, line, count, separator, width)) is not None:
        return regular
    cut = block.find("\n", len(block) // 2) + 1
    if len(block) <= _SMALL_BLOCK or cut == len(block) or block.count('"', 0, cut) % 2:
        return _parse_irregular(block, line, separator, width)
    before = block.count("\n", 0, cut)
    return grid.join(
        [
            _parse(block[:cut], line, before, separator, width),
            _parse(block[cut:], line + before, count - before, separator, width),
        ]
    )


def _parse_regular(block: str, line: int, count: int, separator: str, width: int) -> Grid | None:
    """Read a block whose lines are each one row of the same width."""
    found = len(layout.split(block[: block.find("\n")], separator))
    if '"' in block and (f'{separator} "' in block or block.count('"') % 2):
        return None
    names, as_strings = _options(found)
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block.encode()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(1 << 20, 4096 * found)),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            as_strings,
        )
    except pa.ArrowInvalid:
        return None
    columns = [cells.tidy(column) for column in table.columns]
    if len(table) != count or any(extra.null_count < count for extra in columns[width:]):
        return None
    columns += [pa.nulls(count, pa.string())] * (width - found)
    return Grid(columns[:width], np.arange(line, line + count))


@cache
def _options(width: int) -> tuple[list[str], pyarrow.csv.ConvertOptions]:
    names = [str(place) for place in range(width)]
    return names, pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()),
        null_values=[""],
        strings_can_be_null=True,
        check_utf8=False,
    )


def _parse_irregular(block: str, line: int, separator: str, width: int) -> Grid:
    lines = io.StringIO(block).readlines()
    rows, numbers, broken = [], [], []
    place = 0
    while place < len(lines):
        row, used = _record(lines, place, separator)
        if row is None:
            reason = "opens a quote that is not closed. Close it, or remove it"
            broken.append(BrokenLine(line + place, reason, lines[place].rstrip()))
        else:
            rows.append(row)
            numbers.append(line + place)
        place += used
    parsed = grid.from_rows(rows, numbers, width)
    broken += [replace(long, raw=lines[long.line - line].rstrip()) for long in parsed.broken]
    return replace(parsed, broken=sorted(broken, key=lambda bad: bad.line))


def _record(lines: list[str], place: int, separator: str) -> tuple[list[str] | None, int]:
    """Return the cells of the row that starts at this line, and how many lines it takes."""
    first = lines[place]
    if '"' not in first or (first.count('"') % 2 == 0 and len(first) < csv.field_size_limit()):
        return layout.split(first, separator), 1
    ahead = lines[place : place + _CELL_LINES]
    reader = csv.reader(ahead, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return None, 1
