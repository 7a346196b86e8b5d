"""The numbers behind a finding's two charts: the result against the value, and against time."""

from dataclasses import dataclass

import numpy as np

from millpond.rca.columns import Column, Floats, Ints, Mask
from millpond.rca.stats.background import Blocks
from millpond.rca.stats.rules import Condition, Rule

_STEPS = 12  # of a curve, before the rule's own thresholds are added
_MOST_LEVELS = 16
_PERIODS = 28


@dataclass(frozen=True, eq=False)
class Curve:
    """The mean result in groups of a feature's values, among some parts (`among`, in words).

    `x` holds each group's mean value, or its name for a label.
    """

    among: str
    x: list[float] | list[str]
    mean: Floats
    parts: Floats
    inside: Floats
    condition: Condition


@dataclass(frozen=True, eq=False)
class Timeline:
    """For each period: its middle, the share of parts inside the rule, and each side's mean."""

    time: Ints
    share: Floats
    mean_in: Floats
    mean_out: Floats


def curves(rule: Rule, columns: dict[str, Column], y: Floats, weight: Floats) -> tuple[Curve, ...]:
    """Return one curve, or for two conditions one on each side of the other."""
    # A measurement makes a better axis than a label.
    first, *others = sorted(rule.conditions, key=lambda each: bool(each.levels or each.missing))
    column, inside = columns[first.feature], rule.holds(columns)
    group, names = _groups(first, column, y)
    sides = [(str(each), each.holds(columns[each.feature])) for each in others]
    sides += [("the other parts", ~met) for _, met in sides] or [("", np.ones(len(y), np.bool_))]
    found = []
    for among, met in sides:
        parts = np.bincount(group, weight * met)
        used = np.flatnonzero(parts)
        mean, share, middle = (
            np.bincount(group, weight * met * each)[used] / parts[used]
            for each in (y, inside, np.nan_to_num(column.values))
        )
        x = [names[each] for each in used] if names else middle.tolist()
        if not names and group.max() in used and np.isnan(column.values).any():
            used, x, mean, share = used[:-1], x[:-1], mean[:-1], share[:-1]
        found.append(Curve(among, x, mean, parts[used], share, first))
    return tuple(found)


def timeline(time: Ints, y: Floats, weight: Floats, inside: Mask) -> Timeline:
    """Return the results inside and outside a rule, in periods with equal numbers of parts."""
    periods = Blocks.of(len(y), max(len(y) // _PERIODS, 25))
    parts_in, parts_out = (periods.sums(weight * side) for side in (inside, ~inside))
    mean_in, mean_out = (
        periods.sums(weight * y * side) / np.where(parts > 0, parts, np.nan)
        for side, parts in ((inside, parts_in), (~inside, parts_out))
    )
    middles = time[periods.starts + periods.sizes // 2]
    return Timeline(middles, parts_in / (parts_in + parts_out), mean_in, mean_out)


def _groups(condition: Condition, column: Column, y: Floats) -> tuple[Ints, list[str]]:
    """Return each part's group, and the groups' names unless they lie along an axis."""
    values, absent = column.values, np.isnan(column.values)
    if condition.missing:
        return absent.astype(np.int64), ["recorded", "missing"]
    distinct, group = np.unique(values, return_inverse=True)
    if not condition.levels:
        if len(distinct) <= 30:
            return group, []
        limits = [each for each in (condition.low, condition.high) if np.isfinite(each)]
        shares = np.linspace(0, 1, _STEPS + 1)[1:-1]
        present = values[~absent]
        for limit in limits:  # No sliver beside a threshold.
            shares = shares[np.abs(shares - (present <= limit).mean()) > 0.3 / _STEPS]
        met = values[condition.holds(column)]
        thirds = np.quantile(met, [1 / 3, 2 / 3]) if 150 < len(met) < len(y) / 5 else ()
        edges = np.unique([*np.quantile(present, shares), *thirds, *limits, np.inf])
        return np.searchsorted(edges, values), []
    # The rule's own levels, then those with the most parts.
    wanted = np.bincount(group) + len(y) * (np.bincount(group, condition.holds(column)) > 0)
    shown = np.sort(np.argsort(-wanted, kind="stable")[:_MOST_LEVELS])
    place = np.full(len(distinct), len(shown))
    place[shown] = np.arange(len(shown))
    names = ["missing" if np.isnan(each) else column.spell(each) for each in distinct[shown]]
    return place[group], [*names, "all others"]
