"""`forecast`: check what was asked, then take a table through the stages."""

from __future__ import annotations

import inspect
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.errors import InputError, suggest
from millpond.core.tables import is_spark, to_arrow
from millpond.forecasting import backtest as backtesting
from millpond.forecasting import closing, dating, ledger, periods
from millpond.forecasting.engines import Progress
from millpond.forecasting.engines.local import LocalEngine
from millpond.forecasting.layout import Hierarchies, Names, Reading, find_layout, split_names
from millpond.forecasting.models import POOLED, find_model
from millpond.forecasting.pins import read_pins
from millpond.forecasting.reconcile import METHODS
from millpond.forecasting.result import Forecast
from millpond.forecasting.selection import PRESETS, Recipe, UserModel
from millpond.forecasting.split_dates import with_time
from millpond.forecasting.stages.checks import check_leaves
from millpond.forecasting.stages.plan import COUNTS, Plan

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
    until: object = None,
    overrides: Any = None,
    backtest: bool = False,
    timezone: str | None = None,
    day_first: bool | None = None,
    decimal: str | None = None,
    progress: Progress = lambda _: None,
) -> Forecast:
    """Forecast every series of a pandas, Arrow or Spark table, so that the totals add up.

    Args:
        horizon: How many periods to forecast.
        time, value: The columns of a long table; leave them out for a column a period. `time`
            may name a year's and a month's column, as "year,month". `value`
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
        until: The last period that is closed, such as "2026-12". Later rows are left out.
        overrides: A table of pinned values, with keys, `period` and `forecast`.
        backtest: Also forecast the last `horizon` periods unseen, and score that by level.
        timezone: Where the days of timestamps begin; by default, the column's own zone.
        day_first: Whether 01/02/2027 in a text column is in February.
        decimal: The decimal mark of numbers in a text column, where they leave it open.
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
    table = with_time(table, time)
    names = table.columns if is_spark(table) else table.column_names
    reading = Reading(timezone, day_first, decimal, fiscal_year_start)
    layout = find_layout(names, time, value, hierarchy, keys, by, reading)
    engine: LocalEngine | SparkEngine
    if is_spark(table):
        from millpond.forecasting.engines import spark

        engine = spark.SparkEngine(table, layout)
    else:
        engine = LocalEngine(table, layout)
    del table
    calendar = _calendar(engine.activity(), reading, horizon, wanted, country, until)
    plan = Plan(layout, calendar, recipe, reconcile, level)
    if overrides is not None:
        if reconcile == "none" and layout.totals:
            raise InputError("Overrides need totals that add up, so not --reconcile none.")
        plan = replace(plan, pins=read_pins(to_arrow(overrides), layout, calendar))
    leaves = engine.post(plan)
    check_leaves(leaves, plan)
    counts = {name: pc.sum(leaves[name]).as_py() for name in COUNTS}
    del leaves

    accuracy = None
    if backtest:
        earlier = backtesting.rewind(plan)
        settled = engine.run(earlier, lambda words: progress(f"Backtest. {words}"))
        score = partial(backtesting.score, plan=earlier)
        accuracy = backtesting.by_level(to_arrow(engine.expand(settled, score, backtesting.SCHEMA)))
        del settled
    return Forecast(plan, engine, engine.run(plan, progress), counts, accuracy)


def _calendar(
    activity: dating.Activity,
    reading: Reading,
    horizon: int,
    frequency: periods.Frequency | None,
    country: str | None,
    until: object,
) -> periods.Calendar:
    late_hours = np.isin(activity.closing, np.arange(21, 24) * 3600).all()
    if not reading.timezone and late_hours and len(set(activity.closing)) > 1:
        raise InputError("The times look like midnights of another zone. Name it with --timezone.")
    first_month = reading.fiscal_year_start
    calendar = dating.make_calendar(activity, horizon, frequency, first_month, country)
    if until is None:
        return closing.close_books(calendar, activity, np.datetime64("today"))
    last = ledger.read_periods(pa.chunked_array([[str(until)]]), "--until", reading, calendar)
    return closing.close_at(calendar, last[0])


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
