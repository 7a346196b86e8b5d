"""Static extracts: a table as a Parquet, CSV or Excel file."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import pyarrow as pa

from millpond.core.errors import suggest
from millpond.core.tables import write_table
from millpond.serving.exports.sources import Source
from millpond.serving.view import View, under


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


def why_empty(view: View, source: Source) -> str | None:
    """Return the likely mistake behind an extract with no rows."""
    table = source.inputs[0]
    if view.snapshot(table).version is None:
        return (
            f"The lake at {view.engine.config.path} has no {table.name}. "
            "Check [lake] path, and run `millpond ingest` and `millpond refine`."
        )
    if not view.assets:
        return None
    if "asset" not in table.names:
        return f"The rows of {table.name} belong to no asset. Drop --asset."
    with View(view.engine) as whole:
        assets = whole.rows(f"""
            SELECT DISTINCT asset, {under(view.assets)} AS chosen FROM {whole.table(table)}
            WHERE asset IS NOT NULL ORDER BY asset""")
    if not assets or any(row["chosen"] for row in assets):
        return None
    hint = suggest(view.assets[0], [row["asset"] for row in assets])
    return f"{table.name} has no asset at or below '{view.assets[0]}'. {hint}"
