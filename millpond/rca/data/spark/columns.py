"""Bringing a Spark DataFrame of visits or measurements to its standard columns."""

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from millpond.core.errors import InputError
from millpond.core.tables import parse_times
from millpond.rca.data.shapes import MAPS, TEXTS, TIMES
from millpond.rca.data.source import Reading

_MAP_TYPES = {"numbers": "map<string,double>", "labels": "map<string,string>"}


def standardized(frame: DataFrame, found: dict[str, str], reading: Reading) -> DataFrame:
    """Return visits or measurements under their standard names, with times in microseconds."""
    kinds = dict(frame.dtypes)
    columns = {name: F.lit(None).cast(_MAP_TYPES[name]) for name in MAPS if "name" not in found}
    for name, given in found.items():
        column = quoted(given)
        if name in TIMES and kinds[given] != "timestamp":
            frame = _with_parsed(frame, given, f"_{name}", reading.timezone)
            column = F.col(f"_{name}")
        elif name in TIMES:
            column = F.unix_micros(column)
        elif name in TEXTS:
            # A filter on the station must reach the files, so that one is left as it is.
            column = column.cast("string")
            column = column if name == "station" else F.nullif(F.trim(column), F.lit(""))
        elif name in MAPS and not kinds[given].startswith(("map", "void")):
            raise InputError(f"'{given}' must be of type {_MAP_TYPES[name]}, not {kinds[given]}.")
        elif name != "value":
            column = column.cast(_MAP_TYPES.get(name, "array<string>"))
        columns[name] = column
    return frame.select(*(column.alias(name) for name, column in columns.items()))


def _with_parsed(frame: DataFrame, name: str, result: str, timezone: str) -> DataFrame:
    """Add a column of microseconds for times that aren't timestamps with a zone."""
    if dict(frame.dtypes)[name] == "timestamp_ntz":
        utc = F.convert_timezone(F.lit(timezone), F.lit("UTC"), quoted(name))
        epoch = F.expr("TIMESTAMP_NTZ '1970-01-01 00:00:00'")
        return frame.withColumn(result, F.timestamp_diff("MICROSECOND", epoch, utc))
    written = frame.select(quoted(name)).distinct().toArrow()[0]
    times = parse_times(written, timezone=timezone, locate=lambda _: f"Column '{name}'")
    lookup = frame.sparkSession.createDataFrame(
        pa.table({"_written": written, result: times.cast(pa.int64())})
    )
    return frame.join(lookup, quoted(name) == F.col("_written"), "left").drop("_written")


def quoted(name: str) -> Column:
    """Return the column of exactly this name, dots and all."""
    return F.col("`" + name.replace("`", "``") + "`")
