"""Handing groups of rows to Python as streams, so that a task never has to hold a whole group."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from millpond.core.errors import MillpondError
from millpond.core.tables import arrays
from millpond.rca.data import values

CHUNK_BYTES = 96_000_000  # of rows that a task works on at a time; the work takes a few times this
_MOST_TASKS = 2_000
_BROADCAST_IDS = 3_000_000  # More are joined by a shuffle.

type Batches = Iterable[pa.RecordBatch]
type GroupWork[T] = Callable[[int, Batches], Iterable[T]]


def joined(rows: DataFrame, columns: dict[str, pa.Array]) -> DataFrame:
    """Keep the rows that match the first of these columns, and add the others."""
    table = pa.table(columns)
    small = rows.sparkSession.createDataFrame(table)
    return rows.join(
        F.broadcast(small) if len(table) <= _BROADCAST_IDS else small, next(iter(columns))
    )


def grouped(rows: DataFrame, groups: int, *order: str) -> DataFrame:
    """Bring together the rows of each `group`, a number below `groups`, in this order.

    Each gets a task of its own. A hash would give some tasks two and others none.
    """
    tasks = min(max(groups, 1), _MOST_TASKS)
    spread = rows.repartitionById(tasks, F.col("group").cast("int"))
    return spread.sortWithinPartitions("group", *order)


def mapped(rows: DataFrame, work: GroupWork[pa.RecordBatch], schema: Any) -> DataFrame:
    """Return the rows that the work yields for each group of `grouped` rows."""

    def on_task(batches: Batches) -> Iterator[pa.RecordBatch]:
        for group, runs in groupby(_runs(batches), itemgetter(0)):
            yield from work(group, map(itemgetter(1), runs))

    return rows.mapInArrow(on_task, schema)


def collected[T](rows: DataFrame, work: GroupWork[T]) -> list[T]:
    """Return what the work yields, in order of group. A user's mistake is raised here."""
    table = _pickled(rows, work).toArrow().sort_by("group")
    return [_unpickled(each.as_buffer()) for each in table["result"]]


def streamed[T](rows: DataFrame, work: GroupWork[T]) -> Iterator[T]:
    """Like `collected`, with only one task's results in this process at a time."""
    return (_unpickled(row["result"]) for row in _pickled(rows, work).toLocalIterator())


def chunks(batches: Batches, column: str, most_bytes: int = CHUNK_BYTES) -> Iterator[pa.Table]:
    """Cut rows that are sorted by a column into tables of about this size, between its values."""
    held: list[pa.RecordBatch] = []
    size, last = 0, None
    for batch in batches:
        keys = arrays.to_numpy(batch[column])
        size += batch.nbytes
        if size >= most_bytes and keys[-1] != (keys[0] if last is None else last):
            cut = int(np.searchsorted(keys, keys[-1]))
            yield pa.Table.from_batches([*held, batch[:cut]])
            batch = batch[cut:]
            held, size = [], batch.nbytes
        held.append(batch)
        last = keys[-1]
    if held:
        yield pa.Table.from_batches(held)


def _runs(batches: Batches) -> Iterator[tuple[int, pa.RecordBatch]]:
    for batch in batches:
        group = arrays.to_numpy(batch["group"])
        for start, end in pairwise([*np.flatnonzero(values.changes(group)), len(group)]):
            yield int(group[start]), batch[start:end].drop_columns("group")


def _pickled[T](rows: DataFrame, work: GroupWork[T]) -> DataFrame:
    def row(group: int, result: object) -> pa.RecordBatch:
        return pa.record_batch({"group": [group], "result": [pickle.dumps(result)]})

    def on_group(group: int, batches: Batches) -> Iterator[pa.RecordBatch]:
        try:
            for result in work(group, batches):
                yield row(group, result)
        except MillpondError as error:
            yield row(group, error)

    return mapped(rows, on_group, "group long, result binary")


def _unpickled(data: Any) -> Any:
    if isinstance(result := pickle.loads(data), MillpondError):
        raise result
    return result
