"""gold.machine_kpis and gold.downtime_causes, from interruptions and counts."""

from collections import defaultdict
from datetime import date
from typing import Any

import pyarrow as pa

from millpond.core.tables.names import fold
from millpond.pipelines.conditions import instant, one_of, text
from millpond.pipelines.kpis.days import ONE_DAY, Period, Scope, days_from
from millpond.pipelines.kpis.downtime import Cause, Stop, Stretch, machine_kpis, pareto
from millpond.pipelines.load import Load
from millpond.pipelines.lookup import renew, rows_where
from millpond.pipelines.tables.files import FILE_SUMMARIES, INTERRUPTIONS
from millpond.pipelines.tables.kpis import DOWNTIME_CAUSES, MACHINE_KPIS
from millpond.pipelines.tables.parts import PARTS
from millpond.pipelines.tables.streams import READINGS

type Day = tuple[str, date]
type Counts = dict[str, list[tuple[int, float, float]]]  # By origin: minute, count and scrap.

_MINUTE_US = 60_000_000


def refresh(load: Load, scope: Scope) -> None:
    """Write a row for each day and shift that a stop, a count or a press file falls in."""
    stops, counts, exported = _stops(load, scope), _counts(load, scope), _exported(load, scope)
    ideal = load.config.kpis.ideal_cycle_seconds
    figures: list[dict[str, Any]] = []
    causes: list[dict[str, Any]] = []
    for asset, day in sorted({*stops, *counts, *exported}):
        if not scope.covers(asset, day):
            continue
        own = stops.get((asset, day), [])
        known = [*exported.get((asset, day), ()), *((stop.start, stop.end) for stop in own)]
        for period in scope.calendar.periods(day):
            made = _made(counts.get((asset, day)), period)
            if not (made and any(made)) and not any(map(period.meets, known)):
                continue
            found = machine_kpis(own, period.stretches, made, ideal.get(asset))
            figures.append(period.columns(asset) | found)
            causes += [period.columns(asset) | row for row in pareto(own, period.stretches)]
    for table, rows in ((MACHINE_KPIS, figures), (DOWNTIME_CAUSES, causes)):
        found = pa.Table.from_pylist(rows, table.arrow_schema)
        renew(load.lake, table, found, scope.condition("start_time"))


def _reaching(scope: Scope) -> str:
    """Return the condition that a row's start and end lie around a part of the scope."""
    if scope.days is None:
        return "end_time IS NOT NULL"
    start = scope.calendar.start
    return " OR ".join(
        f"asset = {text(asset)} AND end_time >= {instant(start(min(days)))}"
        f" AND start_time < {instant(start(max(days) + ONE_DAY))}"
        for asset, days in scope.days.items()
    )


def _days(scope: Scope, row: dict[str, Any]) -> list[Day]:
    first, last = (scope.calendar.day_of(row[name]) for name in ("start_time", "end_time"))
    return [(row["asset"], day) for day in days_from(first, last)]


def _stops(load: Load, scope: Scope) -> dict[Day, list[Stop]]:
    rows = rows_where(load.lake, INTERRUPTIONS, _reaching(scope))
    stops = defaultdict(list)
    causes: dict[tuple[Day, str], Cause] = {}
    for row in sorted(rows, key=lambda row: (row["start_time"], row["interruption_id"])):
        written = (row["category"], row["cause_number"], row["description"])
        # Operators word one cause number in many ways. The day's first wording stands for all.
        meaning = fold(f"{row['category']}/{row['cause_number'] or row['description']}")
        for day in _days(scope, row):
            cause = causes.setdefault((day, meaning), written)
            stops[day].append(Stop(row["start_time"], row["end_time"], bool(row["planned"]), cause))
    return stops


def _exported(load: Load, scope: Scope) -> dict[Day, list[Stretch]]:
    """Return the times that press files cover: with no stop in them, there was no downtime."""
    spans = defaultdict(list)
    presses = f"format = 'press' AND ({_reaching(scope)})"
    for row in rows_where(load.lake, FILE_SUMMARIES, presses, ["asset", "start_time", "end_time"]):
        for day in _days(scope, row):
            spans[day].append((row["start_time"], row["end_time"]))
    return spans


def _counts(load: Load, scope: Scope) -> dict[Day, Counts]:
    """Return the counts by minute, for the assets that have an ideal cycle time."""
    assets = set(load.config.kpis.ideal_cycle_seconds)
    if not (assets := assets if scope.days is None else assets & set(scope.days)):
        return {}
    from pyspark.sql import functions as F

    chosen = f"{one_of('asset', assets)} AND "
    # A controller's own tag of that name runs on from day to day, and must not be summed.
    sent = "origin = 'message' AND tag IN ('count', 'scrap') AND abs(number) < double('inf') AND "
    messages = load.lake.read(READINGS).where(chosen + sent + scope.condition("time"))
    parts = load.lake.read(PARTS).where(chosen + scope.condition("begin_time"))
    counted = ("if(tag = 'count', number, 0) AS count", "if(tag = 'scrap', number, 0) AS scrap")
    events = messages.selectExpr("asset", "time", "'counts' AS origin", *counted).union(
        parts.selectExpr("asset", "begin_time", "'parts'", "1", "if(is_scrap, 1, 0)")
    )
    minute = F.floor(F.unix_micros("time") / _MINUTE_US) * _MINUTE_US
    sums = events.groupBy("asset", "origin", minute).agg(F.sum("count"), F.sum("scrap"))
    counts: defaultdict[Day, Counts] = defaultdict(lambda: defaultdict(list))
    for asset, origin, time, count, scrap in zip(*sums.toArrow().to_pydict().values(), strict=True):
        counts[asset, scope.calendar.day_of(time)][origin].append((time, count, scrap))
    return counts


def _made(counts: Counts | None, period: Period) -> tuple[float, float] | None:
    """Return a period's count and scrap: from count messages, or on a day with none, from parts."""
    if counts is None:
        return None
    is_counted = any(count for _, count, _ in counts["counts"])
    minutes = counts["counts" if is_counted else "parts"]
    inside = [m for m in minutes if any(start <= m[0] < end for start, end in period.stretches)]
    return sum(count for _, count, _ in inside), sum(scrap for _, _, scrap in inside)
