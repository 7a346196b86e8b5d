"""Seasonal ARIMA up to (2, 1, 2)(1, 1, 1), with the orders searched on a grid of parameters.

A Kalman filter's gains depend on the parameters alone, so they are worked out once for the whole
grid. The seasonal and the ordinary part are each filtered exactly, one after the other, and
searched in turn.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from millpond.forecasting.arrays import Floats, Integers, kernel
from millpond.forecasting.batch import Batch

# The gains have settled after this many steps, for all but the most persistent candidates.
_SETTLED = 48
# What each AR or MA term adds to −2 log of the prior.
_TOLL = 0.5
AR1, AR2, COST = range(3)
GAIN1, GAIN2, PRECISION, LOG_VARIANCES = range(4)


@dataclass(frozen=True)
class Grid:
    """ARMA candidates: `terms[AR1 | AR2 | COST, lane]` and `steps[t, GAIN1 | ..., lane]`."""

    terms: Floats
    steps: Floats


def make_grid(candidates: list[tuple[float, float, float, float]]) -> Grid:
    """Run the Kalman variance recursion for each (φ₁, φ₂, θ₁, θ₂), from its stationary start."""
    table = np.array(candidates, float)
    count = len(table)
    transition = np.tile(np.eye(3, k=1), (count, 1, 1))
    transition[:, :2, 0] = table[:, :2]
    shock = np.column_stack([np.ones(count), table[:, 2:]])
    noise = shock[:, :, None] * shock[:, None, :]
    squared = np.einsum("nij,nkl->nikjl", transition, transition).reshape(count, 9, 9)
    covariance = np.linalg.solve(np.eye(9) - squared, noise.reshape(count, 9, 1)).reshape(-1, 3, 3)
    steps, logs = np.empty((_SETTLED, 4, count), np.float32), np.zeros(count)
    for step in steps:
        variance = covariance[:, 0, 0]
        gain = (transition @ covariance)[:, :, 0] / variance[:, None]
        logs += np.log(variance)
        step[:] = gain[:, 0], gain[:, 1], 1 / variance, logs
        covariance = transition @ covariance @ transition.transpose(0, 2, 1) + noise
        covariance -= variance[:, None, None] * gain[:, :, None] * gain[:, None, :]
    # Each order gets the same prior weight however many candidates it has, less a toll a term.
    orders = np.where(table[:, 1::2] != 0, 2, table[:, ::2] != 0)
    _, order, members = np.unique(orders, axis=0, return_inverse=True, return_counts=True)
    cost = 2 * np.log(members[order]) + _TOLL * orders.sum(axis=1)
    return Grid(np.array([table[:, 0], table[:, 1], cost], np.float32), steps)


@cache
def grids() -> tuple[Grid, Grid]:
    """Return the ordinary and the seasonal candidates."""

    def from_partials(first: float, second: float) -> tuple[float, float]:
        return first * (1 - second), second  # Stationary for any two partial autocorrelations.

    ar = [0, -0.6, -0.3, 0.2, 0.4, 0.6, 0.8, 0.93]
    ma = [0, -0.93, -0.85, -0.75, -0.62, -0.48, -0.32, -0.15, 0.2, 0.5]
    ordinary = [(phi, 0.0, theta, 0.0) for phi, theta in product(ar, ma)]
    for first, second in product([-0.5, -0.25, 0.1, 0.4, 0.7, 0.9], [-0.45, -0.2, 0.25]):
        one, two = from_partials(first, second)
        ordinary += [
            (one, two, 0, 0),
            (0, 0, -one, -two),
            (one, two, -0.8, 0),
            (0.6, 0, -one, -two),
        ]
    for first, second in product([0.3, 0.7], [-0.7, -0.4]):
        ordinary += [(*from_partials(first, second), theta, 0.4) for theta in (-1.2, -0.6)]
    seasonal = product([0, -0.3, 0.25, 0.5], [0, -0.9, -0.78, -0.65, -0.5, -0.35, -0.18, 0.25])
    return make_grid(ordinary), make_grid([(phi, 0, theta, 0) for phi, theta in seasonal])


def arima(batch: Batch) -> Floats:
    """Difference by season where the pattern is strong, and once more where KPSS says so."""
    by_season = (batch.pattern.strength > 0.4) & (batch.lengths >= 2 * batch.season + 2)
    return search(batch, by_season.astype(np.int64), np.full(len(batch), -1), *grids())


def airline(batch: Batch) -> Floats:
    """Always difference once, and by season wherever there is a pattern."""
    by_season = (batch.pattern.strength > 0.1) & (batch.lengths >= 2 * batch.season + 2)
    return search(batch, by_season.astype(np.int64), np.full(len(batch), 1), *grids())


def search(
    batch: Batch, by_season: Integers, by_period: Integers, ordinary: Grid, seasonal: Grid
) -> Floats:
    """Forecast with so many differences of each kind; −1 by period leaves it to a KPSS test."""
    mean = batch.blank()
    tables = ordinary.terms, ordinary.steps, seasonal.terms, seasonal.steps
    _search(batch.values, batch.starts, batch.season, by_season, by_period, *tables, mean)
    return mean


@kernel
def _wanders(series: Floats, start: int, end: int) -> bool:
    """The KPSS test of a constant level, at 5%, with a Bartlett window of 3√n/13 lags."""
    length, mean = end - start, 0.0
    for t in range(start, end):
        mean += series[t] / length
    partial, squares, variance = 0.0, 0.0, 0.0
    lags = int(3 * np.sqrt(length) / 13)
    for t in range(start, end):
        partial += series[t] - mean
        squares += partial * partial
        for lag in range(min(lags, t - start) + 1):
            weight = 2 * (1 - lag / (lags + 1)) if lag else 1.0
            variance += weight * (series[t] - mean) * (series[t - lag] - mean)
    return squares > 0.463 * length * variance


@kernel
def _score(
    series: Floats, start: int, end: int, lag: int, terms: Floats, steps: Floats, state: Floats
) -> int:
    """Filter all candidates at this lag. Leave −2 log posterior in state[2]; return the best.

    With v = y − a₁:  a₁' = φ₁·a₁ + a₂ + k₁·v,  a₂' = φ₂·a₁ + k₂·v.
    """
    lanes = terms.shape[1]
    first, second = np.empty(lanes, np.float32), np.empty(lanes, np.float32)
    squares, logs = np.zeros(lanes, np.float32), np.zeros(lanes, np.float32)
    phi1, phi2, tiny = terms[AR1], terms[AR2], np.float32(1e-15)
    for phase in range(start, min(start + lag, end)):
        for lane in range(lanes):
            first[lane] = second[lane] = 0
        step = steps[0]
        for count, t in enumerate(range(phase, end, lag)):
            step, actual = steps[min(count, _SETTLED - 1)], np.float32(series[t]) + tiny
            gain1, gain2, precision = step[GAIN1], step[GAIN2], step[PRECISION]
            for lane in range(lanes):
                expected = first[lane]
                error = actual - expected
                squares[lane] += error * error * precision[lane]
                first[lane] = phi1[lane] * expected + second[lane] + gain1[lane] * error
                second[lane] = phi2[lane] * expected + gain2[lane] * error
        for lane in range(lanes):
            logs[lane] += step[LOG_VARIANCES, lane]
    best = 0
    for lane in range(lanes):
        state[0, lane], state[1, lane] = first[lane], second[lane]
        state[2, lane] = (end - start) * np.log(squares[lane] + tiny) + logs[lane]
        state[2, lane] += terms[COST, lane]
        if state[2, lane] < state[2, best]:
            best = lane
    return best


@kernel
def _whiten(
    series: Floats,
    start: int,
    end: int,
    lag: int,
    terms: Floats,
    steps: Floats,
    lane: int,
    white: Floats,
) -> None:
    """Write one candidate's standardised errors, and past `end` do the reverse.

    There, `white` holds the errors that are expected, and `series` gets the values they lead to.
    """
    for phase in range(start, start + lag):
        first, second = 0.0, 0.0
        for count, t in enumerate(range(phase, len(series), lag)):
            step = min(count, _SETTLED - 1)
            scale = np.sqrt(steps[step, PRECISION, lane])
            if t < end:
                white[t] = (series[t] - first) * scale
            else:
                series[t] = first + white[t] / scale
            error = series[t] - first
            first, second = (
                terms[AR1, lane] * first + second + steps[step, GAIN1, lane] * error,
                terms[AR2, lane] * first + steps[step, GAIN2, lane] * error,
            )


@kernel
def _search(
    values: Floats,
    starts: Integers,
    season: int,
    by_season: Integers,
    by_period: Integers,
    terms: Floats,
    steps: Floats,
    seasonal_terms: Floats,
    seasonal_steps: Floats,
    mean: Floats,
) -> None:
    """Difference, pick the seasonal part, average the ordinary candidates, and integrate."""
    end, horizon, lanes = values.shape[1], mean.shape[1], terms.shape[1]
    once, twice, white = np.zeros((3, end + horizon))
    state = np.empty((3, max(lanes, seasonal_terms.shape[1])), np.float32)
    one = int(horizon > 0)  # A literal 1 would compile the filters a second time.
    for row in range(len(values)):
        start = starts[row] + season * by_season[row]
        if end - start < 5:
            continue
        for t in range(start, end):
            once[t] = values[row, t] - (values[row, t - season] if by_season[row] else 0.0)
        differenced = _wanders(once, start, end) if by_period[row] < 0 else by_period[row] > 0
        start += differenced
        drift = 0.0
        for t in range(start, end):
            twice[t] = once[t] - (once[t - 1] if differenced else 0.0)
            drift += twice[t] / (end - start)
        if differenced and by_season[row]:
            drift = 0.0
        for t in range(start, end):
            twice[t] -= drift
        best, chosen, cyclic = 0, 0, season > 1 and end - start > season
        if cyclic:
            best = _score(twice, start, end, one, terms, steps, state)
            _whiten(twice, start, end, one, terms, steps, best, white)
            chosen = _score(white, start, end, season, seasonal_terms, seasonal_steps, state)
        _whiten(twice, start, end, season, seasonal_terms, seasonal_steps, chosen, white)
        best = _score(white, start, end, one, terms, steps, state)
        least, total = state[2, best], 0.0
        for lane in range(lanes):
            weight = np.exp((least - state[2, lane]) / 2) if state[2, lane] < least + 30 else 0.0
            state[0, lane] *= weight
            state[1, lane] *= weight
            total += weight
        for t in range(end, end + horizon):
            expected = np.float32(0)
            for lane in range(lanes):
                first = state[0, lane]
                expected += first
                state[0, lane] = terms[AR1, lane] * first + state[1, lane] + np.float32(1e-20)
                state[1, lane] = terms[AR2, lane] * first
            white[t] = expected / total
        _whiten(twice, start, end, season, seasonal_terms, seasonal_steps, chosen, white)
        for step in range(horizon):
            t = end + step
            once[t] = twice[t] + drift + (once[t - 1] if differenced else 0.0)
            mean[row, step] = once[t]
            if by_season[row]:
                before = t - season
                mean[row, step] += values[row, before] if before < end else mean[row, before - end]
