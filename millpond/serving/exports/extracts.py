"""Static extracts: a table as a Parquet, CSV or Excel file."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import pyarrow as pa

from millpond.core.tables import write_table
from millpond.serving.exports.sources import Source
from millpond.serving.view import View


def write_extract(
    view: View, source: Source, path: Path, start: datetime | None, end: datetime | None
) -> int:
    """Write a table's rows in a span of time, and return their number."""
    rows = source.rows(view, start, end, in_order=path.suffix != ".parquet")
    schema = rows.schema
    if path.suffix == ".xlsx":  # Excel has no zones, so it gets the plant's clock.
        local = pa.timestamp("us", view.engine.config.timezone)
        schema = pa.schema(
            f.with_type(local) if pa.types.is_timestamp(f.type) else f for f in schema
        )
    count = 0

    def batches() -> Iterator[pa.RecordBatch]:
        nonlocal count
        for batch in rows.batches:
            count += len(batch)
            yield batch.cast(schema)

    write_table(pa.RecordBatchReader.from_batches(schema, batches()), path, name=source.name)
    return count
