"""The screen: every shape of every feature, scored at once from two histograms a feature."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from millpond.rca.columns import Floats, Ints
from millpond.rca.stats.background import Background, Clustering, bennett, log_p, lot_effects
from millpond.rca.stats.bins import ABSENT, BOWL, MEMBERS, MISSING, RUNS, TREND, Binned

_CHUNK = 64  # features at a time, so that the scores of their shapes stay in the cache


@dataclass(frozen=True, eq=False)
class Scan:
    """Each feature's best shape, with a log p-value that allows for the shapes that were tried."""

    log_p: Floats
    shape: Ints


def scan(
    binned: Binned,
    background: Background,
    within: Floats | None = None,
    clusterings: Sequence[Clustering] = (),
    rows: Ints | None = None,
) -> Scan:
    """Score the features against the residuals of all parts, or of some.

    The variances are approximate, so the result nominates and `Background.test` decides.
    `within` is the share of each feature's variance that the background's blocks leave.
    """
    residual, weight = background.residual, background.weight
    for lots in clusterings:
        residual = residual - weight * lot_effects(lots, residual, weight)
    if rows is not None:
        residual, weight = residual[rows], weight[rows]
    residuals, weights = binned.histograms(residual, rows), binned.histograms(weight, rows)
    share = np.ones((len(weights), 1)) if within is None else within[:, None]

    best, z = np.zeros(len(weights), np.int64), np.zeros(len(weights))
    for start in range(0, len(weights), _CHUNK):
        some = slice(start, start + _CHUNK)
        sums = residuals[some], weights[some]
        squares = _squares(*sums, binned.scores[some], share[some], background.skew)
        # -z²/2 - log z is the log p-value but for a constant, and much cheaper.
        best[some] = np.argmax((squares + np.log1p(squares)) / 2 + binned.log_priors[some], axis=1)
        z[some] = np.sqrt(squares[np.arange(len(squares)), best[some]])
    return Scan(log_p(z) - binned.log_priors[np.arange(len(best)), best], best)


def _squares(
    residuals: Floats, weights: Floats, scores: Floats, share: Floats, skew: float
) -> Floats:
    """Return z² for each feature and shape, from sums by bin. It overwrites the sums."""
    squares = np.zeros((len(weights), BOWL + 1))
    absent = weights[:, MISSING:] / (weights.sum(axis=1, keepdims=True) + 1e-12)
    squares[:, [ABSENT]] = bennett(
        residuals[:, MISSING:] - absent * residuals.sum(axis=1, keepdims=True),
        weights[:, MISSING:] * (1 - absent),
        skew * (1 - 2 * absent),
    )
    residuals[:, MISSING] = weights[:, MISSING] = 0
    total = weights.sum(axis=1, keepdims=True) + 1e-12
    residuals -= weights * residuals.sum(axis=1, keepdims=True) / total
    inside = weights / total @ MEMBERS.T
    # A threshold is crossed within a block more often than the variance of the value suggests.
    variance = total * np.sqrt(share) * inside * (1 - inside)
    squares[:, :RUNS] = bennett(residuals @ MEMBERS.T, variance, skew - 2 * skew * inside)
    for shape, table in ((TREND, scores), (BOWL, scores**2)):
        centred = table - (table * weights).sum(axis=1, keepdims=True) / total
        second, third = (
            (each * centred**2).sum(axis=1, keepdims=True) for each in (weights, weights * centred)
        )
        score = (centred * residuals).sum(axis=1, keepdims=True)
        squares[:, [shape]] = bennett(score, second * share, skew * third / (second + 1e-12))
    return squares
