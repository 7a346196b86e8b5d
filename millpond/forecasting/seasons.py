"""Seasonal patterns that may drift, and that are only as strong as the data bear out."""

from dataclasses import dataclass

import numpy as np

from millpond.forecasting.arrays import Flags, Floats, Integers, kernel

# How much a cycle counts beside the one next to it: a fixed pattern, and two that drift.
_MEMORIES = np.array([1.0, 0.8, 0.6])
# Below this many standard errors a pattern is ignored; one more, and it counts in full.
_EVIDENCE = 1.0
# A swing is held to this many mean deviations from what the other cycles show.
_WILD = 3.0


@dataclass(frozen=True)
class Pattern:
    """Each period's seasonal effect, through history and horizon.

    It is a share of the level where `relative`, else an amount. `strength`, from 0 to 1, is the
    share of the variation around the trend that other cycles predict.
    """

    effects: Floats
    relative: Flags
    strength: Floats

    def take(self, rows: Flags) -> "Pattern":
        return Pattern(self.effects[rows], self.relative[rows], self.strength[rows])

    def remove(self, values: Floats) -> Floats:
        effects = self.effects[:, : values.shape[1]]
        adjusted: Floats = values - effects
        np.divide(values, 1 + effects, out=adjusted, where=self.relative[:, None])
        return adjusted

    def restore(self, forecasts: Floats) -> Floats:
        effects = self.effects[:, -forecasts.shape[1] :]
        return np.where(self.relative[:, None], forecasts * (1 + effects), forecasts + effects)


def find_pattern(
    values: Floats, starts: Integers, season: int, horizon: int, relative: Flags
) -> Pattern:
    """Estimate each series' pattern. One with under one and a half cycles has none."""
    effects = np.zeros((len(values), values.shape[1] + horizon))
    strength = np.zeros(len(values))
    if season > 1:
        # In a long cycle, neighbouring weeks or days say much about each other.
        reaches = np.array([0] if season < 25 else [0, season // 52, season // 17])
        _patterns(values, starts, season, relative, _MEMORIES, reaches, effects, strength)
    return Pattern(effects, relative, strength)


@kernel
def _patterns(
    values: Floats,
    starts: Integers,
    season: int,
    relative: Flags,
    memories: Floats,
    reaches: Integers,
    effects: Floats,
    strength: Floats,
) -> None:
    """Choose the smoothing whose estimate from the other cycles best predicts each cycle.

    The slope of that prediction is the factor by which the pattern is shrunk towards none.
    """
    end = values.shape[1]
    swings, smooth, trend = np.empty(end), np.empty(end), np.empty(end)
    sums, weights = np.empty(end), np.empty(end)
    for row in range(len(values)):
        start = starts[row]
        length = end - start
        if 2 * length < 3 * season or length < season + 4:
            continue
        _trend(values[row], start, season, trend)
        for t in range(start, end):
            swings[t] = values[row, t] - trend[t]
            if relative[row]:
                swings[t] /= max(trend[t], 0.2 * values[row, t], 1e-9)
        for _ in range(2 if length >= 3 * season else 0):
            _other_cycles(swings, start, season, memories[1], sums, weights)
            _tame(swings, start, sums, weights)
        total, best = 1e-18, 0.0
        for t in range(start, end):
            total += swings[t] ** 2
        for reach in reaches:
            _blur(swings, start, reach, smooth)
            for memory in memories:
                _other_cycles(smooth, start, season, memory, sums, weights)
                cross, square, pairs = 0.0, 1e-18, 0
                for t in range(start, end):
                    guess = sums[t] / max(weights[t], 1e-9)
                    cross += guess * swings[t]
                    square += guess * guess
                    pairs += weights[t] > 0
                slope = min(max(cross / square, 0.0), 1.0)
                explained = (2 * slope * cross - slope * slope * square) / total
                if explained <= best + 1e-9:  # With two cycles all memories tie.
                    continue
                best = explained
                cycles = max(length / season, 2.0)
                # Leftovers that run in streaks are fewer independent witnesses (Bartlett).
                streak, left = 0.0, 0.0
                for t in range(start, end):
                    before, left = left, swings[t] - slope * sums[t] / max(weights[t], 1e-9)
                    streak += before * left / (total * max(1 - explained, 1e-9))
                witnesses = pairs / 2 * max(1 - streak**2, 1e-3) / (1 + streak**2)
                evidence = np.sqrt(explained / max(1 - explained, 1e-9) * witnesses)
                shrink = cycles * slope / (cycles - 1 + slope)
                shrink *= min(max(evidence - _EVIDENCE, 0.0), 1.0)
                strength[row] = explained if shrink > 0 else 0.0
                for t in range(start, end):
                    effects[row, t] = shrink * (sums[t] + smooth[t]) / (weights[t] + 1)
        centre = 0.0
        for t in range(end - season, end):
            centre += effects[row, t] / season
        for t in range(start, end):
            effects[row, t] -= centre
            if relative[row]:
                effects[row, t] = max(effects[row, t], -0.98)
        for t in range(end, effects.shape[1]):
            effects[row, t] = effects[row, t - season]


@kernel
def _tame(swings: Floats, start: int, sums: Floats, weights: Floats) -> None:
    """Pull in swings that are far from those of other cycles, as around a step in the level."""
    limit = 0.0
    for t in range(start, len(swings)):
        limit += _WILD * abs(swings[t] - sums[t] / weights[t]) / (len(swings) - start)
    for t in range(start, len(swings)):
        usual = sums[t] / weights[t]
        swings[t] = min(max(swings[t], usual - limit), usual + limit)


@kernel
def _trend(series: Floats, start: int, season: int, trend: Floats) -> None:
    """The centred moving average of one cycle, carried to both ends along its own slope."""
    end, half = len(series), season // 2
    first, last = start + half, end - half - 1
    window = 0.0
    for t in range(start, first + half):
        window += series[t]
    for t in range(first, last + 1):
        window += series[t + half]
        edges = 0.0 if season % 2 else (series[t - half] + series[t + half]) / 2
        trend[t] = (window - edges) / season
        window -= series[t - half]
    span = min(season, last - first)
    for step in range(1, half + 1):
        trend[first - step] = trend[first] - step * (trend[first + span] - trend[first]) / span
        trend[last + step] = trend[last] + step * (trend[last] - trend[last - span]) / span


@kernel
def _blur(series: Floats, start: int, reach: int, smooth: Floats) -> None:
    """A triangular moving average over `reach` periods to either side."""
    for t in range(start, len(series)):
        total, weight = 0.0, 0.0
        for near in range(max(start, t - reach), min(len(series), t + reach + 1)):
            total += (reach + 1 - abs(near - t)) * series[near]
            weight += reach + 1 - abs(near - t)
        smooth[t] = total / weight


@kernel
def _other_cycles(
    series: Floats, start: int, season: int, memory: float, sums: Floats, weights: Floats
) -> None:
    """sums[t] = Σ memory^|k| series[t + k·season] over k ≠ 0; `weights` is the same sum of ones."""
    end = len(series)
    for first in range(start, start + season):
        total, weight, last = 0.0, 0.0, first
        for t in range(first, end, season):
            sums[t], weights[t], last = total, weight, t
            total, weight = memory * (total + series[t]), memory * (weight + 1)
        total, weight = 0.0, 0.0
        for t in range(last, start - 1, -season):
            sums[t] += total
            weights[t] += weight
            total, weight = memory * (total + series[t]), memory * (weight + 1)
