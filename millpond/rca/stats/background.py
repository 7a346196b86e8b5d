"""What to expect of each part before a suspect is looked at, and the test of one suspect.

The model is  link(E y) = a[block] + design · beta,  with the logit link for pass or fail and the
identity for a numeric result. Blocks are runs of consecutive parts, so they absorb any drift.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import expit, log_ndtr

from millpond.rca.columns import Floats, Ints, Mask

SHORTEST_BLOCK = 16  # parts; a block costs one part's worth of evidence
MOST_PERIODS = 256
FAILURES_IN_A_PERIOD = 3  # enough for a square root to steady the variance
RIDGE = 0.02  # keeps a rule that always fails from an infinite coefficient


@dataclass(frozen=True, eq=False)
class Response:
    """The test's result for each part: 1 for a failure, or the normal score of a number."""

    y: Floats
    binary: bool

    @cached_property
    def rare(self) -> Mask:
        """The parts with the rarer of two results."""
        return np.asarray(self.y == (self.y.mean() < 0.5))

    @cached_property
    def period(self) -> int:
        """The number of parts in one step of the series that slow changes are judged by."""
        rarer = min(self.y.sum(), len(self.y) - self.y.sum()) if self.binary else len(self.y)
        periods = np.clip(rarer // FAILURES_IN_A_PERIOD, 8, MOST_PERIODS)
        return max(SHORTEST_BLOCK, int(len(self.y) // periods))


@dataclass(frozen=True, eq=False)
class Blocks:
    """Runs of consecutive parts, of nearly equal length."""

    starts: Ints
    sizes: Ints

    @staticmethod
    @lru_cache(64)
    def of(parts: int, length: int) -> "Blocks":
        """Cut the parts into blocks of at least this length."""
        edges = np.linspace(0, parts, max(1, parts // length) + 1).astype(np.int64)
        return Blocks(edges[:-1], np.diff(edges))

    def sums(self, values: Floats) -> Floats:
        """Sum the last axis within each block."""
        return np.add.reduceat(values, self.starts, axis=-1)

    def spread(self, values: Floats) -> Floats:
        """Give each part its block's value."""
        return np.repeat(values, self.sizes, axis=-1)

    def centre(self, values: Floats, weight: Floats) -> Floats:
        """Take away each block's weighted mean."""
        return values - self.spread(self.sums(values * weight) / (self.sums(weight) + 1e-12))


@dataclass(frozen=True, eq=False)
class Clustering:
    """Lots whose results differ by more than chance. `variance` is that of their effects."""

    name: str
    lot: Ints
    variance: float


@dataclass(frozen=True, eq=False)
class Background:
    """A fitted model. `residual` is scaled so that its variance is `weight`."""

    response: Response
    blocks: Blocks
    design: Floats
    mean: Floats
    weight: Floats
    residual: Floats
    deviance: float

    @cached_property
    def skew(self) -> float:
        """The residuals' third cumulant over their second."""
        if not self.response.binary:
            return 0.0
        return float(self.weight @ (1 - 2 * self.mean) / (self.weight.sum() + 1e-12))

    @cached_property
    def information(self) -> Floats:
        """The information on the design's coefficients."""
        return _information(self.design, self.weight, self.blocks)

    @cached_property
    def autocorrelation(self) -> Floats:
        """The residuals' autocorrelation at lags from 1."""
        return _autocorrelation(self.residual, self.blocks)

    def unexplained(self, suspect: Floats) -> Floats:
        """Return what of a suspect neither the blocks nor the design predict."""
        suspect = self.blocks.centre(suspect, self.weight)
        if not len(self.design):
            return suspect
        beta = np.linalg.solve(self.information, self.design @ (suspect * self.weight))
        return suspect - self.blocks.centre(beta @ self.design, self.weight)

    def test(self, suspect: Floats, clusterings: Sequence[Clustering] = ()) -> float:
        """Return the z score for a suspect's association with the residuals.

        U = sum(g r), for the unexplained part g of the suspect. Its tail comes from the
        saddlepoint approximation, which holds with few failures. Its variance is widened by as
        much as g and r are both autocorrelated, or both clustered by lot.
        """
        weight = self.weight
        shape = self.unexplained(suspect)
        for lots in clusterings:
            shape = self.unexplained(shape - lot_effects(lots, shape * weight, weight))
        variance = float(weight @ shape**2)
        if variance < 1e-6:
            return 0.0
        score = float(shape @ self.residual)
        memory = _autocorrelation(shape, self.blocks)
        serial = 2 * float(memory @ self.autocorrelation)
        # A slow shape's evidence may all lie in a few blocks, where anything could have changed.
        excess = float((self.blocks.sums(shape * self.residual) ** 2).sum()) / variance - 1
        serial = max(serial, 0.7 * float(memory[:1].sum()) * excess)
        # Blocks absorb some of the lots' differences, so their variance is seen at about half.
        by_lot = 2 * sum(self._lot_variance(shape, lots) for lots in clusterings) / variance
        # A block's own mean was estimated from its parts, which the variance must make up for.
        inflation = (1 + max(serial, by_lot, 0.0)) * (1 + 1 / max(self.blocks.sizes[0] - 1, 1))
        jump = self.skew * (weight * shape) @ shape**2 / variance
        z = np.sign(score) * np.sqrt(bennett(*np.array([score, variance, jump])))
        if self.response.binary and abs(z) > 3.5:  # Less can't be a cause, so needn't be exact.
            z = _saddlepoint(shape[weight > 0], self.mean[weight > 0], score)
        return float(z / np.sqrt(inflation))

    def _lot_variance(self, shape: Floats, lots: Clustering) -> float:
        """The variance that lots add to U. The second form keeps a few bad lots from deciding."""
        weights = np.bincount(lots.lot, self.weight)
        sums = np.bincount(lots.lot, shape * self.weight)
        excess = np.bincount(lots.lot, self.residual) ** 2 - weights
        return float(max(lots.variance * sums @ sums, (sums / (weights + 1e-9)) ** 2 @ excess / 2))


def fit(
    response: Response, terms: Sequence[Floats], length: int, start: Background | None = None
) -> Background:
    """Fit the model by Newton's method, with an intercept for each block of this length.

    `start` is a fit with only some of the terms or blocks, which saves steps.
    """
    y, parts = response.y, len(response.y)
    blocks = Blocks.of(parts, length)
    design = np.array(terms, dtype=np.float64).reshape(len(terms), parts)
    mean = blocks.spread(blocks.sums(y) / blocks.sizes)
    if not response.binary:
        weight = np.ones(parts)
        centred = blocks.centre(design, weight)
        mean = mean + np.linalg.solve(_information(design, weight, blocks), centred @ y) @ centred
        variance = max(float(np.mean((y - mean) ** 2)), 1e-9)
        residual, deviance = (y - mean) / np.sqrt(variance), parts * np.log(variance)
        return Background(response, blocks, design, mean, weight, residual, deviance)
    if terms:
        mean = _logistic_means(y, mean, mean if start is None else start.mean, design, blocks)
    deviance = -2 * float(np.log(np.abs(1 - y - mean)).sum())
    return Background(response, blocks, design, mean, mean * (1 - mean), y - mean, deviance)


def block_length(whole: Background) -> int:
    """Return the longest blocks, up to a period, within which the result no longer drifts."""
    parts, length = len(whole.mean), whole.response.period
    while length >= 2 * SHORTEST_BLOCK:
        blocks = Blocks.of(parts, length)
        local = whole.residual - whole.weight * blocks.spread(
            blocks.sums(whole.residual) / (blocks.sums(whole.weight) + 1e-12)
        )
        pieces = Blocks.of(parts, max(length // 4, SHORTEST_BLOCK // 2))
        squares = pieces.sums(local**2)
        products = pieces.sums(local) ** 2 - squares * (1 - pieces.sizes / length)
        if products.sum() < 2 * np.sqrt(products @ products):
            break
        length //= 2
    return length


def lot_effects(lots: Clustering, weighted: Floats, weight: Floats) -> Floats:
    """Return each part's lot mean, shrunk by how little is known of the lot."""
    shrunk = np.bincount(lots.lot, weighted) / (np.bincount(lots.lot, weight) + 1 / lots.variance)
    return shrunk[lots.lot]


def log_p(z: Floats | float) -> Floats:
    """Return the logarithm of the two-sided p-value, which never underflows."""
    return np.asarray(np.log(2) + log_ndtr(-np.abs(z)))


def bennett(score: Floats, variance: Floats, jump: Floats) -> Floats:
    """Return z² for a sum of rare jumps: 2 V / h² ((1 + a) log(1 + a) - a), with a = U h / V."""
    slope = score / (np.maximum(variance, 0) + 1e-3)
    a = np.maximum(slope * jump, 1e-3)
    squares = np.log1p(a)  # In place from here, as new arrays would cost more than the sums.
    squares *= 1 + a
    squares -= a
    slope *= score
    a *= a
    squares *= slope
    squares /= a
    squares *= 2
    return np.asarray(squares)


def split_gain(residual: Floats, expected: Floats, parts: Floats, binary: bool) -> Floats:
    """Return the deviance of groups of parts from their expected results (the G statistic)."""
    if not binary:
        return residual**2 / np.maximum(parts, 1)
    gain = np.zeros(np.shape(residual))
    for mean, excess in ((expected, residual), (parts - expected, -residual)):
        seen = np.maximum(mean + excess, 0)
        gain += seen * np.log((seen + 1e-12) / np.maximum(mean, 1e-9))
    return 2 * gain


def _information(design: Floats, weight: Floats, blocks: Blocks) -> Floats:
    """The information on the design's coefficients that is left once blocks are fitted."""
    weighted = design * weight
    sums = blocks.sums(weighted)
    between = sums / (blocks.sums(weight) + 1e-12) @ sums.T
    # For a few long rows, dot products are several times as fast as a matrix product.
    whole = np.vecdot(weighted[:, None], design) if len(design) < 8 else weighted @ design.T
    return np.asarray(whole - between + RIDGE * np.eye(len(design)))


def _logistic_means(
    y: Floats, rate: Floats, start: Floats, design: Floats, blocks: Blocks
) -> Floats:
    mixed = (rate > 0) & (rate < 1)  # A block that all passed or all failed says nothing.
    mean, beta = np.where(mixed, start, 0.5), np.zeros(len(design))
    odds, settled = mean / (1 - mean), np.where(mixed, 0, rate)
    mean = mean * mixed + settled
    for _ in range(25):
        weight, residual = mean * (1 - mean), y - mean
        weights, excess = blocks.sums(weight) + 1e-12, blocks.sums(residual)
        by_block = excess / weights
        score = design @ (residual - weight * blocks.spread(by_block)) - RIDGE * beta
        step = np.linalg.solve(_information(design, weight, blocks), score)
        by_design = blocks.centre(step @ design, weight)
        damping = 3 / max(3.0, float(np.abs(by_design).max()))
        beta += damping * step
        by_block = np.clip(np.log1p(np.maximum(by_block, -0.9)), -2, 2)
        odds = np.clip(odds * np.exp(damping * by_design + blocks.spread(by_block)), 1e-13, 1e13)
        mean = odds / (1 + odds) * mixed + settled
        if step @ score + by_block @ excess < 0.5:
            break
    return np.asarray(mean)


def _autocorrelation(values: Floats, blocks: Blocks) -> Floats:
    """Autocorrelation at a few lags, each weighted by the root of the lags that it stands for."""
    lags = np.array([1, 2, 3, 5, 8, 13, 21, 34])
    lags = lags[lags < blocks.sizes[0] // 2]
    products = np.array([values[lag:] @ values[:-lag] for lag in lags])
    widths = np.array([1, 1, 1.5, 2.5, 4, 6.5, 10.5, 17])[: len(lags)]
    return np.asarray(products / (values @ values + 1e-12) * np.sqrt(widths))


def _saddlepoint(shape: Floats, mean: Floats, score: float) -> float:
    """Return the signed root of 2 (t U - K(t)) at K'(t) = U, where K generates U's cumulants."""
    scale = np.sign(score) / np.abs(shape).max()
    shape, score = shape * scale, score * scale
    logit, centre = np.log(mean / (1 - mean)), float(shape @ mean)
    tilt, low, high = 0.0, 0.0, 200.0
    for _ in range(30):
        tilted = expit(logit + tilt * shape)
        gap = score - (shape @ tilted - centre)
        curvature = shape**2 @ (tilted * (1 - tilted)) + 1e-12
        if gap**2 / curvature < 0.01:
            break
        low, high = (tilt, high) if gap > 0 else (low, tilt)
        tilt = min(tilt + gap / curvature, 2 * tilt + 2)
        if not low < tilt < high:
            tilt = (low + high) / 2
    cumulants = np.log1p(mean * np.expm1(tilt * shape)).sum() - tilt * centre
    return float(np.sign(scale) * np.sqrt(max(2 * (tilt * score - cumulants), 0.0)))
