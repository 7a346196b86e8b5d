"""The screen: every shape of every feature, scored at once from two histograms a feature."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from millpond.rca.columns import Floats, Ints
from millpond.rca.stats.background import Background, Clustering, bennett, log_p, lot_effects
from millpond.rca.stats.bins import ABSENT, BOWL, MEMBERS, MISSING, RUNS, TREND, Binned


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

    squares = np.zeros((len(weights), BOWL + 1))
    absent = weights[:, MISSING:] / (weights.sum(axis=1, keepdims=True) + 1e-12)
    squares[:, [ABSENT]] = bennett(
        residuals[:, MISSING:] - absent * residuals.sum(axis=1, keepdims=True),
        weights[:, MISSING:] * (1 - absent),
        background.skew * (1 - 2 * absent),
    )
    residuals[:, MISSING] = weights[:, MISSING] = 0
    total = weights.sum(axis=1, keepdims=True) + 1e-12
    residuals -= weights * residuals.sum(axis=1, keepdims=True) / total
    inside = weights @ MEMBERS.T / total
    # A threshold is crossed within a block more often than the variance of the value suggests.
    variance = total * inside * (1 - inside) * np.sqrt(share)
    squares[:, :RUNS] = bennett(residuals @ MEMBERS.T, variance, background.skew * (1 - 2 * inside))
    for shape, table in ((TREND, binned.scores), (BOWL, binned.scores**2)):
        centred = table - (table * weights).sum(axis=1, keepdims=True) / total
        second, third = (
            (each * centred**2).sum(axis=1, keepdims=True) for each in (weights, weights * centred)
        )
        score = (centred * residuals).sum(axis=1, keepdims=True)
        jump = background.skew * third / (second + 1e-12)
        squares[:, [shape]] = bennett(score, second * share, jump)

    # -z²/2 - log z is the log p-value but for a constant, and much cheaper.
    best = np.argmax(squares / 2 + np.log1p(squares) / 2 + binned.log_priors, axis=1)
    features = np.arange(len(best))
    adjusted = log_p(np.sqrt(squares[features, best])) - binned.log_priors[features, best]
    return Scan(adjusted, best)
