"""Dates, times and periods as people write them, and as spreadsheets and loggers count them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from millpond.core.tables import arrays, cells, numbers, zones
from millpond.core.tables.arrays import Column, Integers, Mask
from millpond.core.tables.cells import Locate, Parsed, Problems, Shape
from millpond.core.tables.date_spellings import DateSpelling, date_spelling

NOT_A_TIME = "is not a date or time. Write it like 2027-01-31 or 2027-01-31 14:30:00"
AMBIGUOUS = (
    "could have the day or the month first. Say which with --day-first or --month-first"
    " (in a config: day_first = true)"
)
_OTHER_LENGTH = (
    "names a period of another length than the other cells. If it is a subtotal, remove its row"
)
_NO_PERIOD = "is not one of a year's 12 periods or 4 quarters. Book a special period to the last"
_SECOND = 1_000_000
_DAY = 86_400 * _SECOND
_FIRST_YEAR, _LAST_YEAR = 1600, 9999
_SPREADSHEET_1970 = 25_569  # A spreadsheet counts days from the end of 1899.


@dataclass(frozen=True)
class Clock:
    """Microseconds since 1970 as written: UTC where `zoned`, else on the local wall clock."""

    micros: Integers
    known: Mask
    zoned: Mask
    problems: Problems

    def in_zone(self, timezone: str, series: zones.Series | None = None) -> Parsed:
        """Return the instants, taking local times to be in this zone."""
        kind = pa.timestamp("us", timezone)
        if timezone == "UTC":
            return Parsed(arrays.from_numpy(self.micros, self.known, kind), Problems(self.problems))
        micros, valid, problems = self.micros.copy(), self.known.copy(), Problems(self.problems)
        local = np.flatnonzero(self.known & ~self.zoned)
        local_series = None if series is None else lambda: series()[local]
        micros[local], unplaced = zones.localize(micros[local], timezone, local_series)
        for reason, rows in unplaced.items():
            problems.add(reason, local[rows])
            valid[local[rows]] = False
        return Parsed(arrays.from_numpy(micros, valid, kind), problems)


def parse_times(
    column: Column,
    *,
    timezone: str = "UTC",
    day_first: bool | None = None,
    locate: Locate = cells.row_number,
) -> pa.Array:
    """Return a column as `timestamp[us, timezone]`, or raise an InputError about a bad cell.

    A date is its midnight; a month, quarter, ISO week or year is its first day.
    """
    return try_times(column, timezone=timezone, day_first=day_first).or_raise(column, locate)


def try_times(column: Column, *, timezone: str = "UTC", day_first: bool | None = None) -> Parsed:
    """Like `parse_times`, but mark bad cells instead of raising."""
    return read_clock(column, day_first=day_first).in_zone(timezone)


def read_clock(
    column: Column,
    *,
    day_first: bool | None = None,
    usual: bool | None = None,
    fiscal_year_start: int = 1,
) -> Clock:
    """Read times as written. The order is `day_first`, else what the cells show, else `usual`.

    A fiscal year, as in `FY2027 P03`, is named for the calendar year in which it ends.
    """
    array = arrays.whole(column)
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        zone = getattr(array.type, "tz", None)
        return _from_arrow(array.cast(pa.timestamp("us", zone), safe=False))
    if pa.types.is_floating(array.type):
        array = numbers.try_numbers(array).values
    texts = cells.tidy(array)
    for zone in (None, "UTC"):
        if (iso := cells.cast_or_none(texts, pa.timestamp("us", zone))) is not None:
            return _from_arrow(iso)
    groups = list(cells.shapes(texts))
    if day_first is None and (day_first := _order_shown(groups)) is None:
        day_first = usual
    count = len(texts)
    clock = Clock(
        np.zeros(count, np.int64), np.zeros(count, bool), np.zeros(count, bool), Problems()
    )
    for shape in groups:
        if spelling := date_spelling(shape.text):
            _read_spelled(shape, spelling, day_first, fiscal_year_start, clock)
        else:
            _read_counted(shape, texts, clock)
    _mark_other_lengths(groups, clock)
    return clock


def day_first_shown(texts: pa.Array) -> bool | None:
    """Return the order of day and month that a tidy column proves, as `31/01/2027` does."""
    return _order_shown(list(cells.shapes(texts)))


def _mark_other_lengths(groups: list[Shape], clock: Clock) -> None:
    """Tell years and quarters from shorter periods, which a spreadsheet may turn into days."""
    lengths = np.zeros(len(clock.known), np.int16)
    for shape in groups:
        if spelling := date_spelling(shape.text):
            lengths[shape.rows] = max(spelling.days, 28)
    spelled = clock.known & (lengths > 0)
    odd = spelled & (lengths != np.bincount(lengths[spelled], minlength=1).argmax())
    clock.problems.add(_OTHER_LENGTH, np.flatnonzero(odd))
    clock.known[odd] = False


def _from_arrow(times: pa.Array) -> Clock:
    zoned = np.full(len(times), times.type.tz is not None)
    return Clock(arrays.to_numpy(times), arrays.to_numpy(times.is_valid()), zoned, Problems())


def _order_shown(groups: list[Shape]) -> bool | None:
    day_first = month_first = 0
    dotted = False
    for shape in groups:
        if (spelling := date_spelling(shape.text)) and "first" in spelling.places:
            first, other = (shape.integers(*spelling.places[name]) for name in ("first", "other"))
            day_first += int(((first > 12) & (other <= 12)).sum())
            month_first += int(((other > 12) & (first <= 12)).sum())
            dotted |= shape.text[spelling.places["first"][1]] == "."
    if day_first or month_first:
        return bool(day_first >= month_first)
    return True if dotted else None  # Those who write dates with dots put the day first.


def _read_spelled(
    shape: Shape, spelling: DateSpelling, day_first: bool | None, fiscal_start: int, into: Clock
) -> None:
    fields = {
        name: shape.integers(start, min(end, start + 6))
        for name, (start, end) in spelling.places.items()
    }
    unsure = np.zeros(len(shape.rows), np.bool_)
    reason = _NO_PERIOD if spelling.fiscal else NOT_A_TIME
    if "first" in fields:
        first, other = fields["first"], fields["other"]
        fields["day"], fields["month"] = (other, first) if day_first is False else (first, other)
        if day_first is None:
            unsure = first != other
        else:
            order = "day" if day_first else "month"
            reason = f"is not a date with the {order} first. Write all dates one way"
    days, valid_day = _days(fields, spelling, fiscal_start if spelling.fiscal else 1)
    micros, valid_time = _time_of_day(fields, spelling)
    valid = valid_day & valid_time
    into.micros[shape.rows] = np.where(valid, days * _DAY + micros, 0)
    into.known[shape.rows] = valid & ~unsure
    into.zoned[shape.rows] = spelling.zone_hours is not None
    into.problems.add(reason, shape.rows[~valid])
    into.problems.add(AMBIGUOUS, shape.rows[valid & unsure])


def _days(
    fields: dict[str, Integers], spelling: DateSpelling, first_month: int
) -> tuple[Integers, Mask]:
    """Return days since 1970, and which of the dates exist."""
    year = fields["year"]
    if spelling.places["year"][1] - spelling.places["year"][0] == 2:
        year = year + np.where(year < 69, 2000, 1900)
    valid = (year >= _FIRST_YEAR) & (year <= _LAST_YEAR)
    if "week" in fields:
        week, weekday = fields["week"], fields.get("weekday", 1)
        fourth = _first_of(year, 1) + 3  # 4 January is always in week 1.
        monday = fourth - (fourth + 3) % 7 + 7 * (week - 1)
        valid &= (week >= 1) & (monday + 3 < _first_of(year + 1, 1))
        return (monday + weekday - 1).astype(np.int64), valid & (weekday >= 1) & (weekday <= 7)
    month = fields.get("month", spelling.month or 1)
    if "quarter" in fields:
        month = 3 * fields["quarter"] - 2
    day = fields.get("day", 1)
    valid &= (month >= 1) & (month <= 12) & (day >= 1)
    month = month - (13 - first_month) % 12
    days = _first_of(year, month) + day - 1
    return days, valid & (days < _first_of(year, month + 1))


def _first_of(year: Integers, month: Integers | int) -> Integers:
    months = (year - 1970) * 12 + month - 1
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def _time_of_day(fields: dict[str, Integers], spelling: DateSpelling) -> tuple[Integers, Mask]:
    """Return microseconds since midnight, less the zone's offset, and which of the times exist."""
    zero = np.zeros_like(fields["year"])
    hour, minute, second, fraction, zone_hours, zone_minutes = (
        fields.get(name, zero)
        for name in ("hour", "minute", "second", "fraction", "zone_hours", "zone_minutes")
    )
    valid = (minute < 60) & (second <= 60) & (zone_hours <= 14) & (zone_minutes < 60)
    if spelling.half:
        valid &= hour <= 12
        hour = hour % 12 + (12 if spelling.half == "P" else 0)
    valid &= (hour < 24) | ((hour == 24) & (minute + second + fraction == 0))
    start, end = spelling.places.get("fraction", (0, 6))
    offset = 60 * (spelling.zone_hours or 0) + spelling.zone_sign * (60 * zone_hours + zone_minutes)
    seconds = (hour * 60 + minute - offset) * 60 + second
    return seconds * _SECOND + fraction * 10 ** max(6 - (end - start), 0), valid


def _read_counted(shape: Shape, texts: pa.Array, into: Clock) -> None:
    """Read a spreadsheet's day numbers (1954 to 2119) and Unix times (2001 to 2096)."""
    if not numbers.is_number(shape.text):
        into.problems.add(NOT_A_TIME, shape.rows)
        return
    counted = texts.take(arrays.from_numpy(shape.rows))
    values = arrays.to_numpy(numbers.try_numbers(counted, usual=".").values)
    valid = (values >= 20_000) & (values < 80_000)
    # A day number of 15 digits is good to about 10 µs, so round it to milliseconds.
    micros = np.round((values - _SPREADSHEET_1970) * (_DAY // 1000)) * 1000
    for per_second in (1, 1e3, 1e6, 1e9):
        unix = (values >= 1e9 * per_second) & (values < 4e9 * per_second)
        micros = np.where(unix, np.round(values * (_SECOND / per_second)), micros)
        into.zoned[shape.rows[unix]] = True
        valid |= unix
    into.micros[shape.rows[valid]] = micros[valid]
    into.known[shape.rows] = valid
    into.problems.add(NOT_A_TIME, shape.rows[~valid])
