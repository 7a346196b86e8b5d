"""Giving each column of text its type: whole numbers, numbers, times, or text as typed."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.errors import InputError
from millpond.core.tables import arrays, cells, grid, numbers, times
from millpond.core.tables.cells import Locate
from millpond.core.tables.date_spellings import is_date
from millpond.core.tables.grid import TextTable
from millpond.core.tables.names import match_column

_SAMPLE = 64  # Cells that are looked at to guess what a column holds.
_EXACT_DIGITS = 15  # A longer whole number is a serial number: float64 would round it.
_CODE = re.compile(r"[\w./#-]*\d[\w./#-]*")


@dataclass(frozen=True)
class Options:
    """What the user said about a table. Names of columns that it lacks are ignored."""

    text_columns: Iterable[str] = ()
    date_columns: Iterable[str] = ()
    timezone: str = "UTC"
    day_first: bool | None = None
    decimal: str | None = None
    fiscal_year_start: int = 1

    def parse_times(self, column: arrays.Column, locate: Locate) -> pa.Array:
        clock = times.read_clock(
            column, day_first=self.day_first, fiscal_year_start=self.fiscal_year_start
        )
        return clock.in_zone(self.timezone).or_raise(column, locate)

    def texts_among(self, names: list[str]) -> set[str]:
        return {found for name in self.text_columns if (found := match_column(names, name))}

    def dates_among(self, names: list[str]) -> set[str]:
        return {found for name in self.date_columns if (found := match_column(names, name))}


def typed_table(table: TextTable, name: str, options: Options) -> pa.Table:
    """Read all of a table's rows and type its columns."""
    body = grid.join(list(table.grids))
    if body.broken:
        raise InputError(f"{name}, line {body.broken[0].line} {body.broken[0].reason}.")
    if not len(body):
        raise InputError(f"{name} has a header but no rows.")
    as_text, as_dates = options.texts_among(table.names), options.dates_among(table.names)
    free = [
        texts
        for place, texts in enumerate(body.columns)
        if table.names[place] not in as_text and place not in table.numeric
    ]
    habits = _Habits(free, options, table.usual_decimal)

    def locate(column: str, row: int) -> str:
        return f"{name}, line {body.lines[row]}, column '{column}'"

    typed = {}
    for place, (column, texts) in enumerate(zip(table.names, body.columns, strict=True)):
        where = partial(locate, column)
        if texts.null_count == len(texts) and not table.header.cells[place]:
            continue
        if column in as_dates:
            typed[column] = habits.read_times(texts).or_raise(texts, where)
        elif column in as_text:
            typed[column] = texts
        else:
            typed[column] = _inferred(texts, habits, where, place in table.numeric)
    return pa.table(typed)


@dataclass
class _Habits:
    """How the table as a whole is written, which settles a column that does not show it."""

    columns: list[pa.Array]
    options: Options
    usual_decimal: str | None

    @cached_property
    def decimal(self) -> str | None:
        return self._agreed(numbers.decimal_shown)

    @cached_property
    def day_first(self) -> bool | None:
        return self._agreed(times.day_first_shown)

    def _agreed[T](self, shown: Callable[[pa.Array], T | None]) -> T | None:
        found = {shown(texts.slice(0, 100_000)) for texts in self.columns} - {None}
        return found.pop() if len(found) == 1 else None

    def read_times(self, texts: pa.Array) -> cells.Parsed:
        read = partial(times.read_clock, texts, fiscal_year_start=self.options.fiscal_year_start)
        clock = read(day_first=self.options.day_first)
        if times.AMBIGUOUS in clock.problems:
            clock = read(usual=self.day_first)
        return clock.in_zone(self.options.timezone)

    def read_numbers(self, texts: pa.Array, stored_as_numbers: bool) -> cells.Parsed:
        if decimal := "." if stored_as_numbers else self.options.decimal:
            return numbers.try_numbers(texts, decimal=decimal)
        for mark in ".,":
            plain = numbers.plain_numbers(texts, mark)
            if plain is not None and not _may_be_grouped(texts, mark):
                return cells.Parsed(plain)
        parsed = numbers.try_numbers(texts)
        if numbers.AMBIGUOUS not in parsed.problems:
            return parsed
        usual = self.decimal or numbers.presumed_decimal(texts, self.usual_decimal)
        return numbers.try_numbers(texts, usual=usual)


def _may_be_grouped(texts: pa.Array, mark: str) -> bool:
    """Tell whether plain numbers have this mark, and always where a thousands mark could be."""
    for part in (texts.slice(0, _SAMPLE), texts):  # The first cells often settle it.
        offsets, data = arrays.to_bytes(part)
        if not (marks := np.count_nonzero(data == ord(mark))):
            continue
        lengths = np.diff(offsets)
        fitting = (lengths >= 5) & (lengths <= 8)
        starts, ends = offsets[:-1][fitting], offsets[1:][fitting]
        if np.count_nonzero((data[ends - 4] == ord(mark)) & (data[starts] != ord("0"))) < marks:
            return False
    return bool(marks)


def _inferred(texts: pa.Array, habits: _Habits, where: Locate, stored_as_numbers: bool) -> pa.Array:
    if texts.null_count == len(texts):
        return pa.nulls(len(texts), pa.float64())
    kind = "number" if cells.cast_or_none(texts.slice(0, 8).drop_null(), pa.float64()) else None
    kind = kind or _usual_kind(texts)
    if kind == "time":
        parsed = habits.read_times(texts)
        # Codes like 4711-20-03 only look like dates.
        impossible = len(parsed.problems.get(times.NOT_A_TIME, ()))
        return (
            texts
            if 2 * impossible > len(texts) - texts.null_count
            else parsed.or_raise(texts, where)
        )
    if kind == "text" or _is_key(texts):
        return texts
    parsed = habits.read_numbers(texts, stored_as_numbers)
    values = arrays.to_numpy(parsed.values)
    whole = not any((np.floor(part) < part).any() for part in (values[:_SAMPLE], values))
    if parsed.problems and _is_labels(texts, parsed, whole):
        return texts
    typed = parsed.or_raise(texts, where)
    if whole and typed.null_count < len(typed) and np.nanmax(np.abs(values)) < 10**_EXACT_DIGITS:
        return typed.cast(pa.int64())
    return typed


def _usual_kind(texts: pa.Array) -> str:
    present = texts.drop_null()
    spread = np.unique(np.linspace(0, len(present) - 1, _SAMPLE).astype(np.int64))
    sample = present.take(arrays.from_numpy(spread)).to_pylist()
    if all(map(cells.MISSING.fullmatch, sample)):
        sample = pc.unique(present).slice(0, _SAMPLE).to_pylist()
    kinds = Counter(
        "number" if numbers.is_number(cell) else "time" if is_date(cell) else "text"
        for cell in sample
        if not cells.MISSING.fullmatch(cell)
    )
    return kinds.most_common(1)[0][0] if kinds else "text"


def _is_key(texts: pa.Array) -> bool:
    """Tell whether reading digits as numbers would lose something: `007`, `12E3`, a long serial."""
    offsets, data = arrays.to_bytes(texts)
    if (data == ord(".")).any() or (data == ord(",")).any():
        return False
    lengths = np.diff(offsets)
    padded = (data.take(offsets[:-1], mode="clip") == ord("0")) & (lengths > 1)
    if not (padded.any() or lengths.max() > _EXACT_DIGITS or data.max() >= ord("E")):
        return False
    pattern = rf"^(0\d+|\d{{{_EXACT_DIGITS + 1},}}|\d+[eE]\d+)$"
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def _is_labels(texts: pa.Array, parsed: cells.Parsed, whole: bool) -> bool:
    """Tell codes that are often digits (`1, 2, 2B, manual`) from measurements with a slip."""
    if numbers.AMBIGUOUS in parsed.problems:
        return False
    odd = pc.unique(texts.filter(arrays.from_numpy(parsed.bad)))
    good = len(pc.unique(parsed.values.drop_null()))
    sample = odd.slice(0, _SAMPLE).to_pylist()
    if len(odd) > good or all(re.fullmatch(r"\d+([.,]\d+){2,}", cell) for cell in sample):
        return numbers.NOT_A_NUMBER in parsed.problems or whole
    if not whole or any(re.search(r"\d[.,]\d", cell) for cell in sample):
        return False
    return 9 * len(odd) > good or all(map(_CODE.fullmatch, sample))
