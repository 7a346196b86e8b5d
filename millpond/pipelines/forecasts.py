"""Keeping each forecast as a version in the lake, and scoring the earlier ones."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from millpond.core.tables import is_spark
from millpond.pipelines import conditions
from millpond.pipelines.lake import Lake
from millpond.pipelines.tables.forecasts import FORECAST_ACCURACY, FORECAST_HISTORY, FORECASTS

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from millpond.forecasting import Forecast


def publish(lake: Lake, result: Forecast, name: str) -> int:
    """Add the result to gold.forecasts as the next version of `name`, and return that number.

    A result that the newest version already holds, as after a retry, adds none. The actuals
    that the run saw then score every earlier version, in gold.forecast_accuracy.
    """
    from pyspark.sql import functions as F

    calendar, mine = result.plan.calendar, f"name = {conditions.text(name)}"
    with lake.writing(FORECASTS):
        earlier = lake.read(FORECASTS).where(mine)  # Starts Spark, which `F` needs.
        periods = F.array(*map(F.lit, calendar.dates[calendar.length :].tolist()))
        rows = _identified(lake, result, result.table, name).withColumns(
            {
                "run_time": F.lit(datetime.now(UTC)),
                "frequency": F.lit(calendar.frequency.name),
                "step": F.array_position(periods, F.col("period")),
                "coverage": F.lit(float(result.plan.coverage)),
            }
        )
        version = earlier.agg(F.max("version")).collect()[0][0] or 0
        if not version or _digest(rows) != _digest(earlier.where(F.col("version") == version)):
            version += 1
            lake.append(FORECASTS, rows.withColumn("version", F.lit(version)))
        lake.replace(FORECAST_HISTORY, _identified(lake, result, result.actuals, name), mine)
        if version > 1:
            alike = earlier.where(F.col("frequency") == calendar.frequency.name)
            scored = alike.join(lake.read(FORECAST_HISTORY), list(FORECAST_HISTORY.key), "inner")
            scores = {
                "error": F.col("forecast") - F.col("actual"),
                "inside": F.col("actual").between(F.col("lower"), F.col("upper")),
            }
            lake.merge(FORECAST_ACCURACY, scored.withColumns(scores), within=mine)
    return version


def _digest(rows: DataFrame) -> int:
    """Hash the rows in any order, and in single precision, as a rerun may round differently."""
    from pyspark.sql import functions as F

    numbers = (F.col(name).cast("float") for name in ("forecast", "lower", "upper", "coverage"))
    return int(rows.agg(F.bit_xor(F.xxhash64("series", "period", *numbers))).collect()[0][0])


def _identified(lake: Lake, result: Forecast, rows: Any, name: str) -> DataFrame:
    """Replace the key columns, which differ between forecasts, by `keys` and `series`."""
    from pyspark.sql import functions as F

    frame: DataFrame = rows if is_spark(rows) else lake.spark.createDataFrame(rows)
    labels = result.plan.layout.result_keys
    frame = frame.toDF(*labels, *frame.columns[len(labels) :])
    pairs = [part for slot, label in labels.items() for part in (F.lit(label), F.col(slot))]
    keys = F.map_filter(F.create_map(*pairs), lambda _, value: value.isNotNull())
    # A comma within a key is doubled, so that two series never get the same text.
    texts = [
        F.concat(F.lit(f"{label}="), F.replace(F.col(slot), F.lit(","), F.lit(",,")))
        for slot, label in labels.items()
    ]
    series = F.coalesce(F.nullif(F.concat_ws(", ", *texts), F.lit("")), F.lit("total"))
    return frame.withColumns({"name": F.lit(name), "keys": keys, "series": series})
