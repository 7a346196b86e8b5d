"""Every built-in model by name. A name may follow a transform, as in `log-theta`."""

from functools import partial

from millpond.core.errors import InputError, suggest
from millpond.forecasting.batch import Model
from millpond.forecasting.models import arima, ets, intermittent, pooled, simple, theta
from millpond.forecasting.models.transforms import TRANSFORMS

MODELS: dict[str, Model] = {
    "naive": simple.naive,
    "seasonal_naive": simple.seasonal_naive,
    "drift": simple.drift,
    "mean": simple.mean,
    "ets": lambda batch: ets.smooth(batch).mean,
    "theta": theta.theta,
    "optimised_theta": theta.optimised_theta,
    "ces": theta.ces,
    "arima": arima.arima,
    "airline": arima.airline,
    "stl": simple.stl,
    "regression": simple.regression,
    "croston": intermittent.croston,
    "sba": intermittent.sba,
    "tsb": intermittent.tsb,
    "adida": intermittent.adida,
}
POOLED: dict[str, pooled.Learner] = {
    "pooled_linear": pooled.linear,
    "boosting": pooled.boosted,
    "neural": pooled.neural,
}


def find_model(name: str) -> Model:
    """Return a model that needs no training across series."""
    transform, _, inner = name.partition("-")
    if inner and transform in TRANSFORMS:
        return partial(TRANSFORMS[transform], find_model(inner))
    if name in POOLED:
        raise InputError(f"The pooled model '{name}' takes no transform.")
    if name not in MODELS:
        raise InputError(f"There is no model '{name}'. {suggest(name, [*MODELS, *POOLED])}")
    return MODELS[name]
