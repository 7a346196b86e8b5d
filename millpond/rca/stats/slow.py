"""Causes that change slowly, which comparing neighbouring parts can't show.

The result is summed by period into a series Y. Without a cause, Y is noise plus drift, whose
cosine coefficients are independent with variances S(k) = white + drift / (1 + (k / knee)²)^power.
A shape G of a feature is tested by the likelihood ratio of Y = beta G + noise + drift against
that, with S fitted anew on each side, so a cause doesn't widen its own yardstick.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from millpond.rca.columns import Floats, Ints, Mask
from millpond.rca.stats.background import Background, Blocks
from millpond.rca.stats.bins import ABSENT, BINS, MEMBERS, MISSING, TREND, Binned

SLOW_SHARE = 0.12  # of a shape's variance that must lie between periods
_SHIFTS = 40
_CHUNK = 128  # shapes at a time: each is tried with hundreds of spectra
# Knees and powers. The high knees fit lots that last a few periods each.
_KNEES = ((1.5, 1), (5, 1), (16, 1), (40, 1), (4, 2), (12, 2), (30, 2), (60, 2), (120, 2))
_NEARLY = 0.75  # A shifted series loses some fit by cutting across shifts and lots.
_COMMON = np.log(0.008)  # the prior of the shapes that are worth a test here


@dataclass(frozen=True, eq=False)
class Profiles:
    """Slow shapes as series over periods. Each row has its feature, shape and slow share."""

    periods: Blocks
    series: Floats
    feature: Ints
    shape: Ints
    log_prior: Floats
    share: Floats


def profiles(binned: Binned, period: int) -> Profiles:
    """Return the mean in each period of every common shape that changes slowly."""
    parts = binned.codes.shape[1]
    periods = Blocks.of(parts, period)
    count = len(periods.starts)
    cell = np.repeat(np.arange(count) * BINS, periods.sizes)
    tables = np.vstack([MEMBERS, np.eye(BINS)[[MISSING]], np.zeros((2, BINS))])
    rows: list[tuple[Floats, Ints, Ints, Floats]] = []
    for feature, counts in enumerate(binned.counts):
        cells = np.bincount(cell + binned.codes[feature], minlength=count * BINS)
        by_period = cells.reshape(count, BINS)
        # If no bin's parts bunch in time, neither do those of any shape.
        by_part = (by_period.T**2 @ (1 / periods.sizes)) / np.maximum(counts, 1)
        bunching = (by_part - (counts + count) / parts)[counts > count].sum()
        if bunching < SLOW_SHARE / 2 and rows:
            continue
        tables[TREND] = binned.scores[feature]
        shapes = np.flatnonzero(binned.log_priors[feature, : TREND + 1] > _COMMON)
        values = tables[shapes]
        mean = values[:, :MISSING] @ counts[:MISSING] / max(parts - counts[MISSING], 1)
        values[:, MISSING] = np.where(shapes == ABSENT, 1, mean)
        values -= (values @ counts / parts)[:, None]
        series = values @ by_period.T / periods.sizes
        share = series**2 @ periods.sizes / (values**2 @ counts + 1e-9) - count / parts
        slow = share > SLOW_SHARE
        rows.append((series[slow], np.full(slow.sum(), feature), shapes[slow], share[slow]))
    series, features, shapes, share = (np.concatenate(each) for each in zip(*rows, strict=True))
    return Profiles(periods, series, features, shapes, binned.log_priors[features, shapes], share)


def result_series(whole: Background, periods: Blocks) -> Floats:
    """Return each period's excess, on a scale where chance alone gives a variance of 1."""
    excess, weight = periods.sums(whole.residual), periods.sums(whole.weight)
    if not whole.response.binary:
        return excess / np.sqrt(weight)
    expected, sizes = periods.sums(whole.mean), periods.sizes

    def angle(count: Floats) -> Floats:
        return np.arcsin(np.sqrt(np.clip((count + 0.375) / (sizes + 0.75), 0, 1)))

    return np.asarray(2 * np.sqrt(sizes + 0.5) * (angle(expected + excess) - angle(expected)))


def z_scores(series: Floats, result: Floats, *, detrend: bool = True) -> Floats:
    """Return the signed root of each shape's likelihood ratio.

    Any two steady trends match, so by default a straight line is taken out of both sides first.
    """
    basis, precision = _spectra(len(result), detrend)
    y = result @ basis
    alone = np.log(precision).sum(axis=0) - y**2 @ precision
    z = np.empty(len(series))
    for start in range(0, len(series), _CHUNK):
        shapes = series[start : start + _CHUNK] @ basis
        score = (shapes * y) @ precision
        with_shape = alone + score**2 / (shapes**2 @ precision + 1e-9)
        best = np.arange(len(shapes)), with_shape.argmax(axis=1)
        z[start : start + _CHUNK] = np.sign(score[best]) * np.sqrt(with_shape[best] - alone.max())
    return z


def matched_by_chance(slow: Profiles, others: Mask, result: Floats, evidence: float) -> bool:
    """Whether other features fit as well once the result is shifted in time.

    This needs no model of the drift, so it catches cycles and bursts that the spectrum misses.
    `evidence` is z² / 2 plus the shape's log prior.
    """
    if not others.any():
        return False
    mirrored = np.concatenate([result, result[::-1]])
    series, log_prior = slow.series[others], slow.log_prior[others]
    shifts = np.unique(np.linspace(0, len(mirrored), _SHIFTS + 2).astype(np.int64)[1:-1])
    return any(
        (z_scores(series, np.roll(mirrored, shift)[: len(result)]) ** 2 / 2 + log_prior).max()
        >= _NEARLY * evidence
        for shift in shifts
    )


@cache
def _spectra(periods: int, detrend: bool) -> tuple[Floats, Floats]:
    """Return the cosine basis, and 1 / S(k) for a grid of spectra."""
    time, k = (np.arange(periods) + 0.5) / periods, np.arange(1, periods)
    basis = np.sqrt(2 / periods) * np.cos(np.pi * np.outer(time, k))
    if detrend:
        line = (time - 0.5) / np.linalg.norm(time - 0.5)
        basis, k = (basis - np.outer(line, line @ basis))[:, 1:], k[1:]
    spectra = [
        white + drift / (1 + (k / knee) ** 2) ** power
        for white in (1, 1.4, 2, 3, 5, 9, 16, 30, 60, 150)
        for drift in (0, 1.5, 4, 12, 40, 150, 600, 3000, 15000)
        for knee, power in (_KNEES if drift else _KNEES[:1])
    ]
    return basis, 1 / np.array(spectra).T
