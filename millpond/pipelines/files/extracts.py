"""What a file's reader yields, and the checking of rows that all the readers share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.config.files import FileFormat
from millpond.core.tables import arrays, numbers, times, zones
from millpond.core.tables.arrays import Integers, Mask
from millpond.core.tables.cells import Parsed, Problems
from millpond.core.tables.grid import Grid
from millpond.pipelines.tables.schema import TIME

# Outside 1990 to 2100, a time is a clock that was never set.
_EARLIEST_US, _LATEST_US = 631_152_000_000_000, 4_102_444_800_000_000
_SAVED_WITHIN_US = 1_800_000_000  # A file is taken to be saved within half an hour of a row.
_EVIDENCE_ROWS = 1000


@dataclass(frozen=True)
class Source:
    """A file to read. `settings.timezone` is always set."""

    name: str
    settings: FileFormat
    modified_us: int
    open: Callable[[], AbstractContextManager[IO[bytes]]]

    @property
    def timezone(self) -> str:
        return self.settings.timezone or "UTC"


@dataclass(frozen=True)
class Extract:
    """What a stretch of a file holds. Each part is columns by name, or None if it has no rows.

    `readings` has columns of silver.readings and `line`. `stops` has columns of
    silver.interruptions, and the `time` of each row. `rejects` has `line`, `reason` and `raw`.
    `run` is a row of silver.runs. `span` is the first and last time of the good rows.
    """

    readings: dict[str, Any] | None = None
    stops: dict[str, pa.Array] | None = None
    rejects: dict[str, pa.Array] | None = None
    run: dict[str, Any] | None = None
    span: tuple[int, int] | None = None


def rejected(lines: Sequence[tuple[int | None, str, str]]) -> Extract:
    """Return an extract of only these rejects: line, reason and raw text."""
    if not lines:
        return Extract()
    line, reason, raw = zip(*lines, strict=True)
    columns = {"reason": arrays.strings(reason), "raw": arrays.strings(raw)}
    return Extract(rejects={"line": pa.array(line, pa.int64()), **columns})


def span_of(micros: Integers) -> tuple[int, int] | None:
    return (int(micros.min()), int(micros.max())) if len(micros) else None


def present(column: pa.Array) -> Mask:
    if column.null_count in (0, len(column)):
        return np.full(len(column), not column.null_count)
    return arrays.to_numpy(column.is_valid())


def select(columns: dict[str, Any], keep: Mask) -> dict[str, Any] | None:
    """Return the marked rows of the arrays among these columns, or None if there are none."""
    if not keep.any():
        return None
    if keep.all():
        return columns
    mask = arrays.from_numpy(keep)
    return {
        name: column.filter(mask) if isinstance(column, pa.Array) else column
        for name, column in columns.items()
    }


@dataclass
class Verdicts:
    """The first thing that is wrong with each row of a grid."""

    grid: Grid
    _reasons: list[tuple[Integers, pa.Array]] = field(default_factory=list)

    @cached_property
    def good(self) -> Mask:
        return np.ones(len(self.grid), np.bool_)

    def refuse(self, rows: Mask, reason: str) -> None:
        if len(fresh := np.flatnonzero(rows & self.good)):
            self._reasons.append((fresh, pa.repeat(reason, len(fresh))))
            self.good[fresh] = False

    def accept(self, column: str, cells: pa.Array, parsed: Parsed) -> pa.Array:
        """Return a column's values, refusing each row whose cell could not be read."""
        for reason, rows in parsed.problems.items():
            if len(fresh := rows[self.good[rows]]):
                quoted = pc.utf8_slice_codeunits(cells.take(fresh), 0, 80)
                said = pc.binary_join_element_wise(f"{column}: '", quoted, f"' {reason}", "")
                self._reasons.append((fresh, said))
                self.good[fresh] = False
        return parsed.values

    def rejects(self, separator: str) -> dict[str, pa.Array] | None:
        if not self._reasons:
            return None
        rows = np.concatenate([rows for rows, _ in self._reasons])
        cells = [column.take(rows) for column in self.grid.columns]
        return {
            "line": arrays.from_numpy(self.grid.lines[rows]),
            "reason": pa.concat_arrays([reasons for _, reasons in self._reasons]),
            "raw": pc.binary_join_element_wise(*cells, separator, null_handling="replace"),
        }


class Habits:
    """How one file writes numbers and dates: as configured, else as its first telling cells show.

    `number_cells` and `time_cells` go through the file from its start, so that a late row can
    settle how an early one is read.
    """

    def __init__(
        self,
        source: Source,
        number_cells: Callable[[], Iterable[pa.Array]],
        time_cells: Callable[[], Iterable[pa.Array]],
        usual_decimal: str | None,
    ) -> None:
        self.source = source
        self._number_cells, self._time_cells = number_cells, time_cells
        self._usual_decimal = usual_decimal

    @cached_property
    def _decimal(self) -> str | None:
        shown = map(numbers.decimal_shown, _a_few_first(self._number_cells()))
        return self.source.settings.decimal or next(filter(None, shown), None)

    @cached_property
    def _day_first(self) -> bool | None:
        shown = map(times.day_first_shown, _a_few_first(self._time_cells()))
        return next((order for order in shown if order is not None), None)

    def read_numbers(self, texts: pa.Array, stored_as_numbers: bool = False) -> Parsed:
        if texts.null_count == len(texts):
            return Parsed(pa.nulls(len(texts), pa.float64()))
        if stored_as_numbers:
            return numbers.try_numbers(texts, decimal=".")
        data = arrays.to_bytes(texts)[1]
        if not ((data == ord(".")) | (data == ord(","))).any():
            return numbers.try_numbers(texts, decimal=".")
        usual = numbers.presumed_decimal(texts, self._usual_decimal)
        return numbers.try_numbers(texts, decimal=self._decimal, usual=usual)

    def clock(self, texts: pa.Array) -> times.Clock:
        clock = times.read_clock(texts, day_first=self.source.settings.day_first)
        if times.AMBIGUOUS in clock.problems:
            return times.read_clock(texts, usual=self._day_first)
        return clock

    def place(self, clock: times.Clock, series: zones.Series | None = None) -> Parsed:
        """Place times in the folder's zone. The file's own time settles what order does not."""
        placed = clock.in_zone(self.source.timezone, series)
        micros, valid = arrays.to_numpy(placed.values).copy(), present(placed.values).copy()
        problems = Problems(placed.problems)
        if (unsure := problems.get(zones.TWICE)) is not None:
            for instants in zones.candidates(clock.micros[unsure], self.source.timezone):
                if 0 <= self.source.modified_us - instants.max() < _SAVED_WITHIN_US:
                    micros[unsure], valid[unsure] = instants, True
                    del problems[zones.TWICE]
        unlikely = valid & ((micros < _EARLIEST_US) | (micros >= _LATEST_US))
        problems.add("is not between 1990 and 2100", np.flatnonzero(unlikely))
        return Parsed(arrays.from_numpy(micros, valid & ~unlikely, TIME), problems)


def _a_few_first(columns: Iterable[pa.Array]) -> Iterator[pa.Array]:
    """Yield a sample of each column before the whole of it, as a sample mostly settles things."""
    for column in columns:
        if len(column) > 2 * _EVIDENCE_ROWS:
            yield column.take(np.arange(0, len(column), len(column) // _EVIDENCE_ROWS))
        yield column
