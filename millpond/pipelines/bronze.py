"""Streams of records into bronze.messages, exactly once.

A message's identity, not a checkpoint, keeps it from being loaded twice. So a crash, a lost
checkpoint and a collector that sends again all come to the same thing.
"""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from millpond.ingestion.unpack import Message, open_batch
from millpond.pipelines.conditions import during
from millpond.pipelines.lake import Lake
from millpond.pipelines.load import spans_of
from millpond.pipelines.tables.schema import spark_schema
from millpond.pipelines.tables.streams import MESSAGES

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_SCRATCH = "scratch/ingest"
_ROWS = pa.schema(
    field for field in MESSAGES.arrow_schema if field.name not in ("received_time", "batch")
)


def drain(lake: Lake, stream: DataFrame) -> None:
    """Load all that a stream of records holds now. The caller holds the lease `ingest`.

    A record has the columns of bronze.messages. One of kind `batch` is the collector's, and is
    opened here; its other columns then serve only if it turns out to be malformed.
    """
    config = lake.config

    def load_batch(records: DataFrame, _: int) -> None:
        _land(Lake(config, records.sparkSession), records)

    checkpoint = lake.storage.url(f"{_SCRATCH}/{uuid.uuid4().hex}")
    writer = stream.writeStream.foreachBatch(load_batch).option("checkpointLocation", checkpoint)
    query = writer.trigger(availableNow=True).start()
    try:
        query.awaitTermination()
    finally:
        query.stop()
        lake.storage.remove_folder(_SCRATCH)


def _land(lake: Lake, records: DataFrame) -> None:
    from pyspark.sql import functions as F

    # The lines of one file arrive together, so the order in which they are read breaks the tie.
    arrival = F.col("arrival") * 2**20 + F.monotonically_increasing_id() % 2**20
    ordered = MESSAGES.conform(records.withColumn("arrival", arrival)).select(*_ROWS.names)
    messages = lake.stage(ordered.mapInArrow(unwrap, spark_schema(_ROWS)), _SCRATCH)
    if not (spans := spans_of(messages, "collected_time")):
        return
    stamp = F.regexp_extract(F.col("payload").cast("string"), r'"timestamp_ms"\s*:\s*(\d{13})\D', 1)
    stamped = F.when(F.col("kind") == "message", F.timestamp_millis(stamp.try_cast("long")))
    rows = messages.withColumns(
        {"received_time": F.now(), "sampled_time": F.coalesce("sampled_time", stamped)}
    )
    within = during("collected_time", ((span.start_us, span.end_us) for span in spans))
    lake.land(MESSAGES, rows, within)


def unwrap(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Put the messages of each of the collector's batches in its place. Other records stay."""
    import pyarrow.compute as pc

    for batch in batches:
        is_ours = pc.equal(batch["kind"], "batch")
        yield batch.filter(pc.invert(is_ours)).cast(_ROWS)
        rows = []
        for record in batch.filter(is_ours).to_pylist():
            payload = record["payload"] or b""
            try:
                rows += [as_row(message, record["arrival"]) for message in open_batch(payload)]
            except ValueError:
                identity = f"{record['source']}:{sha256(payload).hexdigest()}"
                unnumbered = {"stream": None, "sequence": None, "count": 0}
                rows.append(record | unnumbered | {"kind": "malformed", "message_id": identity})
        yield pa.RecordBatch.from_pylist(rows, _ROWS)


def as_row(message: Message, arrival: int = 0) -> dict[str, Any]:
    """Return a message of the collector's as a row of bronze."""
    return {
        **{name: getattr(message, name, None) for name in _ROWS.names},
        "sampled_time": message.sampled_us,
        "collected_time": message.collected_us,
        "arrival": arrival,
    }
