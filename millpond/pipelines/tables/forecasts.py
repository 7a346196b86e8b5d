"""Forecasts as they were made, and how they compare with what then happened."""

import pyarrow as pa

from millpond.pipelines.tables.schema import BOOLEAN, DATE, DOUBLE, INT, STRING, TIME, Column, Table

_FORECAST = (
    Column("name", STRING, "The forecast's name; runs of one name are versions of each other"),
    Column("version", INT, "From 1, rising with each run of this name"),
    Column("run_time", TIME, "When this version was made"),
    Column("series", STRING, "The series' keys as one text, such as region=North; or total"),
    Column("keys", pa.map_(STRING, STRING), "The series' keys; an absent key means all"),
    Column("level", STRING, "The keys that the series is broken down by, or total"),
    Column("frequency", STRING, "daily, weekly, monthly, quarterly or yearly"),
    Column("period", DATE, "The period, dated as in the input"),
    Column("step", INT, "How many periods ahead this was, from 1"),
    Column("forecast", DOUBLE, "In the unit of the input"),
    Column("lower", DOUBLE, "The interval's lower end"),
    Column("upper", DOUBLE, "The interval's upper end"),
    Column("coverage", DOUBLE, "The share of actuals that the interval should hold, in percent"),
)
_KEY = ("name", "version", "series", "period")

FORECASTS = Table(
    "gold.forecasts",
    "A series' forecast for one period, in each version",
    (
        *_FORECAST,
        Column("model", STRING, "The models that were combined"),
        Column("status", STRING, "ok, or why the series needs a look"),
    ),
    key=_KEY,
    cluster=("name", "version"),
    derived=False,
)

FORECAST_ACCURACY = Table(
    "gold.forecast_accuracy",
    "A past forecast beside the actual, as of the newest run of its name",
    (
        *_FORECAST,
        Column("actual", DOUBLE, "What the period came to"),
        Column("error", DOUBLE, "Forecast less actual"),
        Column("inside", BOOLEAN, "Whether the interval held the actual"),
    ),
    key=_KEY,
    cluster=("name", "version"),
    derived=False,
)

FORECAST_HISTORY = Table(
    "gold.forecast_history",
    "The recent actuals that the newest version of each forecast started from",
    (
        *(column for column in _FORECAST if column.name in ("name", "series", "period")),
        Column("actual", DOUBLE, "What the period came to"),
    ),
    key=("name", "series", "period"),
    cluster=("name",),
    derived=False,
)
