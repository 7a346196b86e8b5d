"""Writing a refine's changes to the part tables."""

from collections.abc import Iterator, Sequence

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from millpond.core.spark import literal_path
from millpond.pipelines.conditions import HOUR_US, Span, during, instant
from millpond.pipelines.lake import Lake
from millpond.pipelines.parts.events import ADD, EVENTS, HOMES, REMOVE, stored_as
from millpond.pipelines.parts.partitions import Stretch, by_time
from millpond.pipelines.tables.parts import PENDING, RESTARTS
from millpond.pipelines.tables.schema import Table, spark_schema

_ROWS_A_FILE = 400_000  # Few enough that a late message rewrites little, and a trace reads little.
_SAID = ("kind", "origin", "asset", "aid", "uid", "time", "name", "number", "text", "parent_aid")


def apply(
    lake: Lake, folders: Sequence[str], *, again: bool
) -> Iterator[tuple[Table, list[Span], int]]:
    """Add and remove the events in these folders; with `again`, some may be there already.

    Yield each table that changes, with where it does and by how many rows it grows.
    """
    paths = (literal_path(lake.storage.url(name)) for name in folders)
    events = lake.spark.read.schema(spark_schema(EVENTS)).parquet(*paths)
    events = events.where(F.col("role").isin(ADD, REMOVE))
    # A restart is known by the time at which it happened.
    time = F.unix_micros(F.expr("IF(kind = 'restart', end_time, coalesce(begin_time, time))"))
    extent = F.min(time).alias("start"), F.max(time).alias("end"), F.count("*").alias("rows")
    hours = events.groupBy("home", "role", "asset", F.floor(time / HOUR_US)).agg(*extent).collect()
    for table in HOMES:
        if found := [hour for hour in hours if hour.home == table.name]:
            _write(lake, table, events.where(F.col("home") == table.name), found, again)
            growth = sum(hour.rows if hour.role == ADD else -hour.rows for hour in found)
            yield table, [Span(hour.asset, hour.start, hour.end) for hour in found], growth


def _write(lake: Lake, table: Table, events: DataFrame, hours: list[Row], again: bool) -> None:
    """Merge as far as rows are removed, and append the rest.

    A merge mixes what it adds into the files that it rewrites. If it took the newest rows too,
    the next refine would have to rewrite the same files, and they would grow without end.
    """
    new, gone = (_as_rows(events.where(F.col("role") == role), table) for role in (ADD, REMOVE))
    added = [Stretch(hour.start, hour.end, hour.rows) for hour in hours if hour.role == ADD]
    column = "time" if table in (PENDING, RESTARTS) else "begin_time"
    if merged := [hour.end for hour in hours if again or hour.role == REMOVE]:
        if table == PENDING:
            lake.merge(table, new, gone)
            return
        last = max(merged)
        spans = ((hour.start, min(hour.end, last)) for hour in hours if hour.start <= last)
        lake.merge(table, new.where(f"{column} <= {instant(last)}"), gone, during(column, spans))
        new = new.where(f"{column} > {instant(last)}")
        added = [stretch for stretch in added if stretch.end_us > last]
    if added:
        files = by_time(new, column, added, _ROWS_A_FILE)
        lake.append(table, files.sortWithinPartitions(*table.cluster or table.key))


def _as_rows(events: DataFrame, table: Table) -> DataFrame:
    columns = {column: F.col(field) for field, column in stored_as(table).items()}
    if "row_id" in table.names:
        # A hash skips nulls, so its name before each value keeps it to its place.
        placed = (part for name in _SAID for part in (F.lit(name), F.col(name)))
        columns["row_id"] = F.xxhash64(*placed)
    return events.select(*(value.alias(name) for name, value in columns.items()))
