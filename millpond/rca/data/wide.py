"""The wide shape: a row is a part."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.errors import InputError, suggest
from millpond.core.tables import arrays, cells, find_column, match_column, parse_times
from millpond.core.tables.date_spellings import is_date
from millpond.rca.columns import (
    Ints,
    Tolerances,
    names_equipment,
    names_identifier,
    names_lot,
    station_of,
)
from millpond.rca.data import values
from millpond.rca.data.source import Attempts, Cohort, Group, Reading, View, Visitor

GROUP_COLUMNS = 256
_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d([.,]\d+)?)?(\s?[AP]M)?", re.I)
_SERIAL = re.compile(r"serial[\s_-]*(no|nr|number)?\.?", re.I)
_EPOCH_SECONDS = 3e8  # A time column of smaller numbers is only a sequence.


@dataclass(frozen=True)
class Slice:
    """Columns that are read together, and how to make features of them."""

    names: list[str]
    share: float
    tolerances: Tolerances

    def visit[T](
        self, table: pa.Table, views: Iterable[Ints], visitor: Visitor[T]
    ) -> Iterator[tuple[int, T]]:
        """Call the visitor with the features of each view's rows. Views of the same share them."""
        last = None
        for number, rows in enumerate(views):
            if last is None or not np.array_equal(rows, last):
                last, group = rows, self._group(table, rows)
            yield number, visitor(number, group)

    def _group(self, table: pa.Table, rows: Ints) -> Group:
        chosen = table.select(self.names)
        if not np.array_equal(rows, np.arange(len(table))):
            chosen = values.take(chosen, rows)
        found = {
            name: values.as_column(name, station_of(name), chosen[name]) for name in self.names
        }
        columns = [column for column in found.values() if column]
        aside = {name: "neither a number nor a label" for name in found if not found[name]}
        return Group(list(values.with_margins(columns, self.tolerances)), self.share, aside=aside)


class Wide:
    """A wide Arrow table. On Spark, the methods that touch rows are replaced."""

    def __init__(self, table: pa.Table, reading: Reading) -> None:
        self.table, self.reading = table, reading
        self.names: list[str] = table.column_names
        if reading.extractors:
            raise InputError("Extractors work on part graphs, which need the visits or long shape.")
        exact = set(self.names)
        self.tolerances = {
            name if name in exact else find_column(self.names, name): limits
            for name, limits in reading.tolerances.items()
        }
        self.aside: dict[str, str] = {}  # the columns that are known to be no features, and why

    def stations(self) -> list[str]:
        """Return the stations in the order of their first columns."""
        return list(dict.fromkeys(filter(None, map(station_of, self.names))))

    def attempts(self, targets: Sequence[str]) -> list[Attempts]:
        """Return every row's result of each test."""
        names = [self._find(target) for target in targets]
        clocks = [self._clock(name) for name in names]
        product = next((n for n in self.names if n.casefold().endswith("product")), None)
        timing = [*clocks, *(self._hours.get(clock or "") for clock in clocks)]
        needed = [*names, *timing, product, *self._id_choices]
        table = self.read(list(dict.fromkeys(filter(None, needed))))
        if not len(table):
            raise InputError("The table has no rows.")
        id_column = self._id_column(table)
        row_numbers = arrays.from_numpy(np.arange(1, len(table) + 1))
        part_id = arrays.whole(table[id_column] if id_column else row_numbers).cast(pa.string())
        key = self.keys(table, id_column)
        times = [*self._dates, *self._hours.values(), *filter(None, clocks)]
        self.aside = dict.fromkeys(times, "a time")
        if id_column and names_identifier(id_column) and table[id_column].type == pa.string():
            self.aside[id_column] = "an identifier"
        found = []
        for name, clock in zip(names, clocks, strict=True):
            result = arrays.whole(table[name])
            time, has_clock = self._times(table, clock, result)
            order = np.argsort(time, kind="stable")
            found.append(
                Attempts(
                    name,
                    station_of(name),
                    key=values.take(key, order),
                    part_id=values.take(part_id, order),
                    time=time[order],
                    result=values.take(result, order),
                    product=values.take(arrays.whole(table[product]), order) if product else None,
                    has_clock=has_clock,
                    time_source=f"the column {clock}" if clock else "the order of the rows",
                )
            )
        return found

    def later(self, target: Attempts) -> tuple[set[str], set[str]]:
        """Compare stations' own date columns with the test's, and else go by column order."""
        dated = {station_of(name): name for name in reversed(self._dates) if station_of(name)}
        lags: dict[str, float] = {}
        if target.station in dated and len(dated) > 1:
            table = self.read(
                [*dated.values(), *filter(None, map(self._hours.get, dated.values()))]
            )
            times = {
                station: values.as_floats(self._parse(table, name).cast(pa.int64()))
                for station, name in dated.items()
            }
            gaps = {station: each - times[target.station] for station, each in times.items()}
            lags = {k: float(np.nanmedian(v)) for k, v in gaps.items() if not np.isnan(v).all()}
        stations = [station_of(name) or name for name in self.names]
        first = stations.index(target.station or target.name)
        known = {*map(station_of, self.names[: first + 1]), *(k for k in lags if lags[k])} - {""}
        doubtful = {name for name in self.names[first:] if station_of(name) not in known}
        return {station for station, lag in lags.items() if lag > 0}, doubtful

    def visit[T](self, cohort: Cohort, visitor: Visitor[T]) -> list[tuple[int, T]]:
        """Call the visitor with each slice of columns, and with the shift."""
        found = self.visit_slices(cohort, list(self._slices(cohort)), visitor)
        for number, view in enumerate(cohort.views):
            found.append((number, visitor(number, self._of_time(view))))
        return found

    def read(self, names: list[str]) -> pa.Table:
        """Return these columns of all rows."""
        return self.table.select(names)

    def keys(self, table: pa.Table, id_column: str | None) -> pa.Array:
        """Return what finds each row again."""
        return arrays.from_numpy(np.arange(len(table)))

    def visit_slices[T](
        self, cohort: Cohort, slices: list[Slice], visitor: Visitor[T]
    ) -> list[tuple[int, T]]:
        """Call the visitor with each slice for each view."""
        rows = arrays.to_numpy(cohort.keys)
        views = [rows[view.rows] for view in cohort.views]
        return [found for each in slices for found in each.visit(self.table, views, visitor)]

    def _find(self, target: str) -> str:
        if not match_column(self.names, target) and match_column(self.names, "value"):
            raise InputError(
                f"There is no column '{target}'. {suggest(target, self.names)} If each row is one"
                " measurement, give the columns the names part_id, station, time, name and value."
            )
        return find_column(self.names, target)

    def _slices(self, cohort: Cohort) -> Iterator[Slice]:
        names = [name for name in self.names if name not in self.aside]
        if cohort.wanted is not None:
            needed = values.recorded_names(list(cohort.wanted))
            names = [name for name in names if name in needed]
        limits = {name for name in names if name.endswith(values.LIMITS)}
        plain = [name for name in names if name not in limits]
        for start in range(0, len(plain), GROUP_COLUMNS):
            some = plain[start : start + GROUP_COLUMNS]
            some += sorted(limits & {name + suffix for name in some for suffix in values.LIMITS})
            yield Slice(some, len(some) / len(names), self.tolerances)

    def _of_time(self, view: View) -> Group:
        if not view.has_clock or any(name.casefold().endswith("shift") for name in self.names):
            return Group([], 1.0, aside=self.aside)
        times = view.cutoff.astype(np.float64)
        return Group(
            [values.shift("shift", "", times, self.reading.timezone)], 1.0, aside=self.aside
        )

    @cached_property
    def _dates(self) -> list[str]:
        def holds_dates(column: pa.ChunkedArray) -> bool:
            typed = pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
            return bool(typed) or _starts_with(column, is_date)

        return [name for name in self.names if holds_dates(self.table[name])]

    @cached_property
    def _hours(self) -> dict[str, str]:
        """For a column of dates, the one after it if that holds times of day."""
        dates = set(self._dates)
        after = {name: beside for name, beside in pairwise(self.names) if name in dates}
        return {
            name: beside
            for name, beside in after.items()
            if pa.types.is_time(self.table[beside].type)
            or _starts_with(self.table[beside], _TIME_OF_DAY.fullmatch)
        }

    def _clock(self, target: str) -> str | None:
        if self.reading.time:
            named = find_column(self.names, self.reading.time)
            return next((date for date, hours in self._hours.items() if hours == named), named)
        own = [name for name in self._dates if station_of(name) == station_of(target) != ""]
        return next((names[0] for names in (self._dates, own) if len(names) == 1), None)

    def _parse(self, table: pa.Table, name: str) -> pa.Array:
        def parse(column: arrays.Column, called: str) -> pa.Array:
            zone = self.reading.timezone
            return parse_times(
                column, timezone=zone, locate=lambda row: f"Column '{called}', row {row + 1}"
            )

        times = parse(table[name], name)
        hours = self._hours.get(name)
        if (
            hours is None
            or pc.any(pc.not_equal(times, pc.floor_temporal(times, unit="day"))).as_py()
        ):
            return times
        written = pc.strftime(times, "%Y-%m-%d"), cells.tidy(table[hours]), arrays.strings([" "])[0]
        return pc.coalesce(parse(pc.binary_join_element_wise(*written), hours), times)

    def _times(self, table: pa.Table, clock: str | None, result: pa.Array) -> tuple[Ints, bool]:
        if clock is None:
            dates = f" ({', '.join(self._dates)})" if self._dates else ""
            ask = f"Name the column with each part's time or sequence number{dates} with --time."
            if not self.reading.row_order:
                raise InputError(f"The rows of a folder have no order to stand for time. {ask}")
            if _is_sorted(result):
                raise InputError(f"The rows are sorted by result, so they don't show time. {ask}")
            return np.arange(len(table)), False
        if table[clock].null_count == len(table):
            raise InputError(f"The time column '{clock}' is empty. Name another with --time.")
        column = table[clock]
        if values.is_number(column.type) and np.nanmin(values.as_floats(column)) < _EPOCH_SECONDS:
            return np.argsort(np.argsort(values.as_floats(column), kind="stable")), False
        # A part with no time of its own takes that of the row before it.
        filled = pc.fill_null_backward(pc.fill_null_forward(self._parse(table, clock)))
        return values.as_micros(filled), True

    @cached_property
    def _named_id(self) -> str | None:
        """The column that must name the parts: the one asked for, or one that says it does."""
        if self.reading.part_id:
            return find_column(self.names, self.reading.part_id)
        return match_column(self.names, "part_id") or next(
            filter(_SERIAL.fullmatch, self.names), None
        )

    @cached_property
    def _id_choices(self) -> list[str]:
        """Columns that may name the parts."""
        if self._named_id:
            return [self._named_id]
        likely = [n for n in self.names if names_identifier(n)]
        likely = [n for n in likely if not names_lot(n) and not names_equipment(n)][:3]
        first = self.names[0]
        is_text = "string" in str(self.table[first].type) and first not in self._dates
        return likely + [first] * is_text

    def _id_column(self, table: pa.Table) -> str | None:
        for name in self._id_choices:
            codes, distinct = values.encode(table[name])
            if len(distinct) == len(table) and not table[name].null_count:
                return name
            counts = np.bincount(codes) * arrays.to_numpy(distinct.is_valid())
            if self._named_id and counts.max() > 1:
                repeated = distinct[int(counts.argmax())].as_py()
                raise InputError(
                    f"'{name}' has duplicate part ids: '{repeated}' is on {counts.max()} rows."
                    " A wide table has one row for each part, so keep its first attempt at the"
                    " test, or give every attempt in the long or visits shape."
                )
        return self._named_id


def _starts_with(column: pa.ChunkedArray, test: Callable[[str], object]) -> bool:
    """Whether a column holds text, and its first few pass a test."""
    if "string" not in str(column.type):
        return False
    first = column.slice(0, 200).drop_null().slice(0, 5).to_pylist()
    return bool(first) and all(test(text.strip()) for text in first)


def _is_sorted(result: pa.Array) -> bool:
    """Whether each result comes in one run, or numbers only rise or only fall."""
    present = result.drop_null()
    codes, distinct = values.encode(
        present if values.is_number(present.type) else cells.tidy(present)
    )
    if len(distinct) < 2 or np.count_nonzero(np.diff(codes)) >= len(distinct):
        return False
    if len(distinct) > 12 and values.is_number(present.type):
        steps = np.diff(values.as_floats(present))
        return bool((steps >= 0).all() or (steps <= 0).all())
    return True
