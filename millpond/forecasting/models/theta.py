"""Theta, its optimised form and complex exponential smoothing, on seasonally adjusted series."""

from itertools import product

import numpy as np

from millpond.forecasting.arrays import Floats, Integers, kernel
from millpond.forecasting.batch import Batch

LANES = 64
# The rows of the work area, each LANES long. Fixed offsets let the compiler vectorise.
F11, F12, F21, F22, G1, G2, X1, X2, U1, U2, ERRORS, CROSS, UNITS = range(0, 13 * LANES, LANES)


def theta_grid(pairs: list[tuple[float, float]]) -> Floats:
    """Return lanes for pairs of α and 1 − 1/θ: smoothing with that share of the linear trend.

    The states are the level and a constant drift, whose start `filter_lanes` scales by the slope.
    """
    lanes = [(1, 1, 0, 1, alpha, 0, 0, share, 1, 0) for alpha, share in pairs]
    return np.array(lanes, np.float32).T.ravel()


def ces_grid(pairs: list[tuple[float, float]]) -> Floats:
    """Return lanes for complex smoothing parameters a + ib (Svetunkov and Kourentzes, 2022)."""
    lanes = [(1, b - 1, 1, 1 - a, a - b, a + b, 0, 0, 1, 1 / a) for a, b in pairs]
    return np.array(lanes, np.float32).T.ravel()


_THETA = theta_grid([(alpha, 0.5) for alpha in np.linspace(0.1, 1, LANES)])
_OPTIMISED = theta_grid(list(product(np.linspace(0.3, 1, 16) ** 2, [0.1, 0.4, 0.7, 1.0])))
_CES = ces_grid(
    list(
        product(
            [1.05, 1.12, 1.2, 1.3, 1.45, 1.6, 1.75, 1.9],
            [0.97, 0.99, 0.997, 1.0, 1.003, 1.008, 1.02, 1.05],
        )
    )
)


def theta(batch: Batch) -> Floats:
    """Simple smoothing plus half the linear trend (Assimakopoulos and Nikolopoulos, 2000)."""
    return _forecast(batch, _THETA)


def optimised_theta(batch: Batch) -> Floats:
    """Theta with the share of the trend fitted too (Fiorucci and others, 2016)."""
    return _forecast(batch, _OPTIMISED)


def ces(batch: Batch) -> Floats:
    """Complex exponential smoothing, which moves freely between a level and a trend."""
    return _forecast(batch, _CES)


def _forecast(batch: Batch, grid: Floats) -> Floats:
    mean = batch.blank()
    filter_lanes(batch.adjusted, batch.starts, grid, mean)
    return batch.pattern.restore(mean)


@kernel
def filter_lanes(values: Floats, starts: Integers, grid: Floats, mean: Floats) -> None:
    """Average by likelihood the models x' = F·x + g·e, where e = y − x₁.

    Errors are linear in the initial level. So the response u to a unit of it runs alongside, and
    least squares gives that level in closed form.
    """
    end, horizon = values.shape[1], mean.shape[1]
    work, weights = np.empty(UNITS + LANES, np.float32), np.empty(LANES, np.float32)
    tiny = np.float32(1e-12)
    for row in range(len(values)):
        start = starts[row]
        length, moment = end - start, 0.0
        for t in range(start, end):
            moment += values[row, t] * (t - (start + end - 1) / 2)
        for cell in range(len(grid)):
            work[cell] = grid[cell]
        for lane in range(LANES):
            work[X1 + lane] = values[row, start]
            work[X2 + lane] *= 12 * moment / max(length**3 - length, 1)
            work[X2 + lane] += values[row, start] * work[U2 + lane]
            work[ERRORS + lane] = work[CROSS + lane] = work[UNITS + lane] = 0
        for t in range(start, end):
            actual = np.float32(values[row, t])
            for lane in range(LANES):
                x1, x2, u1, u2 = work[X1 + lane], work[X2 + lane], work[U1 + lane], work[U2 + lane]
                f11, f12, g1 = work[F11 + lane], work[F12 + lane], work[G1 + lane]
                f21, f22, g2 = work[F21 + lane], work[F22 + lane], work[G2 + lane]
                error = actual - x1
                work[ERRORS + lane] += error * error
                work[CROSS + lane] += error * u1
                work[UNITS + lane] += u1 * u1
                work[X1 + lane] = f11 * x1 + f12 * x2 + g1 * error
                work[X2 + lane] = f21 * x1 + f22 * x2 + g2 * error
                # `tiny` keeps a fading response out of the slow denormal range.
                work[U1 + lane] = (f11 - g1) * u1 + f12 * u2 + tiny
                work[U2 + lane] = (f21 - g2) * u1 + f22 * u2 + tiny
        best, total = np.inf, 0.0
        for lane in range(LANES):
            shift = work[CROSS + lane] / work[UNITS + lane]
            work[X1 + lane] += shift * work[U1 + lane]
            work[X2 + lane] += shift * work[U2 + lane]
            weights[lane] = max(work[ERRORS + lane] - shift * work[CROSS + lane], tiny)
            best = min(best, weights[lane])
        for lane in range(LANES):
            weights[lane] = (best / weights[lane]) ** (length / 2)
            total += weights[lane]
        for step in range(horizon):
            forecast = 0.0
            for lane in range(LANES):
                x1, x2 = work[X1 + lane], work[X2 + lane]
                forecast += weights[lane] * x1
                work[X1 + lane] = work[F11 + lane] * x1 + work[F12 + lane] * x2
                work[X2 + lane] = work[F21 + lane] * x1 + work[F22 + lane] * x2
            mean[row, step] = forecast / total
