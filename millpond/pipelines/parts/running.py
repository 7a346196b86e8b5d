"""The resolution of a refine, run on Spark."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial, reduce
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from millpond.core.config.parts import Contextualiser
from millpond.core.spark import literal_path
from millpond.pipelines.conditions import Span, during, one_of
from millpond.pipelines.load import Load
from millpond.pipelines.parts.contextualiser import RAW, contextualise
from millpond.pipelines.parts.events import EVENTS, widen
from millpond.pipelines.parts.journal import FOLDER, Journal
from millpond.pipelines.parts.parsing import PARSED, parse
from millpond.pipelines.parts.partitions import whole
from millpond.pipelines.parts.resolving import Resolver
from millpond.pipelines.tables.schema import Table, spark_schema
from millpond.pipelines.tables.streams import READINGS

_EVENTS_A_PARTITION = 300_000  # A few hundred MB in a worker.


def resolve(
    load: Load,
    journal: Journal,
    messages: DataFrame | None,
    windows: Sequence[Span],
    everything: bool,
) -> None:
    """Bring the part tables up to date with new messages, and with raw values in these windows."""
    sources = []
    if messages is not None:
        bronze = messages.select("topic", "payload", "source", "received_time")
        sources.append(bronze.mapInArrow(parse, spark_schema(PARSED)))
    rules = {rule.asset: rule for rule in load.config.contextualisers}
    sources += [
        _containers(load, rules[span.asset], span) for span in windows if span.asset in rules
    ]
    if not sources:  # Only the config has changed.
        sources.append(load.lake.spark.createDataFrame([], spark_schema(PARSED)))
    seen = Observation()
    counts = F.count("*").alias("all"), F.count("reason").alias("rejects")
    parsed = load.stage(reduce(lambda a, b: a.union(b), sources).observe(seen, *counts))
    if seen.get["rejects"]:
        load.reject(parsed.where("kind = 'reject'").withColumnRenamed("text", "raw"))
    with closing(_Spark(load, seen.get["all"])) as engine:
        said = f"SELECT * FROM {engine.name(parsed)} WHERE kind <> 'reject'"
        changes = Resolver(engine, load.config.parts, windows, everything).changes(said)
    journal.commit([f"{FOLDER}/{view}" for view in changes])


def _containers(load: Load, rule: Contextualiser, window: Span) -> DataFrame:
    assets = one_of("asset", (step.asset or rule.asset for step in rule.steps))
    tags = one_of("tag", (step.tag for step in rule.steps))
    until = window.end_us + 1  # The next container's first step tells of an early restart.
    times = during("time", [(window.start_us, until)])
    readings = load.lake.read(READINGS).where(f"{assets} AND {tags} AND {times}").select(*RAW)

    def make(raw: pa.Table) -> pa.Table:
        return widen(contextualise(raw, rule, until), PARSED)

    return readings.repartition(1).mapInArrow(partial(whole, make), spark_schema(PARSED))


class _Spark:
    """The resolver's engine. Results are files, and those of a pass lie beside the journal."""

    def __init__(self, load: Load, events: int) -> None:
        self._load, self._lake, self._spark = load, load.lake, load.lake.spark
        self._events = events
        self._tables: dict[Table, str | None] = {}
        self._views: list[str] = []

    def name(self, rows: DataFrame, view: str = "") -> str:
        self._views.append(view or _new_name())
        rows.createTempView(self._views[-1])
        return self._views[-1]

    def view(self, table: Table) -> str | None:
        if table not in self._tables:
            exists = self._lake.exists(table)
            self._tables[table] = self.name(self._lake.read(table)) if exists else None
        return self._tables[table]

    def collect(self, query: str) -> list[tuple[Any, ...]]:
        result = self._spark.sql(query)
        found = result.toDF(*(f"c{index}" for index in range(len(result.columns)))).toArrow()
        columns = (
            c.cast(pa.int64()) if pa.types.is_timestamp(c.type) else c for c in found.columns
        )
        return list(zip(*(column.to_pylist() for column in columns), strict=True))

    def keep(self, query: str) -> str:
        seen = Observation()
        kept = self._load.stage(self._spark.sql(query).observe(seen, F.count("*").alias("all")))
        self._events += seen.get["all"]
        return self.name(kept)

    def keep_by(self, key: str, query: str, function: Callable[[pa.Table], pa.Table]) -> str:
        rows, schema, view = self._spark.sql(query), spark_schema(EVENTS), _new_name()
        parts = rows.repartition(self._events // _EVENTS_A_PARTITION + 1, F.expr(key))
        url = self._lake.storage.url(f"{FOLDER}/{view}")
        parts.mapInArrow(partial(whole, function), schema).write.parquet(url)
        return self.name(self._spark.read.schema(schema).parquet(literal_path(url)), view)

    def close(self) -> None:
        for view in self._views:
            self._spark.catalog.dropTempView(view)


def _new_name() -> str:
    return f"parts_{uuid.uuid4().hex}"
