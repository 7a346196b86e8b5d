"""The arithmetic of downtime, reliability and OEE for one machine and one period."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

type Stretch = tuple[int, int]
type Cause = tuple[str | None, str | None, str | None]


@dataclass(frozen=True)
class Stop:
    """An interruption, in microseconds. Its cause is a category, a number and a description."""

    start: int
    end: int
    planned: bool
    cause: Cause = (None, None, None)


def merged(stretches: Iterable[Stretch]) -> list[Stretch]:
    """Join stretches that overlap or touch."""
    joined: list[Stretch] = []
    for start, end in sorted(stretches):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(joined[-1][1], end))
        else:
            joined.append((start, end))
    return joined


def meets(stretch: Stretch, scheduled: Iterable[Stretch]) -> bool:
    """Tell whether a stretch begins in the scheduled time, or runs into it."""
    first, last = stretch
    return any(start <= first < end or first < start < last for start, end in scheduled)


def seconds_by_cause(
    stops: Sequence[Stop], scheduled: Sequence[Stretch]
) -> dict[tuple[bool, Cause], tuple[int, float]]:
    """Return the number of stops and the seconds of each cause, within the scheduled time.

    No second counts twice. One in a planned stop is planned; else it goes to the stop that
    began first.
    """
    planned = merged((stop.start, stop.end) for stop in stops if stop.planned)
    open_to = {True: scheduled, False: _without(scheduled, planned)}
    covered = {True: 0, False: 0}
    micros: Counter[tuple[bool, Cause]] = Counter()
    counts: Counter[tuple[bool, Cause]] = Counter()
    for stop in sorted(stops, key=lambda stop: (stop.start, -stop.end, repr(stop.cause))):
        if meets((stop.start, stop.end), scheduled):
            own = (max(stop.start, covered[stop.planned]), stop.end)
            micros[stop.planned, stop.cause] += _shared(own, open_to[stop.planned])
            counts[stop.planned, stop.cause] += 1
        covered[stop.planned] = max(covered[stop.planned], stop.end)
    return {key: (count, micros[key] / 1e6) for key, count in counts.items()}


def pareto(stops: Sequence[Stop], scheduled: Sequence[Stretch]) -> list[dict[str, Any]]:
    """Return the period's rows of gold.downtime_causes."""
    causes = seconds_by_cause(stops, scheduled)
    rows = []
    for planned in (False, True):
        own = [(cause, *found) for (kind, cause), found in causes.items() if kind == planned]
        own.sort(key=lambda item: (-item[2], repr(item[0])))
        total, running = sum(seconds for _, _, seconds in own), 0.0
        for rank, (cause, count, seconds) in enumerate(own, 1):
            running += seconds
            rows.append(
                dict(zip(("category", "cause_number", "description"), cause, strict=True))
                | {"planned": planned, "rank": rank, "stops": count, "downtime_seconds": seconds}
                | {"share": _ratio(seconds, total), "cumulative_share": _ratio(running, total)}
            )
    return rows


def machine_kpis(
    stops: Sequence[Stop],
    scheduled: Sequence[Stretch],
    made: tuple[float, float] | None = None,
    ideal_seconds: float | None = None,
) -> dict[str, Any]:
    """Return the period's figures in gold.machine_kpis. `made` is the count and the scrap."""
    causes = seconds_by_cause(stops, scheduled)
    planned, unplanned = (
        sum(seconds for (kind, _), (_, seconds) in causes.items() if kind == wanted)
        for wanted in (True, False)
    )
    total = sum(end - start for start, end in scheduled) / 1e6
    run = total - planned - unplanned
    breakdowns = merged((stop.start, stop.end) for stop in stops if not stop.planned)
    failures = sum(start <= begun < end for begun, _ in breakdowns for start, end in scheduled)
    figures = {
        "scheduled_seconds": total,
        "planned_downtime_seconds": planned,
        "unplanned_downtime_seconds": unplanned,
        "run_seconds": run,
        "failures": failures,
        "mtbf_seconds": _ratio(run, failures),
        "mttr_seconds": _ratio(unplanned, failures),
        "availability": _ratio(run, total - planned),
    }
    if made is None or ideal_seconds is None:
        return figures
    count, scrap = made
    return figures | {
        "count": count,
        "scrap": scrap,
        "performance": _ratio(count * ideal_seconds, run),
        "quality": _ratio(count - scrap, count),
        "oee": _ratio((count - scrap) * ideal_seconds, total - planned),
    }


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole > 0 else None


def _shared(stretch: Stretch, others: Sequence[Stretch]) -> int:
    return sum(max(0, min(stretch[1], end) - max(stretch[0], start)) for start, end in others)


def _without(stretches: Sequence[Stretch], holes: Sequence[Stretch]) -> list[Stretch]:
    left = []
    for start, end in stretches:
        for hole_start, hole_end in holes:
            if hole_start < end and hole_end > start:
                left.append((start, hole_start))
                start = hole_end
        left.append((start, end))
    return [(start, end) for start, end in left if start < end]
