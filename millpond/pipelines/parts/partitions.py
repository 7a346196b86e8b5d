"""Running a function of an Arrow table on a Spark partition."""

from collections.abc import Callable, Iterator

import pyarrow as pa

from millpond.pipelines.tables.schema import TIME


def whole(
    function: Callable[[pa.Table], pa.Table], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Apply a function to a partition as one table, whatever the session's time zone."""
    if found := list(batches):
        rows = pa.Table.from_batches(found)
        in_utc = [f.with_type(TIME) if pa.types.is_timestamp(f.type) else f for f in rows.schema]
        rows = rows.cast(pa.schema(field.with_nullable(True) for field in in_utc))
        yield from function(rows.combine_chunks()).to_batches(max_chunksize=50_000)
