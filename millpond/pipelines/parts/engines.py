"""The two ways to run a resolution: on Spark, and in this process while it is small.

A Spark query costs most of a second however few its rows, and a resolution takes eight.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Protocol

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from millpond.pipelines import conditions, reader
from millpond.pipelines.load import Load
from millpond.pipelines.parts.events import EVENTS
from millpond.pipelines.parts.journal import FOLDER
from millpond.pipelines.parts.partitions import whole
from millpond.pipelines.spilling import Mapper
from millpond.pipelines.tables.schema import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

type Pass = Callable[[pa.Table], pa.Table]

_EVENTS_A_PARTITION = 300_000  # A few hundred MB in a worker.
_MOST_ROWS_IN_PROCESS = 1_500_000  # Read from the lake, which takes about 500 MB.


class Engine(Protocol):
    """What runs the resolver's SQL. A result that is kept is given back as the name of a view."""

    def quote(self, text: str) -> str:
        """Return text as a string of this engine's SQL."""

    def stored(self, table: Table, condition: str, labels: str = "") -> str | None:
        """Return what to select a table's matching rows from, or None if there is no table.

        Rows whose `aid` is not in the view `labels` may be left out.
        """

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
        view = new_name()
        self._database.register(view, rows)
        return view

    def stored(self, table: Table, condition: str, labels: str = "") -> str | None:
        if (batches := self._scan(table, condition)) is None:
            return None
        if labels:  # Ranges of random labels, such as UUIDs, hold the whole table.
            wanted = self.collect(f"SELECT DISTINCT aid FROM {labels}")["aid"].combine_chunks()
            batches = _labelled(batches, wanted, table.arrow_schema)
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

    def mapped(self, rows: DataFrame, function: Mapper, schema: pa.Schema, view: str) -> DataFrame:
        """Compute a function of each partition's batches once, into the view's folder."""
        return self._lake.stage_mapped(rows, function, schema, f"{FOLDER}/{view}")

    def counted(self, rows: DataFrame) -> str:
        """Return a view of staged rows, and make room for them in the passes' partitions."""
        self._events += rows.count()
        return self.name(rows)

    def name(self, rows: DataFrame, view: str = "") -> str:
        self._views.append(view or new_name())
        rows.createTempView(self._views[-1])
        return self._views[-1]

    def stored(self, table: Table, condition: str, labels: str = "") -> str | None:
        if table not in self._tables:
            exists = self._lake.exists(table)
            self._tables[table] = self.name(self._lake.read(table)) if exists else None
        return self._tables[table] and f"{self._tables[table]} WHERE {condition}"

    def collect(self, query: str) -> pa.Table:
        return self._spark.sql(query).toArrow()

    def keep(self, query: str) -> str:
        return self.counted(self._load.stage(self._spark.sql(query)))

    def keep_by(self, key: str, query: str, function: Pass) -> str:
        from pyspark.sql import functions as F

        count, view = self._events // _EVENTS_A_PARTITION + 1, new_name()
        partitions = self._spark.sql(query).repartition(count, F.expr(key))
        return self.name(self.mapped(partitions, partial(whole, function), EVENTS, view), view)

    def close(self) -> None:
        for view in self._views:
            self._spark.catalog.dropTempView(view)


def _labelled(
    batches: Iterable[pa.RecordBatch], labels: pa.Array, schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if (found := pc.is_in(batch["aid"].cast(pa.string()), labels)).true_count:
            yield batch.cast(schema).filter(found)


def new_name() -> str:
    return f"parts_{uuid.uuid4().hex}"
