"""Rules in real units, and the search for their exact thresholds."""

import math
from dataclasses import dataclass, replace

import numpy as np

from millpond.rca.columns import Column, Floats, Ints, Mask
from millpond.rca.stats.background import Background, split_gain

SECOND_THRESHOLD = 9.0  # deviance that a window must gain over a single threshold
FURTHER_LEVEL = 9.0  # deviance that one more machine or lot must gain to join a rule
LARGEST_RULE = 0.95  # share of the parts
ROUNDING = 2.0  # deviance that a threshold may lose to be a rounder number
_COARSE_CUTS = 36


@dataclass(frozen=True)
class Condition:
    """A test of a feature: `low < value <= high`, one of `levels`, missing, or the opposite."""

    feature: str
    low: float = -math.inf
    high: float = math.inf
    levels: tuple[str, ...] = ()
    missing: bool = False
    negated: bool = False

    def holds(self, column: Column) -> Mask:
        """Return the parts that meet it. A missing value meets only a test for missing."""
        values = column.values
        if self.missing:
            return np.asarray(np.isnan(values) != self.negated)
        if self.levels and column.levels is not None:
            # More parts may bring another spelling of a level that was found in a sample.
            met = np.isin(values, [column.codes.get(level.casefold(), -1) for level in self.levels])
        elif self.levels:
            met = np.isin(values, [float(level) for level in self.levels])
        else:
            met = (values > self.low) & (values <= self.high)
        return ~met & ~np.isnan(values) if self.negated else met

    def opposite(self) -> "Condition":
        """Return the condition that the other parts meet."""
        if self.levels or self.missing or math.isfinite(self.high - self.low):
            return replace(self, negated=not self.negated)
        if math.isinf(self.low):
            return Condition(self.feature, low=self.high)
        return Condition(self.feature, high=self.low)

    def __str__(self) -> str:
        low, high = f"{self.low:.15g}", f"{self.high:.15g}"
        if self.missing:
            words = "is recorded" if self.negated else "is missing"
        elif self.levels:
            words = ("is not " if self.negated else "is ") + " or ".join(self.levels)
        elif math.isinf(self.high):
            words = f"is above {low}"
        elif math.isinf(self.low):
            words = f"is at most {high}"
        elif self.negated:
            words = f"is at most {low} or above {high}"
        else:
            words = f"is above {low} and at most {high}"
        return f"{self.feature} {words}"


@dataclass(frozen=True)
class Rule:
    """One condition, two that both hold, or (`exclusive`) two of which exactly one holds."""

    conditions: tuple[Condition, ...]
    exclusive: bool = False

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features that it tests."""
        return tuple(condition.feature for condition in self.conditions)

    def holds(self, columns: dict[str, Column]) -> Mask:
        """Return the parts inside the rule."""
        met = [each.holds(columns[each.feature]) for each in self.conditions]
        if not self.exclusive:
            return np.asarray(np.logical_and.reduce(met))
        unmet = [each.opposite().holds(columns[each.feature]) for each in self.conditions]
        return met[0] & unmet[1] | unmet[0] & met[1]

    def __str__(self) -> str:
        if self.exclusive:
            return "either {} or {}, but not both".format(*self.conditions)
        return " and ".join(map(str, self.conditions))


def sharpen(column: Column, background: Background, among: Mask | None = None) -> Condition:
    """Return the condition on a feature that best marks out worse results, among these parts."""
    rows = np.arange(len(column.values)) if among is None else np.flatnonzero(among)
    absent = np.isnan(column.values[rows])
    present = rows[~absent]
    present = present[np.argsort(column.values[present])]
    ordered = column.values[present]
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf))
    options = [(-1.0, Condition(column.name, missing=True))]
    if absent.any():
        gaps = _Tally(background, np.append(rows[absent], present), np.array([0, absent.sum()]))
        options.append(gaps.run(options[0][1], 0, 1))
    if len(starts) > 1:
        tally = _Tally(background, present, starts)
        if column.is_assignment or len(starts) == 2:
            options.append(_levels(column, ordered[starts], tally))
        else:
            options.append(_range(column.name, ordered[starts], tally))
    return max(options, key=lambda option: option[0])[1]


class _Tally:
    """Running totals of residual, expected result and parts, at each change of value."""

    def __init__(self, background: Background, rows: Ints, starts: Ints) -> None:
        self.binary = background.response.binary
        ends = np.append(starts, len(rows))
        self.running = np.zeros((3, len(ends)))
        for running, each in zip(
            self.running, (background.residual, background.mean), strict=False
        ):
            running[:] = np.append(0, each[rows].cumsum())[ends]
        self.running[2] = ends
        self.total = self.running[:, -1]

    def gain(self, inside: Floats, total: Floats) -> Floats:
        """Return the deviance gained by splitting a group in two."""
        outside = (total - inside.T).T
        # One call for all three, since most of the time goes to calling.
        groups = np.column_stack([inside, outside, total])
        each = split_gain(groups[0], groups[1], groups[2], self.binary)
        gained = each[:-1].reshape(2, *inside.shape[1:]).sum(axis=0) - each[-1]
        return np.where((inside[2] > 0) & (outside[2] > 0), gained, 0)

    def gains(self, first: Ints, last: Ints) -> Floats:
        """Return each run's gain, or 0 if nearly all parts would be on the worse side."""
        inside = self.running[:, last] - self.running[:, first]
        share = inside[2] / self.total[2]
        worse = np.where(self.is_worse(inside, self.total), share, 1 - share)
        return np.where(worse <= LARGEST_RULE, self.gain(inside, self.total), 0)

    def is_worse(self, inside: Floats, total: Floats) -> Mask:
        scale = 1 if self.binary else 2
        return np.asarray(inside[0] * total[scale] >= total[0] * inside[scale])

    def run(self, condition: Condition, first: int, last: int) -> tuple[float, Condition]:
        """Return a run's gain and its condition, turned so that it marks the worse side."""
        inside = self.running[:, last] - self.running[:, first]
        worse = self.is_worse(inside, self.total)
        return float(self.gain(inside, self.total)), condition if worse else condition.opposite()


def _levels(column: Column, values: Floats, tally: _Tally) -> tuple[float, Condition]:
    """Take the worst level, then any other that is clearly worse than the rest."""
    each, rest = np.diff(tally.running, axis=1), tally.total
    chosen: list[int] = []
    while len(chosen) < len(values) - 1:
        gains = np.where(tally.is_worse(each, rest), tally.gain(each, rest), -1)
        gains[chosen] = -1
        if chosen and (gains.max() < FURTHER_LEVEL + 2 * np.log(len(values)) or len(chosen) > 11):
            break
        chosen.append(int(gains.argmax()))
        rest = rest - each[:, chosen[-1]]
    gain = float(tally.gain(tally.total - rest, tally.total))
    return gain, Condition(
        column.name, levels=tuple(column.spell(values[i]) for i in sorted(chosen))
    )


def _range(name: str, values: Floats, tally: _Tally) -> tuple[float, Condition]:
    """Find the best threshold, and the best window by a coarse grid and then each end in turn."""
    # The grid is denser towards both ends.
    shares = (1 - np.cos(np.linspace(0, np.pi, _COARSE_CUTS))) / 2
    grid = np.unique(np.clip(np.rint(shares * len(values)).astype(np.int64), 1, len(values) - 1))

    def gains(cuts: Ints, other: int) -> Floats:
        return tally.gains(np.minimum(cuts, other), np.maximum(cuts, other))

    def refine(cut: int, other: int) -> tuple[int, float]:
        """Move one end of a run to the roundest number that is about the best."""
        at = int(np.searchsorted(grid, cut))
        near = np.arange(grid[max(at - 2, 0)], grid[min(at + 2, len(grid) - 1)] + 1)
        near = near[(near > other) == (cut > other)]
        found = gains(near, other)
        cut = int(near[found.argmax()])
        exact = round_between(values[cut - 1], values[cut])
        for digits in range(1, 8):
            rounded = float(f"{exact:.{digits}g}")
            place = int(np.searchsorted(values, rounded, side="right") - near[0])
            if 0 <= place < len(near) and found[place] > found.max() - ROUNDING:
                return int(near[place]), rounded
        return cut, exact

    cut, limit = refine(int(grid[gains(grid, 0).argmax()]), 0)
    single = tally.run(Condition(name, high=limit), 0, cut)
    firsts, lasts = (grid[index] for index in np.triu_indices(len(grid), 1))
    coarse = tally.gains(firsts, lasts)
    if not len(coarse) or coarse.max() < 0.6 * (single[0] + SECOND_THRESHOLD):
        return single
    first, low = refine(int(firsts[coarse.argmax()]), int(lasts[coarse.argmax()]))
    last, high = refine(max(int(lasts[coarse.argmax()]), first + 1), first)
    gain, window = tally.run(Condition(name, low, high), first, last)
    if gain < single[0] + SECOND_THRESHOLD:
        return single
    if last == first + 1 and values[first].is_integer():  # such as one machine's number
        return gain, Condition(name, levels=(f"{values[first]:.0f}",), negated=window.negated)
    return gain, window


def round_between(low: float, high: float) -> float:
    """Return the number with the fewest digits for which `low <= number < high`."""
    start = -math.floor(math.log10(max(abs(low), abs(high)))) - 1
    for digits in range(start, start + 17):
        for guess in (round(float(low), digits), round(float(low + high) / 2, digits)):
            if low <= guess < high:
                return guess + 0.0
    return float(low)
