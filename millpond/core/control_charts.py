"""An individuals control chart: its limits, Nelson's rules, and capability indices.

All assume single readings in order of time. See Montgomery, Introduction to Statistical Quality
Control, and Nelson (1984), The Shewhart Control Chart: Tests for Special Causes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

type Values = NDArray[np.float64]
type Mask = NDArray[np.bool_]

D2 = 1.128  # The expected range of two normal readings, in standard deviations.


@dataclass(frozen=True)
class ControlLimits:
    """A centre line, and the short-term standard deviation. The limits are 3σ either side."""

    centre: float
    sigma: float

    @property
    def lower(self) -> float:
        return self.centre - 3 * self.sigma

    @property
    def upper(self) -> float:
        return self.centre + 3 * self.sigma


def control_limits(values: Values) -> ControlLimits | None:
    """Return limits from the mean moving range, or None with fewer than two finite values."""
    values = values[np.isfinite(values)]
    if len(values) < 2:
        return None
    return ControlLimits(float(values.mean()), float(np.abs(np.diff(values)).mean() / D2))


def capability(
    mean: float, sigma: float, lower: float | None, upper: float | None
) -> tuple[float | None, float | None]:
    """Return Cp and Cpk or, given the overall σ, Pp and Ppk. One limit gives only the second."""
    margins = [] if lower is None else [mean - lower]
    margins += [] if upper is None else [upper - mean]
    if not margins or not sigma > 0:
        return None, None
    return sum(margins) / (6 * sigma) if len(margins) == 2 else None, min(margins) / (3 * sigma)


def _some_of(needed: int, last: int, beyond: float) -> Callable[[Values], Mask]:
    """Return the rule: this point, and `needed` of the `last`, are past `beyond` on one side."""

    def rule(scores: Values) -> Mask:
        marked = np.zeros(len(scores), np.bool_)
        for side in (scores > beyond, scores < -beyond):
            recent = np.cumsum(side)
            recent[last:] -= recent[:-last].copy()
            marked |= side & (recent >= needed)
        return marked

    return rule


def _trend(scores: Values) -> Mask:
    return _some_of(5, 5, 0)(np.diff(scores, prepend=scores[:1]))


RULES: dict[str, tuple[str, Callable[[Values], Mask]]] = {
    "beyond_limits": ("beyond the control limits", _some_of(1, 1, 3)),
    "run": ("nine in a row on one side of the centre", _some_of(9, 9, 0)),
    "trend": ("six in a row rising or falling", _trend),
    "two_of_three": ("two of three beyond 2σ on one side", _some_of(2, 3, 2)),
    "four_of_five": ("four of five beyond 1σ on one side", _some_of(4, 5, 1)),
}


def rule_breaks(
    values: Values, limits: ControlLimits, rules: Iterable[str] = tuple(RULES)
) -> dict[str, Mask]:
    """Mark, for each rule, the points that complete its pattern. With no spread there are none."""
    if not limits.sigma > 0:
        return {name: np.zeros(len(values), np.bool_) for name in rules}
    scores = (values - limits.centre) / limits.sigma
    return {name: RULES[name][1](scores) for name in rules}
