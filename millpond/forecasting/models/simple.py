"""The benchmarks that every forecast should beat, and the models that need no kernel."""

import numpy as np

from millpond.forecasting.arrays import Floats
from millpond.forecasting.batch import Batch
from millpond.forecasting.models.ets import smooth


def naive(batch: Batch) -> Floats:
    return batch.values[:, -1:].repeat(batch.horizon, axis=1)


def seasonal_naive(batch: Batch) -> Floats:
    """Repeat the last cycle; a series with less than a cycle repeats its last value."""
    columns = batch.end - batch.season + np.arange(batch.horizon) % batch.season
    repeated = batch.values[:, columns.clip(0)]
    return np.where(batch.lengths[:, None] >= batch.season, repeated, naive(batch))


def mean(batch: Batch) -> Floats:
    return np.outer(batch.values.sum(axis=1) / batch.lengths, np.ones(batch.horizon))


def drift(batch: Batch) -> Floats:
    """Carry on the line from the first value to the last."""
    first, last = batch.values[np.arange(len(batch)), batch.starts], batch.values[:, -1]
    slope = (last - first) / np.maximum(batch.lengths - 1, 1)
    return np.asarray(last[:, None] + np.outer(slope, np.arange(1, batch.horizon + 1)))


def regression(batch: Batch) -> Floats:
    """Least squares on a line, the seasons and working days, over the last six years or so."""
    time = np.arange(batch.end + batch.horizon)
    # Waves span the same space as one dummy a season; a long cycle keeps the slowest twelve.
    angles = np.outer(time, np.arange(1, min(batch.season // 2, 12) + 1)) * 2 * np.pi / batch.season
    columns = [np.ones(len(time)), time / batch.end, np.sin(angles), np.cos(angles)]
    design = np.column_stack(columns if batch.workdays is None else [*columns, batch.workdays])
    starts = np.maximum(batch.starts, batch.end - max(6 * batch.season, 12))
    forecasts = batch.blank()
    for start in np.unique(starts):
        terms = design if batch.end - start > design.shape[1] + 2 else design[:, :2]
        onward = terms[batch.end :] @ np.linalg.pinv(terms[start : batch.end], rcond=1e-9)
        forecasts[starts == start] = batch.values[starts == start, start:] @ onward.T
    return forecasts


def stl(batch: Batch) -> Floats:
    """Take the season out by STL, smooth what is left, and put the last cycle back."""
    from statsmodels.tsa.seasonal import STL

    season, seasonal = batch.season, np.zeros((len(batch), batch.end + batch.horizon))
    jump = max(season // 4, 1)
    for row in np.flatnonzero((batch.lengths > 2 * season) & (season > 1)):
        history = batch.values[row, batch.starts[row] :]
        parts = STL(history, season, 11, seasonal_deg=0, trend_jump=jump, low_pass_jump=jump)
        cycles = parts.fit(inner_iter=2).seasonal
        seasonal[row, batch.starts[row] :] = [*cycles, *np.resize(cycles[-season:], batch.horizon)]
    rest = Batch(batch.values - seasonal[:, : batch.end], batch.starts, 1, batch.horizon)
    return smooth(rest).mean + seasonal[:, batch.end :]
