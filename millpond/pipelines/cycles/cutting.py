"""Cutting one block of a machine's readings into cycles. Nothing here knows of Spark.

A cycle depends only on the values that held at its start and on what falls within the rule's
longest time after it, so any block that holds those gives the same cycle.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.config.cycles import CycleConfig, ShotConfig
from millpond.pipelines.cycles.features import measure
from millpond.pipelines.cycles.series import NEVER, Signals
from millpond.pipelines.cycles.shot import Shot, clean_shot, shot_features
from millpond.pipelines.tables.cycles import CYCLE_MATRICES, CYCLES
from millpond.pipelines.tables.schema import DOUBLE, LONG, STRING

# What a block is cut from, on the machine's clock. `kind` is null for a reading; `part`, with its
# label in `signal` and its uid in `text`; or `gap`. Parts and gaps last until `end_us`.
EVENTS = pa.schema(
    [
        ("kind", STRING),
        ("signal", STRING),
        ("time_us", LONG),
        ("end_us", LONG),
        ("reading_id", LONG),
        ("number", DOUBLE),
        ("text", STRING),
        ("array", pa.list_(DOUBLE)),
    ]
)
CUT = pa.unify_schemas([CYCLES.arrow_schema, CYCLE_MATRICES.arrow_schema])

# A part announced as its cycle begins may be stamped a little before the counter moves.
PART_SLACK_US = 2_000_000
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6}


@dataclass
class _Cycle:
    """`limit_us` is the next cycle's start or, failing one, the end of the longest time."""

    start_us: int
    limit_us: int
    end_us: int | None
    counter: int | None
    problems: list[str]
    phases: dict[str, tuple[int, int]] = field(default_factory=dict)
    shot: Shot | None = None


def cut(rule: CycleConfig, start_us: int, end_us: int, events: pa.Table) -> pa.Table:
    """Return the cycles that begin from `start_us` to before `end_us`, as rows of CUT."""
    signals = Signals(events)
    cycles = [cycle for cycle in _bound(rule, signals) if start_us <= cycle.start_us < end_us]
    if not cycles:
        return CUT.empty_table()
    _find_phases(rule, signals, cycles)
    others = events.filter(events["kind"].is_valid())
    _mark_gaps(others.filter(pc.equal(others["kind"], "gap")), cycles)
    if rule.shot:
        for cycle in cycles:
            cycle.shot = _find_shot(rule.shot, signals, cycle)
            if cycle.shot is None:
                cycle.problems.append("no shot curve")

    starts = np.array([cycle.start_us for cycle in cycles])
    ends = np.array([cycle.end_us or _last_heard(signals, cycle) for cycle in cycles])
    spans = [
        {**({"cycle": (cycle.start_us, cycle.end_us)} if cycle.end_us else {}), **cycle.phases}
        for cycle in cycles
    ]
    extras = [shot_features(cycle.shot) if cycle.shot else {} for cycle in cycles]
    parts = others.filter(pc.equal(others["kind"], "part"))
    labels, uids = _find_parts(rule, signals, parts, cycles)
    columns = {
        "asset": [rule.asset] * len(cycles),
        "start_time": starts,
        "end_time": ends,
        "counter": [cycle.counter for cycle in cycles],
        # Halfway, as a new die's name may be written just before or after the counter.
        "die": [signals[rule.die or ""].label_at(time) or "" for time in (starts + ends) // 2],
        "complete": [not cycle.problems for cycle in cycles],
        "problem": ["; ".join(cycle.problems) or None for cycle in cycles],
        "part_aid": labels,
        "part_uid": [made[0] if made else None for made in uids],
        "part_uids": uids,
        "phases": [
            sorted(((name, *span) for name, span in cycle.phases.items()), key=lambda row: row[1])
            for cycle in cycles
        ],
        "distance": [None] * len(cycles),
        **{
            f"shot_{channel}": [cycle.shot and getattr(cycle.shot, channel) for cycle in cycles]
            for channel in ("time", "path", "velocity", "pressure")
        },
        **measure(rule, signals, starts, ends, spans, extras),
    }
    return pa.table(columns, schema=CUT)


def _bound(rule: CycleConfig, signals: Signals) -> Iterator[_Cycle]:
    """Yield a cycle for each change of the counter, or each time the trigger begins to hold."""
    marker = signals[rule.marker]
    if rule.trigger:
        holds = marker.holds(rule.trigger)
        begins = holds & np.diff(holds, prepend=False)
    else:
        codes = np.asarray(marker.labels.combine_chunks().dictionary_encode().indices.fill_null(-1))
        begins = np.diff(codes, prepend=-2) != 0
    indices = np.flatnonzero(begins)
    indices = indices[np.diff(marker.times[indices], append=NEVER) > 0]  # One cycle an instant.
    starts = [*marker.times[indices].tolist(), int(NEVER)]
    counts = [*(marker.numbers[indices] + (np.nan if rule.trigger else 0)).tolist(), np.nan]
    for position, index in enumerate(indices):
        start, following = starts[position : position + 2]
        count, next_count = counts[position : position + 2]
        closed = following < start + rule.longest_us
        # A signal's first reading is its state when collection began, not a change.
        problems = ["its start was not seen"] if index == 0 else []
        if closed and next_count > count + 1:
            problems.append("the counter skips")
        yield _Cycle(
            start_us=start,
            limit_us=following if closed else start + rule.longest_us,
            end_us=following if closed else None,
            counter=int(count) if abs(count) < 2**63 else None,
            problems=problems,
        )


def _find_phases(rule: CycleConfig, signals: Signals, cycles: list[_Cycle]) -> None:
    """Give each cycle its phases. One that no other follows ends with the last of them."""
    starts, limits = [cycle.start_us for cycle in cycles], [cycle.limit_us for cycle in cycles]
    for name, condition in rule.phases.items():
        rises, falls = signals[condition.tag].stretches(condition)
        firsts, afters = np.searchsorted(falls, starts, "right"), np.searchsorted(rises, limits)
        for cycle, first, after in zip(cycles, firsts, afters, strict=True):
            stretches = (
                (max(rise, cycle.start_us), min(fall, cycle.limit_us))
                for rise, fall in zip(
                    rises[first:after].tolist(), falls[first:after].tolist(), strict=True
                )
                if fall > rise and (cycle.end_us or fall < cycle.limit_us)
            )
            # The longest, as a neighbour's phase may reach a little way into this cycle.
            if longest := max(stretches, key=lambda span: span[1] - span[0], default=None):
                cycle.phases[name] = longest
            else:
                cycle.problems.append(f"no {name} phase")
    for cycle in cycles:
        if cycle.end_us is None and rule.phases and len(cycle.phases) == len(rule.phases):
            cycle.end_us = max(end for _, end in cycle.phases.values())
        if cycle.end_us is None:
            cycle.problems.insert(0, "its end was not seen")


def _mark_gaps(gaps: pa.Table, cycles: list[_Cycle]) -> None:
    starts, ends = np.asarray(gaps["time_us"]), np.asarray(gaps["end_us"])
    for cycle in cycles if len(gaps) else ():
        if np.any((starts < (cycle.end_us or cycle.limit_us)) & (ends > cycle.start_us)):
            cycle.problems.append("samples are missing")


def _last_heard(signals: Signals, cycle: _Cycle) -> int:
    return max(
        int(series.times[: np.searchsorted(series.times, cycle.limit_us)][-1:].max(initial=0))
        for series in signals.values()
    )


def _find_shot(config: ShotConfig, signals: Signals, cycle: _Cycle) -> Shot | None:
    channels = [signals[tag] for tag in config.tags if tag != config.time]
    if config.phase:
        if config.phase not in cycle.phases:
            return None
        start, end = cycle.phases[config.phase]
        sampled = [s.times[slice(*np.searchsorted(s.times, [start, end]))] for s in channels]
        times = np.unique(np.concatenate([[start, end - 1], *sampled]))
        return clean_shot((times - start) / 1e6, *(series.at(times) for series in channels))

    if config.time:
        channels.insert(0, signals[config.time])
    sent = (series.array_in(cycle.start_us, cycle.limit_us) for series in channels)
    arrays = [array for array in sent if array is not None]
    if len(arrays) < len(channels) or len({len(array) for array in arrays}) > 1:
        return None
    if config.step_seconds:
        return clean_shot(
            np.arange(len(arrays[0]), dtype=np.float64) * config.step_seconds, *arrays
        )
    return clean_shot(arrays[0] * _SECONDS[str(config.time_unit)], *arrays[1:])


def _find_parts(
    rule: CycleConfig, signals: Signals, parts: pa.Table, cycles: list[_Cycle]
) -> tuple[list[str | None], list[list[str]]]:
    """Return each cycle's first label, and its parts' uids."""
    parts = parts.sort_by([("time_us", "ascending"), ("signal", "ascending")])
    aids, uids = parts["signal"].to_pylist(), parts["text"].to_pylist()
    begins = np.asarray(parts["time_us"])
    lengths = np.asarray(pc.coalesce(parts["end_us"], parts["time_us"])) - begins
    moments = begins + np.clip(lengths // 2, 0, PART_SLACK_US)
    labels: list[str | None] = []
    made: list[list[str]] = []
    for cycle in cycles:
        if rule.parts.label:
            label = signals[rule.parts.label].label_at(cycle.limit_us - 1, cycle.start_us)
            away = np.abs(begins - cycle.start_us)
            named = [i for i in np.flatnonzero(away < rule.longest_us) if aids[i] == label]
            found = sorted(named, key=away.__getitem__)[:1]
        else:
            found = list(np.flatnonzero((moments >= cycle.start_us) & (moments < cycle.limit_us)))
            label = aids[found[0]] if found else None
        labels.append(label)
        made.append([uids[index] for index in found])
    return labels, made
