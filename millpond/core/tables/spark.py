"""`read_spark`: the same tables as `read_table`, as a Spark DataFrame."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from millpond.core.errors import InputError
from millpond.core.tables import databases, times
from millpond.core.tables.columns import Options
from millpond.core.tables.reading import format_of, read_table

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession


def read_spark(spark: SparkSession, source: str | Path, **options: Any) -> DataFrame:
    """Read a table with the options of `read_table`.

    Spark reads Parquet and Delta itself, also from a URL such as `s3a://`. CSV, Excel and
    databases pass through this process, so that they are typed by the same rules.
    """
    from pyspark.errors import AnalysisException

    remote = "://" in str(source) and not databases.is_database(source)
    if not remote and format_of(source) in ("text", "database"):
        return spark.createDataFrame(read_table(source, **options))
    location = str(source) if remote else str(Path(source).absolute())
    for form in ("delta", "parquet") if remote else (format_of(source),):
        try:
            frame = spark.read.format(form).load(location)
            names = frame.columns
            break
        except AnalysisException as error:
            said = str(error).partition("\n")[0]
    else:
        raise InputError(f"{source} can't be read as Parquet or Delta: {said}")
    said_of_columns = {k: v for k, v in options.items() if k in Options.__dataclass_fields__}
    return _with_options(frame, names, Options(**said_of_columns))


def _with_options(frame: DataFrame, names: list[str], options: Options) -> DataFrame:
    from pyspark.sql import functions as F

    as_dates = options.dates_among(names)
    for name in options.texts_among(names) - as_dates:
        frame = frame.withColumn(name, F.nullif(F.trim(_column(name).cast("string")), F.lit("")))
    for name, kind in frame.dtypes:
        if name in as_dates and kind != "timestamp":
            frame = _with_times(frame, name, options)
    return frame


def _with_times(frame: DataFrame, name: str, options: Options) -> DataFrame:
    """Parse the column's distinct values here, and join them back."""
    from pyspark.sql import functions as F

    written = frame.select(_column(name)).distinct().toArrow()[0]
    parsed = times.parse_times(
        written,
        timezone=options.timezone,
        day_first=options.day_first,
        locate=lambda _: f"Column '{name}'",
    )
    lookup = frame.sparkSession.createDataFrame(pa.table({"_written": written, "_time": parsed}))
    joined = frame.join(lookup, _column(name) == F.col("_written"), "left")
    return joined.withColumn(name, F.col("_time")).drop("_written", "_time")


def _column(name: str) -> Column:
    from pyspark.sql import functions as F

    return F.col("`" + name.replace("`", "``") + "`")
