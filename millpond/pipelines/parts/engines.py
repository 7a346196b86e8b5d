"""The two ways to run a resolution: on Spark, and in this process while it is small.

A Spark query costs most of a second however few its rows, and a resolution takes eight.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import duckdb
import pyarrow as pa

from millpond.core.spark import literal_path
from millpond.pipelines import conditions, reader
from millpond.pipelines.load import Load
from millpond.pipelines.parts.events import EVENTS
from millpond.pipelines.parts.journal import FOLDER
from millpond.pipelines.parts.partitions import whole
from millpond.pipelines.tables.schema import Table, spark_schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

type Pass = Callable[[pa.Table], pa.Table]

_EVENTS_A_PARTITION = 300_000  # A few hundred MB in a worker.
_MOST_ROWS_IN_PROCESS = 1_500_000  # Read from the lake, which takes about 500 MB.


class Engine(Protocol):
    """What runs the resolver's SQL. A result that is kept is given back as the name of a view."""

    def quote(self, text: str) -> str:
        """Return text as a string of this engine's SQL."""

    def stored(self, table: Table, condition: str) -> str | None:
        """Return what to select a table's matching rows from, or None if there is no table."""

    def collect(self, query: str) -> pa.Table: ...

    def keep(self, query: str) -> str: ...

    def keep_by(self, key: str, query: str, function: Pass) -> str:
        """Apply a function to partitions that each hold all the events of some keys."""


class TooLargeError(Exception):
    """More of the lake is affected than this process should hold."""


class InProcess:
    """DuckDB over Arrow tables. `scan` gives a stored table's matching rows, if it exists."""

    quote = staticmethod(reader.literal)

    def __init__(self, scan: Callable[[Table, str], Iterable[pa.RecordBatch] | None]) -> None:
        self._scan, self._rows_read = scan, 0
        self._database = duckdb.connect(config={"threads": 1, "temp_directory": ""})
        self._database.execute("SET TimeZone = 'UTC'")

    def name(self, rows: pa.Table) -> str:
        view = _new_name()
        self._database.register(view, rows)
        return view

    def stored(self, table: Table, condition: str) -> str | None:
        if (batches := self._scan(table, condition)) is None:
            return None
        kept = []
        for batch in batches:
            self._rows_read += len(batch)
            if self._rows_read > _MOST_ROWS_IN_PROCESS:
                raise TooLargeError
            kept.append(batch.cast(table.arrow_schema))
        return self.name(pa.Table.from_batches(kept, table.arrow_schema))

    def collect(self, query: str) -> pa.Table:
        return self._database.sql(query).to_arrow_table()

    def keep(self, query: str) -> str:
        return self.name(self.collect(query))

    def keep_by(self, key: str, query: str, function: Pass) -> str:
        return self.name(function(self.collect(query).cast(EVENTS).combine_chunks()))

    def close(self) -> None:
        self._database.close()


class OnSpark:
    """Spark SQL over staged files. A pass's view is named as its folder beside the journal."""

    quote = staticmethod(conditions.text)

    def __init__(self, load: Load) -> None:
        self._load, self._lake, self._spark = load, load.lake, load.lake.spark
        self._events = 0
        self._tables: dict[Table, str | None] = {}
        self._views: list[str] = []

    def stage(self, rows: DataFrame, **measures: str) -> tuple[DataFrame, dict[str, Any]]:
        """Compute rows once. Return them, with these aggregates of them."""
        from pyspark.sql import Observation
        from pyspark.sql import functions as F

        seen, wanted = Observation(), {"size": "count(*)"} | measures
        columns = (F.expr(aggregate).alias(name) for name, aggregate in wanted.items())
        staged = self._load.stage(rows.observe(seen, *columns))
        self._events += seen.get["size"]
        return staged, seen.get

    def name(self, rows: DataFrame, view: str = "") -> str:
        self._views.append(view or _new_name())
        rows.createTempView(self._views[-1])
        return self._views[-1]

    def stored(self, table: Table, condition: str) -> str | None:
        if table not in self._tables:
            exists = self._lake.exists(table)
            self._tables[table] = self.name(self._lake.read(table)) if exists else None
        return self._tables[table] and f"{self._tables[table]} WHERE {condition}"

    def collect(self, query: str) -> pa.Table:
        return self._spark.sql(query).toArrow()

    def keep(self, query: str) -> str:
        return self.name(self.stage(self._spark.sql(query))[0])

    def keep_by(self, key: str, query: str, function: Pass) -> str:
        from pyspark.sql import functions as F

        rows, schema, view = self._spark.sql(query), spark_schema(EVENTS), _new_name()
        partitions = rows.repartition(self._events // _EVENTS_A_PARTITION + 1, F.expr(key))
        url = self._lake.storage.url(f"{FOLDER}/{view}")
        partitions.mapInArrow(partial(whole, function), schema).write.parquet(url)
        return self.name(self._spark.read.schema(schema).parquet(literal_path(url)), view)

    def close(self) -> None:
        for view in self._views:
            self._spark.catalog.dropTempView(view)


def _new_name() -> str:
    return f"parts_{uuid.uuid4().hex}"
