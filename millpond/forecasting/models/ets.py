"""Exponential smoothing: all 18 ETS families on a grid of parameters, averaged by likelihood.

There is no optimiser. The candidates run side by side in the lanes of the processor's vector
unit, and initial states come from the seasonal pattern and a pass backwards through time.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from millpond.forecasting.arrays import Flags, Floats, Integers, kernel
from millpond.forecasting.batch import Batch

LANES = 128
NONE, ADDITIVE, MULTIPLICATIVE = 0, 1, 2
# The rows of the work area, each LANES long. Fixed offsets let the compiler vectorise.
ALPHA, BETA, PHI, GAMMA, COST, LEVEL, SLOPE, ABSOLUTE, RELATIVE, PRODUCT, SEASONS = range(
    0, 11 * LANES, LANES
)


def _grid(alphas: Floats, gammas: list[float]) -> Floats:
    """Return the rows ALPHA to COST. COST is −2 log of the prior: Akaike's penalty."""
    # (β/α, φ, extra parameters); φ = 0 is no trend.
    trends = [(0, 0, 0), (0.01, 1, 2), (0.1, 1, 2), (0.01, 0.98, 3), (0.05, 0.95, 3)]
    trends += [(0.15, 0.9, 3), (0.4, 0.85, 3), (0.7, 0.8, 3)]
    lanes = [
        (alpha, alpha * share, phi, gamma * (1 - alpha), 2 * extra)
        for alpha, (share, phi, extra), gamma in product(alphas, trends, gammas)
    ]
    return np.array(lanes, np.float32).T.ravel()


_PLAIN = _grid(np.linspace(0.15, 1, 16) ** 2, [0.0])
_SEASONAL = _grid(np.array([0.03, 0.1, 0.18, 0.28, 0.42, 0.58, 0.77, 0.97]), [0.08, 0.33])
# Akaike weights use 0.5. No candidate is the true model, so flatter weights forecast better.
_TEMPER = 0.35
# A seasonal effect is shrunk, so it costs less than a whole parameter.
_SHRUNK = 0.7


@dataclass(frozen=True)
class Smoothed:
    """Forecasts, their standard deviations, and the one-step errors of history."""

    mean: Floats
    spread: Floats
    errors: Floats


def smooth(batch: Batch) -> Smoothed:
    """Average the families that suit each series: multiplicative ones need positive values."""
    fit = Smoothed(batch.blank(), batch.blank(), np.zeros_like(batch.values))
    pattern = batch.pattern
    _average(
        batch.values.astype(np.float32),
        batch.starts,
        batch.season,
        batch.positive,
        pattern.effects,
        pattern.strength,
        _PLAIN,
        _SEASONAL,
        fit.mean,
        fit.spread,
        fit.errors,
    )
    return fit


@kernel
def run(
    series: Floats, first: int, stop: int, season: int, mode: int, work: Floats, errors: Floats
) -> None:
    """Filter from `first` towards `stop`, in either direction, keeping each lane's errors.

    With b = level + φ·slope, the forecast f is b, b + s or b·s, and e = y − f:
    level = b + α·e/r,  slope = φ·slope + β·e/r,  s = s + γ·e/q,
    where r = s and q = b for a multiplicative season, and both are 1 otherwise.
    """
    one, least = np.float32(1), np.float32(1e-4)
    fitted, seasonal = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    for t in range(first, stop, 1 if stop > first else -1):
        actual, kept = series[t], errors[t]
        stored = work[SEASONS + t % season * LANES :]
        for lane in range(LANES):
            seasonal[lane] = stored[lane]
        for lane in range(LANES):
            slope = work[PHI + lane] * work[SLOPE + lane]
            base = work[LEVEL + lane] + slope
            if mode == MULTIPLICATIVE:
                error = actual - base * seasonal[lane]
                step = error / max(seasonal[lane], least)
                seasonal[lane] += work[GAMMA + lane] * error / max(base, least)
            else:
                step = error = actual - base - seasonal[lane]
                seasonal[lane] += work[GAMMA + lane] * error
            work[LEVEL + lane] = base + work[ALPHA + lane] * step
            work[SLOPE + lane] = slope + work[BETA + lane] * step
            fitted[lane] = actual - error
        for lane in range(LANES):
            stored[lane] = seasonal[lane]
        for lane in range(LANES):
            kept[lane] = actual - fitted[lane]
        if stop > first:
            inverse = one / max(actual, least)
            for lane in range(LANES):
                size, error = max(fitted[lane], least), actual - fitted[lane]
                work[ABSOLUTE + lane] += error * error
                work[RELATIVE + lane] += (error / size) ** 2
                work[PRODUCT + lane] *= size * inverse


@kernel
def project(end: int, season: int, mode: int, work: Floats, ahead: Floats) -> None:
    """Fill `ahead[step, lane]` with forecasts from the lanes' final states."""
    base, slope = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    for lane in range(LANES):
        base[lane], slope[lane] = work[LEVEL + lane], work[SLOPE + lane]
    for step in range(len(ahead)):
        seasonal = work[SEASONS + (end + step) % season * LANES :]
        for lane in range(LANES):
            slope[lane] *= work[PHI + lane]
            base[lane] += slope[lane]
            if mode == MULTIPLICATIVE:
                ahead[step, lane] = base[lane] * seasonal[lane]
            else:
                ahead[step, lane] = base[lane] + seasonal[lane]


@kernel
def _fit(
    series: Floats,
    start: int,
    season: int,
    mode: int,
    relative: bool,
    effects: Floats,
    work: Floats,
    errors: Floats,
) -> None:
    """Guess the final states, filter back to the start, turn round, and filter forwards."""
    end = len(series)
    mean, moment = 0.0, 0.0
    for t in range(start, end):
        mean += series[t] / (end - start)
        moment += series[t] * (t - (start + end - 1) / 2)
    slope = 12 * moment / max((end - start) ** 3 - (end - start), 1)
    for t in range(end - season, end):
        effect = 0.0 if mode == NONE else effects[t]
        if mode == MULTIPLICATIVE:
            effect += 1
        elif relative:
            effect *= mean
        for lane in range(LANES):
            work[SEASONS + t % season * LANES + lane] = effect
    recent = min(max(season, 3), end - start)
    level = slope * (recent + 1) / 2
    for t in range(end - recent, end):
        level += series[t] / recent
    for lane in range(LANES):
        work[LEVEL + lane], work[SLOPE + lane] = level, -slope
    run(series, end - 1, start - 1, season, mode, work, errors)
    for lane in range(LANES):
        work[LEVEL + lane] += work[PHI + lane] * work[SLOPE + lane]
        work[SLOPE + lane] *= -1
        work[ABSOLUTE + lane], work[RELATIVE + lane], work[PRODUCT + lane] = 1e-12, 1e-12, 1
    run(series, start, end, season, mode, work, errors)


@kernel
def _average(
    values: Floats,
    starts: Integers,
    season: int,
    positive: Flags,
    effects: Floats,
    strength: Floats,
    plain: Floats,
    seasonal: Floats,
    mean: Floats,
    spread: Floats,
    residuals: Floats,
) -> None:
    """Weigh every candidate by its AICc, under additive and multiplicative errors.

    The variance h steps ahead is σ²·(1 + Σ c_j²) with c_j = α + β·(φ + … + φ^j) + γ·[m divides j],
    plus the variance between the candidates' forecasts.
    """
    end, horizon = values.shape[1], mean.shape[1]
    works = np.empty((3, SEASONS + season * LANES), np.float32)
    errors = np.empty((3, end, LANES), np.float32)
    ahead = np.empty((3, horizon, LANES), np.float32)
    weights = np.empty((3, LANES), np.float32)
    gain, growth, reach = np.empty((3, LANES), np.float32)
    for row in range(len(values)):
        series, start = values[row], starts[row]
        length = end - start
        modes = 1 if strength[row] == 0 else 3 if positive[row] else 2
        typical = 0.0
        for t in range(start, end):
            typical += np.log(max(series[t], 1e-4)) / length
        best = np.inf
        for mode in range(modes):
            work, grid = works[mode], seasonal if mode else plain
            for cell in range(len(grid)):
                work[cell] = grid[cell]
            cycle = season if mode else 1
            _fit(series, start, cycle, mode, positive[row], effects[row], work, errors[mode])
            project(end, cycle, mode, work, ahead[mode])
            for lane in range(LANES):
                deviance = np.log(work[ABSOLUTE + lane])
                if positive[row] and 1e-30 < work[PRODUCT + lane] < 1e30:
                    size = typical + np.log(work[PRODUCT + lane]) / length
                    deviance = min(deviance, np.log(work[RELATIVE + lane]) + 2 * size)
                count = 3 + work[COST + lane] / 2 + (cycle - 1) * _SHRUNK
                score = length * deviance + 2 * count * length / max(length - count - 1, 1.0)
                weights[mode, lane] = score if score < 1e30 else 1e30
                best = min(best, weights[mode, lane])
        total = 0.0
        for mode in range(modes):
            for lane in range(LANES):
                behind = weights[mode, lane] - best
                weights[mode, lane] = np.exp(-_TEMPER * behind) if behind < 30 else 0
                total += weights[mode, lane]
        for step in range(horizon):
            mean[row, step], spread[row, step] = 0, 0
        for mode in range(modes):
            for t in range(start, end):
                residuals[row, t] += _weighted(weights[mode], errors[mode, t]) / total
            for step in range(horizon):
                mean[row, step] += _weighted(weights[mode], ahead[mode, step]) / total
        # Recent errors count most, as their size moves with the level and over the years.
        noise, count, memory = 0.0, 1e-9, 1 - 1 / max(1.5 * season, 12)
        for t in range(start, end):
            noise, count = memory * noise + residuals[row, t] ** 2, memory * count + 1
        noise *= (
            length / max(length - (2 if modes == 1 else 2 + _SHRUNK * season), length / 3) / count
        )
        for mode in range(modes):
            work = works[mode]
            for lane in range(LANES):
                gain[lane], growth[lane], reach[lane] = work[ALPHA + lane], 1, work[BETA + lane]
            for step in range(horizon):
                variance = np.float32(0)
                turn = np.float32((step + 1) % season == 0)
                for lane in range(LANES):
                    apart = ahead[mode, step, lane] - np.float32(mean[row, step])
                    own = np.float32(noise) * growth[lane] + apart * apart
                    variance += weights[mode, lane] * own if weights[mode, lane] else np.float32(0)
                    reach[lane] *= work[PHI + lane]
                    gain[lane] += reach[lane]
                    growth[lane] += (gain[lane] + turn * work[GAMMA + lane]) ** 2
                spread[row, step] += variance / total
        for step in range(horizon):
            spread[row, step] = np.sqrt(spread[row, step])


@kernel
def _weighted(weights: Floats, lanes: Floats) -> float:
    """Σ weight × value, where a lane of no weight may have overflowed."""
    total = np.float32(0)
    for lane in range(LANES):
        term = weights[lane] * lanes[lane]
        total += term if weights[lane] > 0 else np.float32(0)
    return float(total)
