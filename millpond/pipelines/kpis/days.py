"""Production days and shifts, and which days of which assets a load concerns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from millpond.core.config import Config
from millpond.pipelines.conditions import Span, during, one_of, text
from millpond.pipelines.kpis.downtime import meets
from millpond.pipelines.load import Load
from millpond.pipelines.tables.files import FILE_SUMMARIES, INTERRUPTIONS
from millpond.pipelines.tables.parts import PARTS
from millpond.pipelines.tables.streams import READINGS

if TYPE_CHECKING:
    from pyspark.sql import Column

WHOLE_DAY = "all"
ONE_DAY = timedelta(days=1)
_MOST_RUNS = 16


@dataclass(frozen=True)
class Period:
    """A day or a shift, as its scheduled stretches of microseconds, each without its end."""

    day: date
    shift: str
    stretches: tuple[tuple[int, int], ...]

    def meets(self, stretch: tuple[int, int]) -> bool:
        return meets(stretch, self.stretches)

    def columns(self, asset: str) -> dict[str, Any]:
        start = self.stretches[0][0]
        return {"asset": asset, "day": self.day, "shift": self.shift, "start_time": start}


class Calendar:
    """Days on the plant's clock, so that one with a clock change has 23 or 25 hours."""

    def __init__(self, timezone: str, shifts: dict[str, tuple[int, int]]) -> None:
        self.zone, self.shifts = ZoneInfo(timezone), shifts
        self.opening = next(iter(shifts.values()), (0, 0))[0]  # Minutes after midnight.

    def start(self, day: date) -> int:
        return self._instant(day, self.opening)

    def day_of(self, micros: int) -> date:
        day = datetime.fromtimestamp(micros // 1_000_000, self.zone).date()
        while micros < self.start(day):
            day -= ONE_DAY
        return day

    def periods(self, day: date) -> list[Period]:
        """Return the whole day, then each of its shifts."""
        shifts = {
            name: (self._instant(day, start), self._instant(day, end))
            for name, (start, end) in self.shifts.items()
        }
        scheduled = tuple(shifts.values()) or ((self.start(day), self.start(day + ONE_DAY)),)
        own = (Period(day, name, (stretch,)) for name, stretch in shifts.items())
        return [Period(day, WHOLE_DAY, scheduled), *own]

    def day_column(self) -> Column:
        """Return `day_of` the column `time`, whatever the session's time zone."""
        from pyspark.sql import functions as F

        utc = "timestampadd(MICROSECOND, unix_micros(time), TIMESTAMP_NTZ '1970-01-01 00:00:00')"
        local = f"convert_timezone('UTC', {text(self.zone.key)}, {utc})"
        return F.expr(f"cast(timestampadd(MINUTE, {-self.opening}, {local}) AS DATE)")

    def _instant(self, day: date, minutes: int) -> int:
        wall = datetime.combine(day, time(), self.zone) + timedelta(minutes=minutes)
        return int(wall.timestamp()) * 1_000_000


@dataclass(frozen=True)
class Scope:
    """The days to compute by asset. None stands for all that the lake holds."""

    calendar: Calendar
    days: dict[str, set[date]] | None

    def __bool__(self) -> bool:
        return self.days != {}

    def covers(self, asset: str, day: date) -> bool:
        return self.days is None or any(a <= day <= b for a, b in self._runs.get(asset, ()))

    def widened(self, before: int, after: int) -> Scope:
        steps = [step * ONE_DAY for step in range(-before, after + 1)]
        days = self.days and {
            asset: {day + step for run in runs for day in days_from(*run) for step in steps}
            for asset, runs in self._runs.items()
        }
        return Scope(self.calendar, days)

    def condition(self, column: str) -> str:
        """Return the Spark SQL condition that a row's asset and time are in scope."""
        if self.days is None:
            return "true"
        start = self.calendar.start
        alike = defaultdict(list)  # Most machines bring the same days, and so share a term.
        for asset, runs in self._runs.items():
            ranges = ((start(first), start(last + ONE_DAY) - 1) for first, last in runs)
            alike[during(column, ranges)].append(asset)
        terms = (f"{one_of('asset', assets)} AND {times}" for times, assets in alike.items())
        return f"({' OR '.join(terms)})"

    @cached_property
    def _runs(self) -> dict[str, list[tuple[date, date]]]:
        """Each asset's days as runs; as one run, if a condition would grow too long."""
        found = {}
        for asset, days in (self.days or {}).items():
            firsts = sorted(day for day in days if day - ONE_DAY not in days)
            lasts = sorted(day for day in days if day + ONE_DAY not in days)
            runs = list(zip(firsts, lasts, strict=True))
            found[asset] = runs if len(runs) <= _MOST_RUNS else [(firsts[0], lasts[-1])]
        return found


def days_from(first: date, last: date) -> Iterator[date]:
    return (first + step * ONE_DAY for step in range((last - first).days + 1))


def calendar_of(config: Config) -> Calendar:
    return Calendar(config.lake.timezone, config.kpis.shift_minutes)


def scope_of_readings(load: Load, step: str, *settings: object) -> Scope:
    """Return the days on which readings with tolerances may have changed."""
    limited = {limits.asset for limits in load.config.limits}
    streamed = [span for span in load.touched(READINGS) if span.asset in limited]
    return _scope(
        load, step, [*load.touched(FILE_SUMMARIES), *streamed], load.config.limits, *settings
    )


def scope_of_machines(load: Load) -> Scope:
    """Return the days on which downtime or counts may have changed."""
    ideal = load.config.kpis.ideal_cycle_seconds
    counted = [span for span in load.touched(READINGS) + load.touched(PARTS) if span.asset in ideal]
    return _scope(load, "machines", [*load.touched(INTERRUPTIONS), *counted], ideal)


def settings_changed(load: Load, step: str, *settings: object) -> bool:
    """Tell whether a step's settings differ from those of the last refine, and note them."""
    memory = load.memory.setdefault("settings", {})
    digest = sha256(repr(settings).encode()).hexdigest()[:16]
    before, memory[step] = memory.get(step, digest), digest
    return bool(before != digest)


def _scope(load: Load, step: str, spans: Iterable[Span], *settings: object) -> Scope:
    calendar = calendar_of(load.config)
    if settings_changed(load, step, calendar.zone.key, calendar.shifts, *settings):
        return Scope(calendar, None)
    days: defaultdict[str, set[date]] = defaultdict(set)
    for span in spans:
        days[span.asset].update(days_from(*map(calendar.day_of, (span.start_us, span.end_us))))
    return Scope(calendar, dict(days))
