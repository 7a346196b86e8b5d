"""Each feature binned once into a byte, and the shapes that a cause can take over its bins."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import numpy.typing as npt
from scipy.special import ndtri

from millpond.rca.columns import Column, Floats, Ints
from millpond.rca.stats.background import Blocks

# Tails are cut finely, since that is where faults live.
_TAIL = np.array([0.002, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.2, 0.275, 0.35, 0.425])
QUANTILES = np.concatenate([_TAIL, [0.5], 1 - _TAIL[::-1]])
MISSING = len(QUANTILES) + 1  # the last bin; also the most levels that a label can have here
BINS = MISSING + 1

# A shape is a run of bins against the rest, or one of the three that follow the runs.
FIRST, LAST = np.triu_indices(MISSING)
RUNS = len(FIRST)
ABSENT, TREND, BOWL = RUNS, RUNS + 1, RUNS + 2
_BIN = np.arange(BINS)
MEMBERS = ((FIRST[:, None] <= _BIN) & (LAST[:, None] >= _BIN)).astype(np.float64)

type Bytes = npt.NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class Binned:
    """Features by parts. `steps` is the number of distinct values, or 0 for quantile bins."""

    columns: Sequence[Column]
    codes: Bytes
    steps: Ints
    counts: Floats  # parts in each bin of each feature

    @cached_property
    def scores(self) -> Floats:
        """Each bin's normal score, with mean 0 and variance 1 over the parts that have a value."""
        present = self.counts[:, :MISSING]
        shares = present / np.maximum(present.sum(axis=1, keepdims=True), 1)
        scores = ndtri(np.clip(shares.cumsum(axis=1) - shares / 2, 1e-4, 1 - 1e-4))
        scores -= (scores * shares).sum(axis=1, keepdims=True)
        scores /= np.sqrt((scores**2 * shares).sum(axis=1, keepdims=True)) + 1e-12
        return np.pad(scores, ((0, 0), (0, 1)))

    @cached_property
    def log_priors(self) -> Floats:
        """The share of a feature's false-alarm allowance that each shape gets."""
        kinds = zip(self.steps.tolist(), self.columns, strict=True)
        return np.array([_log_prior(steps, column.levels is not None) for steps, column in kinds])

    def histograms(self, weight: Floats, rows: Ints | None = None) -> Floats:
        """Sum a weight in each bin of each feature, over all parts or some."""
        paired = self._paired if rows is None else self._paired.take(rows, axis=1)
        joint = np.array([np.bincount(row, weight, BINS**2) for row in paired], dtype=np.float64)
        joint = joint.reshape(len(paired), BINS, BINS)
        sums = np.stack([joint @ np.ones(BINS), np.ones(BINS) @ joint], axis=1)
        return sums.reshape(-1, BINS)[: len(self.codes)]

    @cached_property
    def _paired(self) -> Ints:
        """Two features in one code, so that one pass over the parts counts both."""
        paired = self.codes[::2] * np.int64(BINS)
        paired[: len(self.codes) // 2] += self.codes[1::2]
        return paired

    def only(self, features: Ints) -> "Binned":
        """Return these features alone."""
        columns = [self.columns[feature] for feature in features]
        return Binned(columns, self.codes[features], self.steps[features], self.counts[features])

    def score(self, feature: int) -> Floats:
        """Return each part's normal score for a feature; 0 where it is missing."""
        return np.asarray(self.scores[feature].take(self.codes[feature]))

    def table(self, feature: int, shape: int) -> Floats:
        """Return a shape's value in each bin. Missing values get the mean, so they don't count."""
        if shape == ABSENT:
            return np.where(_BIN == MISSING, 1.0, 0.0)
        table = MEMBERS[shape] if shape < RUNS else self.scores[feature] ** (shape - ABSENT)
        present = self.counts[feature, :MISSING]
        return np.append(table[:MISSING], table[:MISSING] @ present / max(present.sum(), 1))

    def shape(self, feature: int, shape: int) -> Floats:
        """Return a shape's value for each part."""
        return np.asarray(self.table(feature, shape).take(self.codes[feature]))

    def within_share(self, blocks: Blocks) -> Floats:
        """Return the share of each feature's variance that lies within blocks."""
        shares = np.ones(len(self.codes))
        for feature, present in enumerate(self.counts[:, :MISSING].sum(axis=1)):
            between = blocks.sums(self.score(feature)) ** 2 @ (1 / blocks.sizes)
            shares[feature] = 1 - between / max(present, 1)
        return np.clip(shares, 0.02, 1)


def bin_columns(columns: Sequence[Column], parts: int) -> Binned:
    """Bin numbers by quantile, or by value where they have few. Labels keep their levels."""
    codes = np.zeros((len(columns), parts), dtype=np.uint8)
    steps = np.zeros(len(columns), dtype=np.int64)
    running = np.full((len(columns), BINS), float(parts))
    for feature, column in enumerate(columns):
        ordered = np.sort(column.values)
        ordered = ordered[: np.searchsorted(ordered, np.nan)]
        rises = ordered[1:] != ordered[:-1]
        if np.count_nonzero(rises) < MISSING:
            edges = ordered[:-1][rises]
            steps[feature] = len(edges) + 1
        else:
            edges = ordered[(QUANTILES * (len(ordered) - 1)).astype(np.int64)]
        np.add.reduce((column.values > edges[:, None]).view(np.uint8), 0, out=codes[feature])
        running[feature, : len(edges)] = ordered.searchsorted(edges, "right")
        if len(ordered) < parts:
            running[feature, len(edges) : MISSING] = len(ordered)
            codes[feature, np.isnan(column.values)] = MISSING
    return Binned(columns, codes, steps, np.diff(running, prepend=0))


@cache
def _log_prior(steps: int, is_label: bool) -> Floats:
    """Neighbouring runs overlap, so a family counts for fewer tests than it has members."""
    prior = np.full(BOWL + 1, 1e-300)
    runs, used = prior[:RUNS], (steps or MISSING) > LAST
    prior[ABSENT] = 0.3
    if is_label or (steps <= 2 and steps):
        runs[used & (FIRST == LAST)] = 1 / steps if steps > 2 else 1.0
        prior[ABSENT] = 1.0 if steps == 1 else 0.3
    elif steps:
        runs[used] = 0.2 / steps**2
        runs[used & (FIRST == LAST)] = 0.3 / steps
        runs[used & (FIRST == 0)] = 0.5 / steps**0.8
        prior[TREND] = 0.3
    else:
        runs[:] = 0.08 / 120
        runs[FIRST + LAST == MISSING - 1] = 0.15 / 7
        runs[FIRST == 0] = 0.4 / 14
        prior[TREND], prior[BOWL] = 0.35, 0.08
    return np.log(prior)
