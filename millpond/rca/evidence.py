"""A finding: a rule, and what the parts inside and outside it show."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
from scipy.special import ndtri

from millpond.core.tables import arrays
from millpond.rca.columns import Column, Floats, Mask
from millpond.rca.data import values
from millpond.rca.profiles import Curve, Timeline, curves, timeline
from millpond.rca.stats.background import Blocks, split_gain
from millpond.rca.stats.rules import Rule
from millpond.rca.stats.study import Suspect, Verdict
from millpond.rca.targets import Outcome

MAY_FOLLOW = "may follow the test"
_Z95 = 1.96
_CHANGE = 20.0  # deviance that a start or an end must explain; it is picked from many


@dataclass(frozen=True, eq=False)
class Finding:
    """One cause or lead.

    For a numeric result, `mean_in` and `mean_out` stand in place of the failure rates and excess.
    `onset` and `until` bound the time in which its failures are concentrated; None means from the
    start, or to the end. `later` holds the rates inside and outside over the last third of that
    time's parts. `affected` lists the parts inside the rule, and leads have
    neither that nor charts.
    """

    rank: int
    verdict: Verdict
    feature: str
    station: str
    rule: str
    levels: tuple[str, ...]
    parts: int
    mean_in: float
    mean_out: float
    fail_rate_in: float | None
    fail_rate_out: float | None
    excess_failures: float | None
    excess_low: float | None
    excess_high: float | None
    p_value: float
    twins: tuple[str, ...]
    onset: datetime | None
    until: datetime | None
    began: str
    later: tuple[float, float] | None
    note: str
    trial: str
    affected: pa.Table | None
    curves: tuple[Curve, ...]
    timeline: Timeline | None
    definition: Rule


def describe(
    rank: int,
    suspect: Suspect,
    columns: dict[str, Column],
    outcome: Outcome,
    may_follow: bool = False,
    others: Sequence[Rule] = (),
) -> Finding:
    """Return the evidence for a rule, from columns of all the target's parts or of the sample."""
    rule, attempts = suspect.rule, outcome.attempts
    inside = rule.holds(columns)
    exact = len(inside) == len(outcome.y)
    rows = np.arange(len(inside)) if exact else outcome.sample
    y, time = outcome.y[rows], attempts.time[rows]
    weight = np.ones(len(y)) if exact else outcome.weight
    binary = outcome.fail is not None
    parts = float(weight[inside].sum())
    mean_in, mean_out = _means(y, weight, inside)
    low, high = _difference(mean_in, parts, mean_out, weight.sum() - parts) if binary else (0, 0)

    is_cause = suspect.verdict != "lead"
    elsewhere = (each.holds(columns) for each in others if set(each.features) <= columns.keys())
    first, last = _active(y, inside, elsewhere, binary) if is_cause else (0, len(y))
    onset, until = (
        datetime.fromtimestamp(time[at] / 1e6, UTC) if bounded and attempts.has_clock else None
        for at, bounded in ((first, first > 0), (last - 1, last < len(y)))
    )
    late = slice(last - (last - first) // 3, last)
    later = _means(y[late], weight[late], inside[late])
    affected = None
    if is_cause:
        chosen = rows[inside]
        kind = pa.timestamp("us", "UTC")
        affected = pa.table(
            {
                "part_id": values.take(attempts.part_id, chosen),
                "time": arrays.from_numpy(
                    time[inside], np.full(len(chosen), attempts.has_clock), kind
                ),
                "failed" if binary else "result": arrays.from_numpy(
                    y[inside] > 0 if binary else y[inside]
                ),
            }
        )
    stations = dict.fromkeys(columns[name].station for name in rule.features)
    return Finding(
        rank=rank,
        verdict=suspect.verdict,
        feature=" & ".join(rule.features),
        station=" & ".join(filter(None, stations)),
        rule=f"{rule} ({MAY_FOLLOW})" if may_follow else str(rule),
        levels=tuple(level for condition in rule.conditions for level in condition.levels),
        parts=round(parts),
        mean_in=mean_in,
        mean_out=mean_out,
        fail_rate_in=mean_in if binary else None,
        fail_rate_out=mean_out if binary else None,
        excess_failures=parts * (mean_in - mean_out) if binary else None,
        excess_low=parts * low if binary else None,
        excess_high=parts * high if binary else None,
        p_value=max(math.exp(min(suspect.log_p, 0.0)), 1e-300),
        twins=suspect.twins,
        onset=onset,
        until=until,
        began="" if attempts.has_clock or not first else f"part {rows[first] + 1:,}",
        later=None if math.isnan(sum(later)) else later,
        note=suspect.note,
        trial=_trial(suspect, columns, y, mean_in, mean_out, binary),
        affected=affected,
        curves=curves(rule, columns, y, weight) if is_cause else (),
        timeline=timeline(time, y, weight, inside) if is_cause else None,
        definition=rule,
    )


def detectable(outcome: Outcome, log_threshold: float) -> float:
    """Return the effect on a tenth of the parts that would be found four times out of five.

    It is a ratio of failure rates, or for a number a shift in its own units.
    """
    z = -ndtri(np.exp(log_threshold) * 0.03 / 2) + 0.84  # 0.03 is one threshold's allowance.
    y = outcome.y[outcome.sample]
    if outcome.fail is None:
        return float(z * y.std() / np.sqrt(0.09 * len(y)))
    ratios = np.geomspace(1.01, 1000, 600)
    failures, share = y.sum(), 0.1 * ratios / (0.9 + 0.1 * ratios)
    gain = split_gain(failures * (share - 0.1), np.array(failures / 10), np.array(failures), True)
    return float(ratios[min(np.searchsorted(gain * (1 - y.mean()), z**2), len(ratios) - 1)])


def wilson(rate: Floats, parts: Floats) -> tuple[Floats, Floats]:
    """Return the 95% interval of a rate (Wilson 1927)."""
    pull = _Z95**2 / np.maximum(parts, 1e-9)
    half = np.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return (rate + pull / 2 - half) / (1 + pull), (rate + pull / 2 + half) / (1 + pull)


def _means(y: Floats, weight: Floats, inside: Mask) -> tuple[float, float]:
    first, second = (
        float(side @ y / side.sum()) if side.any() else math.nan
        for side in (weight * inside, weight * ~inside)
    )
    return first, second


def _difference(first: float, inside: float, second: float, outside: float) -> tuple[float, float]:
    """The 95% interval of a difference of rates, from their Wilson intervals (Newcombe 1998)."""
    low, high = wilson(np.array([first, second]), np.array([inside, outside]))
    return (
        first - second - math.hypot(first - low[0], high[1] - second),
        first - second + math.hypot(high[0] - first, second - low[1]),
    )


def _active(y: Floats, inside: Mask, elsewhere: Iterable[Mask], binary: bool) -> tuple[int, int]:
    """Return the rows between which bad results inside the rule are concentrated."""
    hits = inside & (y > (0 if binary else np.median(y)))
    # Another cause's burst would pass for this one's, unless they are mostly the same parts.
    for other in (each for each in elsewhere if (each & inside).sum() < inside.sum() / 4):
        hits &= ~other
    blocks = Blocks.of(len(y), max(len(y) // 150, 1))
    edges = np.append(blocks.starts, len(y))
    running = np.append(0, blocks.sums(hits.astype(np.float64)).cumsum())
    first, last = np.triu_indices(len(edges), 1)
    parts = (edges[last] - edges[first]).astype(np.float64)
    expected = parts * hits.mean()
    excess = running[last] - running[first] - expected
    gain = split_gain(excess, expected, parts, True)
    gain += split_gain(-excess, hits.sum() - expected, len(y) - parts, True)
    ends = (first > 0).astype(np.int64) + (last < len(edges) - 1)
    best = int(np.where(excess >= -1e-9, gain - _CHANGE * np.sqrt(ends), -np.inf).argmax())
    start, stop = int(edges[first[best]]), int(edges[last[best]])
    # Within the blocks at each end, go to the first and the last part that the rule holds for.
    rows = start + np.flatnonzero(inside[start:stop])
    if not len(rows):
        return 0, len(y)
    return int(rows[0]) if start else 0, int(rows[-1]) + 1 if stop < len(y) else stop


def _trial(
    suspect: Suspect, columns: dict[str, Column], y: Floats, high: float, low: float, binary: bool
) -> str:
    """Describe the experiment that would confirm a rule, sized for 80% power at the 5% level."""
    if not high > low:
        return ""
    variance = high * (1 - high) + low * (1 - low) if binary else 2 * float(y.var())
    size = max(20, math.ceil(2.8**2 * variance / (high - low) ** 2 / 10) * 10)
    assigned = all(columns[name].is_assignment for name in suspect.rule.features)
    how = "Assign parts at random" if assigned else "Set the process so as"
    when = ", in turn within one shift" if suspect.verdict == "coincides" or not assigned else ""
    return (
        f"{how} to make about {size:,} parts inside the rule and {size:,} outside it{when},"
        " with all else the same, and compare their results."
    )
