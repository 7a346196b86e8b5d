"""Readings out of tolerance or out of control: silver.excursions, and the alerts made of them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import partial
from hashlib import blake2b

import numpy as np

from millpond.core.config.files import AlertConfig
from millpond.core.control_charts import RULES, ControlLimits, Values, control_limits, rule_breaks
from millpond.core.tables.arrays import Integers
from millpond.pipelines.alerts.episodes import Changes, Event, Subject, update
from millpond.pipelines.kpis.days import WHOLE_DAY, Scope
from millpond.pipelines.kpis.series import Readings, Series, map_readings
from millpond.pipelines.load import Load
from millpond.pipelines.lookup import Row, look_up, renew, rows_where
from millpond.pipelines.tables.alerts import EXCURSIONS
from millpond.pipelines.tables.kpis import CAPABILITY

BASELINE_DAYS = 7  # How far back a chart looks for a day to take its limits from.
BASELINE_READINGS = 100  # With fewer, the limits themselves are too unsure.
_NEAR_READINGS = 10  # Rule breaks this many readings apart, or fewer, belong together.
_FAR_SIGMAS = 6.0  # One reading this far out is enough.
_WANDERING = 1.2  # Overall over short-term σ: a correlation of 0.3 between neighbours.
_WORDINGS = {
    "out_of_tolerance": "{subject.tag} was out of tolerance in {count:,} reading{s}: {detail}",
    "control_chart": "{subject.tag} broke control-chart rules in {count:,} reading{s}: {detail}",
}


@dataclass(frozen=True)
class Baseline:
    """What a series was like: its mean, and its short-term and overall standard deviations."""

    mean: float
    within: float
    overall: float

    @classmethod
    def of(cls, values: Values) -> "Baseline | None":
        limits = control_limits(values)
        return cls(limits.centre, limits.sigma, float(values.std(ddof=1))) if limits else None

    @property
    def wanders(self) -> bool:
        """Whether neighbouring readings are alike, as a temperature's are. Runs are then normal."""
        return self.overall > _WANDERING * self.within


type Baselines = Mapping[str, Mapping[date, Baseline]]


def refresh(load: Load, changed: Scope, changes: Changes) -> None:
    # The later days may take their limits from a changed one.
    scope = changed.widened(0, BASELINE_DAYS)
    find = partial(excursion_rows, load.config.alerts, _baselines(load, scope))
    rows = map_readings(load, scope, EXCURSIONS, find)
    renew(load.lake, EXCURSIONS, rows.toArrow(), scope.condition("start_time"))

    def events(since: str) -> Iterator[Event]:
        for row in rows_where(load.lake, EXCURSIONS, f"end_time >= {since}"):
            subject = Subject(row["kind"], row["asset"], row["tag"], row["sensor"])
            details = {name: row[name] for name in ("detail", "excess", "opens_day", "closes_day")}
            yield Event(subject, row["start_time"], row["end_time"], row["count"], **details)

    since = 0 if scope.days is None else scope.calendar.start(min(map(min, scope.days.values())))
    update(load, changes, _WORDINGS, since, events)


def _baselines(load: Load, scope: Scope) -> Baselines:
    earlier = scope.widened(BASELINE_DAYS, 0).condition("start_time")
    full_days = f"shift = '{WHOLE_DAY}' AND readings >= {BASELINE_READINGS} AND {earlier}"
    columns = ["series_id", "day", "mean", "sigma_within", "sigma_overall"]
    found = look_up(load.lake, CAPABILITY, full_days, columns)
    baselines: defaultdict[str, dict[date, Baseline]] = defaultdict(dict)
    for series_id, day, *figures in zip(*found.to_pydict().values(), strict=True):
        baselines[series_id][day] = Baseline(*figures)
    return dict(baselines)


def excursion_rows(settings: AlertConfig, baselines: Baselines, day: Readings) -> list[Row]:
    """Return one sensor's excursions on one day."""
    rows = list(_out_of_tolerance(day, settings.quiet_minutes * 60e6))
    for series in day.by_tolerances():
        if baseline := _baseline(series, baselines.get(series.series_id, {})):
            rows += _out_of_control(series, baseline, settings)
    return rows


def _baseline(series: Series, by_day: Mapping[date, Baseline]) -> Baseline | None:
    """Return the latest earlier day's figures or, with none, those of the day's first readings."""
    today, values = series.readings.day, series.readings.values
    if recent := [day for day in by_day if 0 < (today - day).days <= BASELINE_DAYS]:
        return by_day[max(recent)]
    if len(values) < BASELINE_READINGS:
        return None
    first = Baseline.of(values[:BASELINE_READINGS])
    # A few readings show little of how far a signal wanders.
    return Baseline.of(values) if first and first.wanders else first


def _out_of_tolerance(day: Readings, quiet_us: float) -> Iterator[Row]:
    marked = np.flatnonzero(day.outside)
    apart = (np.diff(day.times[marked]) > quiet_us) & (np.diff(marked) > 1)
    for rows in np.split(marked, np.flatnonzero(apart) + 1) if len(marked) else ():
        excess = np.maximum(day.lower[rows] - day.values[rows], day.values[rows] - day.upper[rows])
        worst = rows[excess.argmax()]
        value, lower, upper = day.values[worst], day.lower[worst], day.upper[worst]
        side = f"below {lower:g}" if value < lower else f"above {upper:g}"
        detail = f"the worst was {value:.10g}, {side}"
        yield _row("out_of_tolerance", day, rows, float(excess.max()), detail)


def _out_of_control(series: Series, baseline: Baseline, settings: AlertConfig) -> Iterator[Row]:
    """Yield each cluster of rule breaks that chance is unlikely to make."""
    day = series.readings
    limits = ControlLimits(baseline.mean, baseline.overall if baseline.wanders else baseline.within)
    rules = [rule for rule in settings.rules if rule == "beyond_limits" or not baseline.wanders]
    breaks = rule_breaks(day.values, limits, rules)
    if not breaks or not len(marked := np.flatnonzero(np.any(list(breaks.values()), axis=0))):
        return
    sigmas = np.abs(day.values[marked] - limits.centre) / limits.sigma
    starts = np.append(0, np.flatnonzero(np.diff(marked) > _NEAR_READINGS) + 1)
    ends, farthest = np.append(starts[1:], len(marked)), np.maximum.reduceat(sigmas, starts)
    for cluster in np.flatnonzero(
        (ends - starts >= settings.min_breaks) | (farthest > _FAR_SIGMAS)
    ):
        rows = marked[starts[cluster] : ends[cluster]]
        rule = max(breaks, key=lambda name: breaks[name][rows].sum())
        detail = (
            f"{RULES[rule][0]}, averaging {day.values[rows].mean():.5g}"
            f" against limits of {limits.lower:.5g} to {limits.upper:.5g}"
        )
        yield _row("control_chart", day, rows, float(farthest[cluster]), detail, series.series_id)


def _row(
    kind: str, day: Readings, rows: Integers, excess: float, detail: str, series_id: str = ""
) -> Row:
    start, end = int(day.times[rows[0]]), int(day.times[rows[-1]])
    identity = (kind, day.asset, day.tag, day.sensor, series_id, start, int(rows[0]))
    # Most rules need a few readings before they can mark one.
    slack = _NEAR_READINGS if series_id else 0
    return (
        {"excursion_id": blake2b(repr(identity).encode(), digest_size=12).hexdigest()}
        | {"kind": kind, "asset": day.asset, "tag": day.tag, "sensor": day.sensor}
        | {"start_time": start, "end_time": end, "count": len(rows)}
        | {"excess": excess, "detail": detail, "opens_day": bool(rows[0] <= slack)}
        | {"closes_day": bool(rows[-1] >= len(day.times) - 1 - slack)}
    )
