"""`forecast`: check what was asked, then take a table through the stages."""

from __future__ import annotations

import inspect
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from millpond.core.errors import InputError, suggest
from millpond.core.tables import is_spark, to_arrow
from millpond.forecasting import backtest as backtesting
from millpond.forecasting import dating, periods
from millpond.forecasting.engines import Progress
from millpond.forecasting.engines.local import LocalEngine
from millpond.forecasting.layout import Hierarchies, Names, find_layout, split_names
from millpond.forecasting.models import POOLED, find_model
from millpond.forecasting.pins import read_pins
from millpond.forecasting.reconcile import METHODS
from millpond.forecasting.result import Forecast
from millpond.forecasting.selection import PRESETS, Recipe, UserModel
from millpond.forecasting.stages.plan import Plan

if TYPE_CHECKING:
    from millpond.forecasting.engines.spark import SparkEngine


def forecast(
    table: Any,
    *,
    horizon: int,
    time: str | None = None,
    value: Names | None = None,
    hierarchy: Hierarchies | None = None,
    keys: Names | None = None,
    by: Names | None = None,
    reconcile: str = "mint-robust",
    preset: str = "default",
    model: Names | UserModel | None = None,
    level: float = 80,
    frequency: str | None = None,
    fiscal_year_start: int = 1,
    country: str | None = None,
    overrides: Any = None,
    backtest: bool = False,
    timezone: str | None = None,
    day_first: bool | None = None,
    progress: Progress = lambda _: None,
) -> Forecast:
    """Forecast every series of a pandas, Arrow or Spark table, so that the totals add up.

    Args:
        horizon: How many periods to forecast.
        time, value: The columns of a long table; leave them out for a column a period. `value`
            may list several KPIs, and write a ratio as "profit/revenue".
        hierarchy: Such as "division/product * region", where / nests and * crosses. With `by`,
            it may map each company to its own structure.
        keys: Instead of a hierarchy, the columns that tell independent series apart.
        by: Columns that split the table into hierarchies with no common total.
        reconcile: mint-robust, mint, wls, ols, bottom-up, top-down or none.
        preset: fast, default or thorough.
        model: Instead of a preset, names of models to combine, or a function
            `(history, horizon, season) -> forecasts` that is called once for each series.
        level: The intervals' coverage, in percent.
        frequency: Sum rows to daily, weekly, monthly, quarterly or yearly periods.
        fiscal_year_start: The month, from 1 to 12.
        country: Whose working days to allow for, such as "DE" or "DE-BY".
        overrides: A table of pinned values, with keys, `period` and `forecast`.
        backtest: Also forecast the last `horizon` periods unseen, and score that by level.
        timezone: Where the days of timestamps begin; by default, the column's own zone.
        day_first: Whether 01/02/2027 in a text column is in February.
    """
    _check("horizon", horizon, 1, dating.MAX_HORIZON)
    _check("fiscal year's first month", fiscal_year_start, 1, 12)
    if not 1 <= level < 100:
        raise InputError(f"The level is a percentage from 1 to under 100, such as 80; not {level}.")
    if reconcile not in METHODS:
        raise InputError(f"There is no reconciliation '{reconcile}'. {suggest(reconcile, METHODS)}")
    recipe = _recipe(preset, model)
    wanted = periods.find_frequency(frequency) if frequency else None

    progress("Reading the series")
    table = table if is_spark(table) else to_arrow(table)
    names = table.columns if is_spark(table) else table.column_names
    layout = find_layout(names, time, value, hierarchy, keys, by, day_first)
    engine: LocalEngine | SparkEngine
    if is_spark(table):
        from millpond.forecasting.engines import spark

        engine = spark.SparkEngine(table, layout, timezone, day_first)
    else:
        engine = LocalEngine(table, layout, timezone, day_first)
    del table
    days, closing = engine.days()
    if not timezone and np.isin(closing, np.arange(21, 24) * 3600).all() and len(set(closing)) > 1:
        raise InputError("The times look like midnights of another zone. Name it with --timezone.")
    calendar = dating.make_calendar(days, closing, horizon, wanted, fiscal_year_start, country)
    plan = Plan(layout, calendar, recipe, reconcile, level)
    if overrides is not None:
        if reconcile == "none" and layout.totals:
            raise InputError("Overrides need totals that add up, so not --reconcile none.")
        plan = replace(plan, pins=read_pins(to_arrow(overrides), layout, calendar))
    engine.post(plan)

    accuracy = None
    if backtest:
        earlier = backtesting.rewind(plan)
        settled = engine.run(earlier, lambda words: progress(f"Backtest. {words}"))
        score = partial(backtesting.score, plan=earlier)
        accuracy = backtesting.by_level(to_arrow(engine.expand(settled, score, backtesting.SCHEMA)))
        del settled
    settled = engine.run(plan, progress)
    if plan.pins is not None and engine.total(settled, "pins") < len(plan.pins):
        raise InputError(
            f"An override has a {' or '.join(layout.by)} that is empty or not in the data."
        )
    return Forecast(plan, engine, settled, accuracy)


def _check(what: str, number: int, least: int, most: int) -> None:
    if not isinstance(number, int | np.integer) or not least <= number <= most:
        raise InputError(f"The {what} is a whole number from {least} to {most:,}, not {number}.")


def _recipe(preset: str, model: Names | UserModel | None) -> Recipe:
    if preset not in PRESETS:
        raise InputError(f"There is no preset '{preset}'. {suggest(preset, PRESETS)}")
    if callable(model):
        try:
            inspect.signature(model).bind("history", "horizon", "season")
        except TypeError:
            raise InputError("A model is a function of (history, horizon, season).") from None
        return Recipe(preset, function=model)
    names = tuple(dict.fromkeys(name.lower() for name in split_names(model)))
    for name in set(names) - set(POOLED):
        find_model(name)
    return Recipe(preset, names)
