"""One refine's resolution: from bronze messages and raw values to the journal."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from millpond.core.config.parts import Contextualiser
from millpond.pipelines.conditions import Span, during, one_of
from millpond.pipelines.load import Load
from millpond.pipelines.messages import PART_TYPES, parse_topic
from millpond.pipelines.parts.contextualiser import RAW, contextualise
from millpond.pipelines.parts.engines import (
    Engine,
    InProcess,
    OnSpark,
    TooLargeError,
    new_name,
)
from millpond.pipelines.parts.events import ADD, REMOVE, widen
from millpond.pipelines.parts.journal import FOLDER, Journal
from millpond.pipelines.parts.parsing import PARSED, parse
from millpond.pipelines.parts.partitions import whole
from millpond.pipelines.parts.resolving import Resolver
from millpond.pipelines.reader import LakeReader
from millpond.pipelines.spilling import Mapper, spill
from millpond.pipelines.tables.schema import Table, spark_schema
from millpond.pipelines.tables.streams import READINGS

type Source = tuple[DataFrame, Mapper]  # Rows, and what makes events of them.
type Resolving = Callable[[Engine], Resolver]

MOST_EVENTS_IN_PROCESS = 250_000


def resolve(
    load: Load,
    journal: Journal,
    messages: DataFrame | None,
    windows: Sequence[Span],
    everything: bool,
) -> None:
    """Bring the part tables up to date with new messages, and with raw values in these windows."""
    rules = {rule.asset: rule for rule in load.config.contextualisers}
    sources = [_containers(load, rules[s.asset], s) for s in windows if s.asset in rules]
    if messages is not None:
        sources.append((messages.select("topic", "payload", "source", "received_time"), parse))
    resolving = partial(Resolver, settings=load.config.parts, redone=windows, everything=everything)

    changes = None
    size = sum(count for (_, topic), count in load.topics.items() if _is_of_parts(topic))
    if size <= MOST_EVENTS_IN_PROCESS and not load.config.lake.catalog:
        with suppress(TooLargeError):
            changes = _in_process(load, sources, resolving)
    if changes is None:
        changes = _on_spark(load, sources, resolving)
    if changes:
        journal.commit([f"{FOLDER}/{name}" for name in changes])


def _is_of_parts(topic: str | None) -> bool:
    return parse_topic(topic or "").type in PART_TYPES


def _in_process(load: Load, sources: Sequence[Source], resolving: Resolving) -> list[str]:
    batches: list[pa.RecordBatch] = []
    for rows, function in sources:
        if len(given := rows.limit(MOST_EVENTS_IN_PROCESS + 1).toArrow()) > MOST_EVENTS_IN_PROCESS:
            raise TooLargeError
        batches += function(given.to_batches())
    said = pa.Table.from_batches(batches, PARSED)
    with closing(InProcess(partial(_scan, load.lake.reader))) as engine:
        views = resolving(engine).changes(engine.name(said))
        final = (f"SELECT * FROM {view} WHERE role IN ('{ADD}', '{REMOVE}')" for view in views)
        changes = engine.collect(" UNION ALL ".join(final))
    if len(rejects := said.filter(pc.is_valid(said["reason"]))):
        _reject(load, load.lake.spark.createDataFrame(rejects))
    if not len(changes):
        return []
    name = new_name()
    file = f"{FOLDER}/{name}/changes.parquet"
    spill(load.lake.storage, file, changes.to_batches(), changes.schema)
    return [name]


def _scan(reader: LakeReader, table: Table, condition: str) -> Iterable[pa.RecordBatch] | None:
    if (opened := reader.open(table)) is None:
        return None
    batches: Iterable[pa.RecordBatch] = pa.RecordBatchReader.from_stream(
        opened.scan(table.names, condition)
    )
    return batches


def _on_spark(load: Load, sources: Sequence[Source], resolving: Resolving) -> list[str]:
    with closing(OnSpark(load)) as engine:
        said = load.lake.spark.createDataFrame([], spark_schema(PARSED))
        for rows, function in sources:
            said = said.union(engine.mapped(rows, function, PARSED, new_name()))
        if not (rejects := said.where("kind = 'reject'")).isEmpty():
            _reject(load, load.stage(rejects))  # They are written after the journal is cleared.
        return resolving(engine).changes(engine.counted(said))


def _reject(load: Load, rejects: DataFrame) -> None:
    load.reject(rejects.withColumnRenamed("text", "raw"))


def _containers(load: Load, rule: Contextualiser, window: Span) -> Source:
    assets = one_of("asset", (step.asset or rule.asset for step in rule.steps))
    tags = one_of("tag", (step.tag for step in rule.steps))
    until = window.end_us + 1  # The next container's first step tells of an early restart.
    times = during("time", [(window.start_us, until)])
    readings = load.lake.read(READINGS).where(f"{assets} AND {tags} AND {times}").select(*RAW)

    def make(raw: pa.Table) -> pa.Table:
        return widen(contextualise(raw, rule, until), PARSED)

    return readings.repartition(1), partial(whole, make)
