"""`read_spark`: the same tables as `read_table`, as a Spark DataFrame."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from millpond.core.errors import InputError
from millpond.core.tables import databases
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
        frame = frame.withColumn(name, F.nullif(F.trim(column(name).cast("string")), F.lit("")))
    for name, kind in frame.dtypes:
        if name in as_dates and kind != "timestamp":
            frame = with_parsed(frame, name, partial(_times, name=name, options=options))
            frame = frame.withColumn(name, F.col("_time")).drop("_time")
    return frame


def _times(written: pa.ChunkedArray, name: str, options: Options) -> pa.Table:
    return pa.table({"_time": options.parse_times(written, lambda _: f"Column '{name}'")})


def with_parsed(
    frame: DataFrame, name: str, parse: Callable[[pa.ChunkedArray], pa.Table]
) -> DataFrame:
    """Parse a column's distinct values here, and join the columns that this gives to the frame."""
    from pyspark.sql import functions as F

    written = frame.select(column(name)).distinct().toArrow()[0]
    lookup = frame.sparkSession.createDataFrame(parse(written).append_column("_written", written))
    return frame.join(lookup, column(name) == F.col("_written"), "left").drop("_written")


def column(name: str) -> Column:
    """Return the column of this name, which may hold dots and backticks."""
    from pyspark.sql import functions as F

    return F.col("`" + name.replace("`", "``") + "`")
