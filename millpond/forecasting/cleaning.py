"""Repair history before it is summed or modelled: unknown values and gross one-off errors."""

import numpy as np

from millpond.forecasting.arrays import Flags, Floats, Integers, kernel
from millpond.forecasting.periods import Frequency

# A value this many times nearly all the others is a typing error, even in an erratic series.
_ABSURD = 20.0
# Among neighbours within _STEADY of each other, a value _STRAY times beyond them is a one-off.
_STEADY, _STRAY = 3.0, 8.0


def first_known(values: Floats) -> Integers:
    """Return where each series starts; one with no value at all starts at the end."""
    known = ~np.isnan(values)
    return np.where(known.any(axis=1), known.argmax(axis=1), values.shape[1])


def clean(values: Floats, frequency: Frequency, holidays: Flags) -> tuple[Flags, Flags]:
    """Repair in place. Return which series had unknown values, and which had outliers."""
    starts = first_known(values)
    gappy = np.isnan(values).sum(axis=1) > starts
    spiky = np.zeros(len(values), bool)
    # A day is compared with the same weekday of other weeks.
    stride = frequency.season if frequency.name == "daily" else 1
    _blank_outliers(values, starts, stride, frequency.per_year, holidays, spiky)
    fill(values, starts, frequency.season)
    return gappy, spiky


@kernel
def _blank_outliers(
    values: Floats, starts: Integers, stride: int, year: int, holidays: Flags, spiky: Flags
) -> None:
    for row in range(len(values)):
        series, start = values[row], starts[row]
        for t in range(start, len(series)):
            odd = _absurd(series, start, t) or _stray(series, start, t, stride)
            if odd and not holidays[t] and not _recurs(series, start, t, year):
                series[t], spiky[row] = np.nan, True


@kernel
def _absurd(series: Floats, start: int, t: int) -> bool:
    bar = abs(series[t]) / _ABSURD
    if not bar > 0:
        return False
    for near in (t - 1, t + 1):
        if start <= near < len(series) and abs(series[near]) > bar:
            return False
    rivals, others = 0, 0
    for other in range(start, len(series)):
        rivals += abs(series[other]) > bar
        others += abs(series[other]) > 0
        if rivals > 2 + others // 20:
            return False
    return others >= 4 * rivals


@kernel
def _stray(series: Floats, start: int, t: int, stride: int) -> bool:
    low, high, count = np.inf, 0.0, 0
    for offset in (1, -1, 2, -2, 3, -3, 4, -4, 5, -5):
        near = t + offset * stride
        if start <= near < len(series) and not np.isnan(series[near]):
            low, high, count = min(low, series[near]), max(high, series[near]), count + 1
            if high >= _STEADY * low or low <= _STRAY * series[t] <= _STRAY * _STRAY * high:
                return False
    if count < 5 or np.isnan(series[t]):
        return False
    # A zero is no surprise in a series that often has one. At the start, it is before the launch.
    zeros = 0
    if series[t] == 0:
        for other in range(start + (t - start) % stride, len(series), stride):
            zeros += series[other] == 0
    return zeros <= 1 + (len(series) - start) // (20 * stride)


@kernel
def _recurs(series: Floats, start: int, t: int, year: int) -> bool:
    """Is there a like value at about this time of the year before or after?"""
    slack = 1 if year > 12 else 0
    for away in range(year - slack, year + slack + 1):
        for other in (t - away, t + away):
            if year > 1 and start <= other < len(series):
                sizes = abs(series[other]), abs(series[t])
                if sizes[0] <= 4 * sizes[1] and sizes[1] <= 4 * sizes[0]:
                    return True
    return False


@kernel
def fill(values: Floats, starts: Integers, season: int) -> None:
    """Fill each gap with the mean of the known values beside it, plus the season's usual lead.

    That lead is how far the same period stood above the same neighbours in nearby cycles.
    """
    end = values.shape[1]
    anchors = np.empty(4, np.int64)
    for row in range(len(values)):
        series, start, count, lowest = values[row], starts[row], 0, np.inf
        for t in range(start, end):
            if series[t] < lowest:
                lowest = series[t]
        stop = start
        for t in range(start, end):
            if not np.isnan(series[t]):
                continue
            if t >= stop:
                stop, count = t, 0
                while stop < end and np.isnan(series[stop]):
                    stop += 1
                for near in (t - 1, stop, t - 2, stop + 1, t - 3, stop + 2, t - 4):
                    if count < 4 and start <= near < end and not np.isnan(series[near]):
                        anchors[count] = near
                        count += 1
            level, lead, cycles = 0.0, 0.0, 0
            for index in range(count):
                level += series[anchors[index]] / count
            for cycle in (-3, -2, -1, 1, 2, 3):
                shift, above = cycle * season, 0.0
                for index in range(count):
                    near = anchors[index] + shift
                    if start <= min(near, t + shift) and max(near, t + shift) < end:
                        above += (series[t + shift] - series[near]) / count
                    else:
                        above = np.nan
                if season > 1 and not np.isnan(above):
                    lead, cycles = lead + above, cycles + 1
            series[t] = max(level + lead / max(cycles, 1), lowest) if count else 0.0
