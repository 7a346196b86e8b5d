"""Arrow batches as Parquet files for Spark to read, written without passing through the JVM."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from millpond.pipelines.storage import Storage

type Mapper = Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]

_ROWS_A_GROUP = 200_000
_BYTES_A_GROUP = 64 * 2**20
# Columns of few values. A dictionary and statistics pay only for these.
_REPEATING = {"kind", "origin", "asset", "name", "product", "reason", "home", "role"}
_REPEATING |= {"tag", "unit", "status", "time_origin", "subsystem"}


def spill(
    storage: Storage, name: str, batches: Iterable[pa.RecordBatch], schema: pa.Schema
) -> None:
    """Write one file, whole or not at all."""
    few = [column for column in schema.names if column in _REPEATING]
    with (
        storage.creating(name) as file,
        pq.ParquetWriter(file, schema, use_dictionary=few, write_statistics=few) as writer,
    ):
        group, rows, size = [], 0, 0
        for batch in batches:
            group.append(batch)
            rows, size = rows + len(batch), size + batch.nbytes
            if rows >= _ROWS_A_GROUP or size >= _BYTES_A_GROUP:
                writer.write_table(pa.Table.from_batches(group, schema))
                group, rows, size = [], 0, 0
        if rows:
            writer.write_table(pa.Table.from_batches(group, schema))


def spill_partition(
    function: Mapper,
    schema: pa.Schema,
    storage: Storage,
    folder: str,
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    """In a worker, write a function of the partition. A retried task replaces its file."""
    from pyspark import TaskContext

    task = TaskContext.get()
    assert task, "This runs in a worker."
    spill(storage, f"{folder}/{task.partitionId():06}.parquet", function(batches), schema)
    yield from ()
