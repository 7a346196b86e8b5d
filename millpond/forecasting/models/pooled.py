"""Models on lags that are trained once, across many series, and then forecast each of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from millpond.forecasting.arrays import Floats, Integers
from millpond.forecasting.batch import Batch

# With fewer windows than this a pooled model would learn noise, so it stays out.
MIN_WINDOWS = 300
MAX_WINDOWS = 20_000
# In units of a series' own typical change: beyond this a move is an accident, not a pattern.
_CLIP = 8.0

type Predictor = Callable[[Floats], Floats]
type Learner = Callable[[Floats, Floats], Predictor]


@dataclass(frozen=True)
class Pooled:
    """A trained model: it maps a window's features to each step's move from the recent level."""

    predict: Predictor

    def __call__(self, batch: Batch) -> Floats:
        rows = np.arange(len(batch))
        features, level, unit = _features(batch, rows, np.full(len(batch), batch.end))
        return batch.pattern.restore(level + unit * self.predict(features))


def train(learner: Learner, batch: Batch) -> Pooled | None:
    """Train on windows spread evenly over the batch, or return None if there are too few."""
    origins = np.arange(batch.end - batch.horizon + 1)
    rows, origins = np.nonzero(origins >= (batch.starts + max(batch.season, 6))[:, None])
    if len(rows) < MIN_WINDOWS or len(batch) < 20:
        return None
    chosen = np.random.default_rng(0).permutation(len(rows))[:MAX_WINDOWS]
    rows, origins = rows[chosen], origins[chosen]
    features, level, unit = _features(batch, rows, origins)
    future = batch.adjusted[rows[:, None], origins[:, None] + np.arange(batch.horizon)]
    limit = _CLIP * np.sqrt(np.arange(1, batch.horizon + 1))
    return Pooled(learner(features, np.clip((future - level) / unit, -limit, limit)))


def _features(batch: Batch, rows: Integers, origins: Integers) -> tuple[Floats, Floats, Floats]:
    """Describe the adjusted values before each origin, as distances from their recent level."""
    lags = min(max(3 * batch.season, 12), 56)
    starts = batch.starts[rows, None]
    columns = origins[:, None] + np.arange(-lags, 0)
    window = batch.adjusted[rows[:, None], np.maximum(columns, starts)]
    known = (columns[:, 1:] > starts).sum(axis=1, keepdims=True).clip(1)
    level = window[:, -2:].mean(axis=1, keepdims=True)
    unit = np.abs(np.diff(window)).sum(axis=1, keepdims=True) / known + 1e-3 * np.abs(level) + 1e-9
    ages = origins[:, None] - starts
    drift = (level - batch.adjusted[rows[:, None], starts]) / ages
    limit = _CLIP * np.sqrt(np.arange(lags, 0, -1))
    moves = np.clip((window - level) / unit, -limit, limit)
    return np.hstack([moves, np.clip(drift / unit, -2, 2) * 3]), level, unit


def linear(features: Floats, targets: Floats) -> Predictor:
    """Ridge regression, reweighted towards least absolute errors."""
    weights = np.ones((len(features), 1))
    for _ in range(4):
        weighted = (features * weights).T
        gram = weighted @ features + np.eye(features.shape[1]) * 20 * weights.mean()
        slopes = np.linalg.solve(gram, weighted @ targets)
        weights = 1 / np.abs(targets - features @ slopes).mean(axis=1, keepdims=True).clip(0.3)
    return lambda rows: rows @ slopes


def neural(features: Floats, targets: Floats) -> Predictor:
    """A neural network that corrects the linear model."""
    from sklearn.neural_network import MLPRegressor

    straight = linear(features, targets)
    errors = targets - straight(features)
    size = np.abs(errors).mean(axis=0) + 1e-9
    network = MLPRegressor(
        hidden_layer_sizes=(64, 32),
        alpha=0.3,
        max_iter=25,
        learning_rate_init=0.002,
        random_state=0,
    )
    network.fit(np.arcsinh(features), np.clip(errors / size, -2, 2).squeeze())
    return lambda rows: (
        straight(rows) + size * network.predict(np.arcsinh(rows)).reshape(len(rows), -1)
    )


def boosted(features: Floats, targets: Floats) -> Predictor:
    """Gradient-boosted trees that correct the linear model, with the step ahead as a feature."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    straight = linear(features, targets)
    horizon = targets.shape[1]

    def describe(rows: Floats, guesses: Floats, steps: Integers) -> Floats:
        return np.column_stack([rows[:, -13:], rows[:, 0], guesses, steps])

    steps = np.arange(len(features)) % horizon
    each = np.arange(len(features)), steps
    guesses = straight(features)[each]
    trees = HistGradientBoostingRegressor(
        loss="absolute_error", max_iter=60, max_leaf_nodes=15, min_samples_leaf=50,
        early_stopping=False, random_state=0,
    )  # fmt: skip
    trees.fit(describe(features, guesses, steps), targets[each] - guesses)

    def predict(rows: Floats) -> Floats:
        guesses = straight(rows)
        steps = np.tile(np.arange(horizon), len(rows))
        described = describe(rows.repeat(horizon, axis=0), guesses.ravel(), steps)
        return np.asarray(guesses + trees.predict(described).reshape(guesses.shape))

    return predict
