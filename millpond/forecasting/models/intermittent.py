"""Models of demand that is zero in many periods. Each forecasts the mean rate."""

import numpy as np

from millpond.forecasting.arrays import Floats, Integers, kernel
from millpond.forecasting.batch import Batch

# The customary smoothing constant. Sparse series are too short of events to fit one.
ALPHA = 0.1
CROSTON, TSB, ADIDA = range(3)


def croston(batch: Batch) -> Floats:
    """Smoothed size over smoothed interval (Croston, 1972)."""
    return _forecast(batch, CROSTON)


def sba(batch: Batch) -> Floats:
    """Croston's method without its upward bias (Syntetos and Boylan, 2005)."""
    return (1 - ALPHA / 2) * croston(batch)


def tsb(batch: Batch) -> Floats:
    """Smoothed size times smoothed chance of demand (Teunter, Syntetos and Babai, 2011)."""
    return _forecast(batch, TSB)


def adida(batch: Batch) -> Floats:
    """Smooth sums over the mean interval, and spread them again (Nikolopoulos and others, 2011)."""
    return _forecast(batch, ADIDA)


def _forecast(batch: Batch, method: int) -> Floats:
    rates = np.zeros((len(batch), 3))
    _rates(batch.values, batch.starts, rates)
    return rates[:, method, None].repeat(batch.horizon, axis=1)


@kernel
def _rates(values: Floats, starts: Integers, rates: Floats) -> None:
    """Each smoother is x' = x + α·(new − x), starting from the series' own mean of `new`."""
    end = values.shape[1]
    for row in range(len(values)):
        series, start = values[row], starts[row]
        total, demands = 0.0, 0
        for t in range(start, end):
            total += series[t]
            demands += series[t] != 0
        if demands == 0:
            continue
        size, chance, waited = total / demands, demands / (end - start), 0
        interval = 1 / chance
        bucket, rate = round(interval), size * chance
        for t in range(start, end):
            waited += 1
            chance += ALPHA * ((series[t] != 0) - chance)
            if series[t] != 0:
                size += ALPHA * (series[t] - size)
                interval += ALPHA * (waited - interval)
                waited = 0
        # A bucket stands for several periods, so it counts for more.
        for first in range(start + (end - start) % bucket, end, bucket):
            demand = 0.0
            for t in range(first, first + bucket):
                demand += series[t]
            rate += min(ALPHA * bucket, 3 * ALPHA) * (demand / bucket - rate)
        rates[row, CROSTON] = size / interval
        rates[row, TSB] = size * chance
        rates[row, ADIDA] = rate
