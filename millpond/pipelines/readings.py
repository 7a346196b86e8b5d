"""The step that makes silver.readings and silver.gaps from streamed messages."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import batched
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from millpond.pipelines import message_readings
from millpond.pipelines.conditions import Span, covering
from millpond.pipelines.load import SCRATCH, Load, spans_of
from millpond.pipelines.messages import READING_TYPES, parse_topic
from millpond.pipelines.tables.streams import GAPS, READINGS, REJECTS

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_PAYLOADS_AT_ONCE = 64  # Each is under 1 MB, so this bounds memory.
# A row is a reading or, with a reason, a message to reject.
_DECODED = pa.unify_schemas(
    [
        pa.schema(READINGS.arrow_schema.field(name) for name in READINGS.names[:12]),
        pa.schema(
            REJECTS.arrow_schema.field(name) for name in ("source", "topic", "reason", "raw")
        ),
    ]
)


def refine(load: Load) -> None:
    load.counts["messages"] += sum(load.topics.values())
    load.counts["messages of unknown type (kept in bronze)"] += sum(
        count
        for (kind, topic), count in load.topics.items()
        if kind == "message" and parse_topic(topic).type is None
    )
    candidates = load.of_kind("samples", "malformed"), load.messages(*READING_TYPES)
    if found := [messages for messages in candidates if messages is not None]:
        _write_readings(load, reduce(lambda left, right: left.unionByName(right), found))
    if (gaps := load.of_kind("gap")) is not None:
        _write_gaps(load, gaps)


def _write_readings(load: Load, messages: DataFrame) -> None:
    from pyspark.sql import functions as F

    received = F.unix_micros(F.coalesce("collected_time", "received_time")).alias("received_us")
    inputs = messages.select("kind", "source", "topic", "payload", received)
    decoded = load.lake.stage_mapped(inputs, decode, _DECODED, f"{SCRATCH}/{uuid.uuid4().hex}")
    readings = decoded.where("reason IS NULL").withColumn(
        "reading_id", F.xxhash64("asset", "tag", "number", "text", "array", "status")
    )
    if not (rejects := decoded.where("reason IS NOT NULL")).isEmpty():
        load.reject(rejects)
    if spans := spans_of(readings):
        load.lake.insert_new(READINGS, readings, covering(spans))
        load.touch(READINGS, spans)


def decode(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Turn bronze rows into readings, and into a reject for each message that can't be read."""
    from millpond.ingestion.unpack import open_batch, read_samples

    for batch in batches:
        rows: list[tuple[Any, ...]] = []
        samples, rejects = [], []
        for kind, source, topic, payload, received_us in zip(
            *batch.to_pydict().values(), strict=True
        ):
            try:
                if kind == "message":
                    rows += message_readings.read_message(topic, payload, received_us)
                elif kind == "samples":  # Checked on its way into bronze.
                    samples.append(payload)
                else:
                    open_batch(payload)  # For the reason why it is malformed.
                    raise ValueError("this batch was unreadable when it arrived")
            except ValueError as error:
                raw = (payload or b"").decode(errors="replace")
                place = {"source": source, "topic": topic, "asset": parse_topic(topic).asset}
                rejects.append({**place, "reason": str(error), "raw": raw, "time": received_us})
        for some in batched(samples, _PAYLOADS_AT_ONCE):
            yield _widen(read_samples(some), origin="opcua")
        if rows:
            columns = [list(column) for column in zip(*rows, strict=True)]
            yield _widen(
                pa.record_batch(columns, message_readings.SCHEMA), origin="message", status=0
            )
        if rejects:
            yield pa.RecordBatch.from_pylist(rejects, _DECODED)


def _widen(readings: pa.RecordBatch, **constants: object) -> pa.RecordBatch:
    columns = [
        readings[field.name]
        if field.name in readings.schema.names
        else pa.repeat(pa.scalar(constants.get(field.name), field.type), readings.num_rows)
        for field in _DECODED
    ]
    return pa.record_batch(columns, _DECODED)


def _write_gaps(load: Load, messages: DataFrame) -> None:
    from millpond.ingestion.unpack import read_gap

    found = messages.select("message_id", "payload").collect()
    gaps = {message_id: read_gap(bytes(payload)) for message_id, payload in found}
    rows = [
        {"gap_id": gap_id, "start_time": gap.start_us, "end_time": gap.end_us}
        | {"source": gap.source, "asset": gap.asset, "tag": gap.tag, "reason": gap.reason}
        for gap_id, gap in gaps.items()
    ]
    load.lake.insert_new(GAPS, pa.Table.from_pylist(rows, GAPS.arrow_schema))
    load.touch(GAPS, (Span(gap.asset or "", gap.start_us, gap.end_us) for gap in gaps.values()))
    load.counts["gaps"] += len(gaps)
