"""A forecasting model of your own: a plain function of one series.

millpond forecast sales.csv --time date --value revenue --keys product --horizon 12 \
    --model examples/forecast_model.py:holt_winters
"""

import numpy as np
from statsmodels.tsa.holtwinters import ExponentialSmoothing


def holt_winters(history: np.ndarray, horizon: int, season: int) -> np.ndarray:
    """Raises on less than two cycles; such a series then gets the built-in forecast."""
    model = ExponentialSmoothing(history, seasonal="add", seasonal_periods=season)
    return model.fit().forecast(horizon)
