"""Accuracy by level on periods that the forecast did not see, beside seasonal naive."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from millpond.core.errors import InputError
from millpond.forecasting.layout import Kpi
from millpond.forecasting.packing import unpack
from millpond.forecasting.stages.plan import Plan

_SCORES = ("mase", "mase_seasonal_naive", "rmse", "rmse_seasonal_naive", "coverage")
SCHEMA = pa.schema(
    {"kpi": pa.string(), "level": pa.string(), "rank": pa.int32()}
    | dict.fromkeys(_SCORES, pa.float64())
)


def rewind(plan: Plan) -> Plan:
    """Return the plan of a run one horizon ago. A ratio is judged by its two parts."""
    calendar, layout = plan.calendar, plan.layout
    needed = calendar.horizon + calendar.frequency.season + 2
    if calendar.length < needed:
        raise InputError(
            f"A backtest of {calendar.horizon} {calendar.frequency.noun}s needs {needed} of "
            f"history, and there are {calendar.length}. Shorten the horizon, or leave it out."
        )
    kpis = tuple(Kpi(name, place) for place, name in enumerate(layout.measures))
    return replace(
        plan,
        layout=replace(layout, kpis=kpis),
        calendar=calendar.rewound(calendar.horizon),
        pins={},
        backtest=True,
    )


def score(series: pa.Table, plan: Plan) -> pa.Table:
    """Score each series. MASE is scaled by the seasonal naive error within history."""
    season, length = plan.calendar.frequency.season, plan.calendar.length
    history, actual = np.split(unpack(series["actuals"]), [length], axis=1)
    naive = np.nan_to_num(history[:, length - season + np.arange(actual.shape[1]) % season])
    known = ~np.isnan(actual)

    def mean(values: np.ndarray, counted: np.ndarray = known) -> np.ndarray:
        return np.asarray(np.ma.masked_array(values, ~counted).mean(axis=1).filled(np.nan))

    changes = np.abs(history[:, season:] - history[:, :-season])
    scale = mean(changes, ~np.isnan(changes))
    scale[scale == 0] = np.nan
    errors = unpack(series["forecast"]) - actual, naive - actual
    inside = (unpack(series["lower"]) <= actual) & (actual <= unpack(series["upper"]))
    scores = [mean(np.abs(error)) / scale for error in errors]
    scores += [*(np.sqrt(mean(error**2)) for error in errors), mean(100.0 * inside)]
    numbers = [
        pa.array(np.where(np.isnan(scale), np.nan, each), from_pandas=True) for each in scores
    ]
    return pa.table([series["kpi"], series["level"], series["rank"], *numbers], schema=SCHEMA)


def by_level(scores: pa.Table) -> pa.Table:
    """Average over each level's series, then over all, leaving out those that never varied."""
    means = [("mase", "count"), ("rank", "min"), *((name, "mean") for name in _SCORES)]
    everything = scores.set_column(1, "level", pa.repeat("all series", len(scores)))
    parts = [scores] if len(scores["level"].unique()) == 1 else [scores, everything]
    grouped = [
        part.group_by(["kpi", "level"]).aggregate(means).sort_by("rank_min") for part in parts
    ]
    table = pa.concat_tables(grouped).drop_columns("rank_min")
    return table.rename_columns(["kpi", "level", "series", *_SCORES])
