"""Run a model on transformed values. A series that a transform doesn't suit goes through as is."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from millpond.forecasting.arrays import Floats
from millpond.forecasting.batch import Batch, Model

type Transform = Callable[[Model, Batch], Floats]


def log(model: Model, batch: Batch) -> Floats:
    return _with_powers(model, batch, np.zeros(len(batch)))


def sqrt(model: Model, batch: Batch) -> Floats:
    return _with_powers(model, batch, np.full(len(batch), 0.5))


def box_cox(model: Model, batch: Batch) -> Floats:
    return _with_powers(model, batch, box_cox_powers(batch))


def adjusted(model: Model, batch: Batch) -> Floats:
    """Forecast the seasonally adjusted series, and put the pattern back."""
    plain = replace(batch, values=batch.adjusted * batch.alive, season=1)
    return batch.pattern.restore(model(plain))


def box_cox_powers(batch: Batch) -> Floats:
    """Choose the power, from 0 to 1, that makes the spread of each cycle most even (Guerrero)."""
    width = max(batch.season, 4)
    cycles = batch.end // width
    shape = len(batch), cycles, width
    values = batch.values[:, batch.end - cycles * width :].reshape(shape)
    whole = batch.alive[:, batch.end - cycles * width :].reshape(shape)[:, :, 0]
    count = whole.sum(axis=1).clip(1)
    powers = np.linspace(1, 0, 11)
    ratios = (
        whole * values.std(axis=2) / values.mean(axis=2).clip(1e-9) ** (1 - powers[:, None, None])
    )
    unevenness = count * (ratios**2).sum(axis=2) / (ratios.sum(axis=2) ** 2 + 1e-30)
    return np.where(count > 2, powers[unevenness.argmin(axis=0)], 1.0)


def _with_powers(model: Model, batch: Batch, powers: Floats) -> Floats:
    """Forecast y^power, or log y where the power is zero."""
    powers = np.where(batch.positive, powers, 1.0)[:, None]
    values = batch.values.copy()
    bent = batch.alive & batch.positive[:, None]
    np.power(values, powers, out=values, where=bent & (powers > 0))
    np.log(values, out=values, where=bent & (powers == 0))
    forecasts = model(replace(batch, values=values))
    # Growth compounds once the transform is undone, so it is held to e^10 times the mean.
    np.exp(forecasts.clip(max=10), out=forecasts, where=powers == 0)
    roots = (powers > 0) & (powers < 1)
    np.power(forecasts.clip(0), 1 / powers.clip(0.01), out=forecasts, where=roots)
    return forecasts


TRANSFORMS: dict[str, Transform] = {
    "log": log,
    "sqrt": sqrt,
    "boxcox": box_cox,
    "adjusted": adjusted,
}
