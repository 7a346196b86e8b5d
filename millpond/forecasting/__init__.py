"""Forecasts that add up across a company's hierarchies.

result = forecasting.forecast(
    table, time="date", value="revenue", hierarchy="division/product * region", horizon=18
)
result.table, result.write("forecast.xlsx"), result.write_report("report.html")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from millpond.forecasting.result import Forecast
    from millpond.forecasting.run import forecast

__all__ = ["Forecast", "forecast"]


def __getattr__(name: str) -> Any:
    """Load numba only when a forecast is wanted, not for a chart."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("millpond.forecasting.run"), name)
