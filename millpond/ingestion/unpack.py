"""Batches as the lake wants them: bronze rows, Arrow columns, gaps and tag descriptions.

Each function raises ValueError, with the reason, on a record that it can't read. The collector
never imports this module, so an edge box needs no pyarrow.
"""

from base64 import b64decode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.ingestion import wire

_TIME = pa.timestamp("us", tz="UTC")
SAMPLES = pa.schema(
    {
        "asset": pa.string(),
        "tag": pa.string(),
        "time": _TIME,
        "time_origin": pa.string(),
        "server_time": _TIME,
        "number": pa.float64(),
        "text": pa.string(),
        "array": pa.list_(pa.float64()),
        "unit": pa.string(),
        "status": pa.int64(),
        "subsystem": pa.string(),
    }
)


@dataclass(frozen=True, slots=True)
class Message:
    """A row of bronze. `kind` is samples, gap, tags or, for MQTT, message."""

    kind: str
    source: str
    topic: str
    payload: bytes
    message_id: str
    stream: str
    sequence: int
    collected_us: int
    count: int
    sampled_us: int | None = None  # The newest sample's time, on its own clock.


@dataclass(frozen=True, slots=True)
class Gap:
    source: str
    asset: str | None
    tag: str | None
    start_us: int
    end_us: int
    reason: str


def open_batch(record: bytes) -> list[Message]:
    """Return a record's rows of bronze: each MQTT message, or else the record itself."""
    batch = wire.parse(record)
    sampled_us = None
    if isinstance(batch, wire.MessagesBatch):
        rows = [("message", m.topic, _payload(m), m.collected_us, 1) for m in batch.messages]
    else:
        count = 0
        if isinstance(batch, wire.SamplesBatch):
            count, sampled_us = len(batch.tag), _newest(batch)
        rows = [(batch.kind, batch.source.asset or "", record, batch.collected_us, count)]
    name, stream = batch.source.name, batch.stream
    return [
        Message(kind, name, topic, payload, f"{stream}:{n}", stream, n, at_us, count, sampled_us)
        for n, (kind, topic, payload, at_us, count) in enumerate(rows, batch.sequence)
    ]


def _newest(batch: wire.SamplesBatch) -> int | None:
    for times in (batch.source_time, batch.server_time):
        if known := [time for time in times or () if time is not None]:
            return batch.collected_us + max(known)
    return None


def _payload(message: wire.MqttMessage) -> bytes:
    if message.text is not None:
        return message.text.encode()
    try:
        return b64decode(message.base64 or "", validate=True)
    except ValueError:
        raise ValueError("malformed batch: a message's base64 can't be decoded") from None


def read_gap(payload: bytes) -> Gap:
    gap = _parse(payload, wire.GapBatch)
    return Gap(gap.source.name, gap.source.asset, gap.tag, gap.start_us, gap.end_us, gap.reason)


def read_tags(payload: bytes) -> wire.TagsBatch:
    """Return what a server publishes about its tags; `.source.asset` says whose they are."""
    return _parse(payload, wire.TagsBatch)


def read_samples(payloads: Iterable[bytes]) -> pa.RecordBatch:
    """Return the samples of these payloads, in order, with the schema SAMPLES."""
    batches = [_parse(payload, wire.SamplesBatch) for payload in payloads]
    counts = np.array([len(batch.tag) for batch in batches], np.int64)
    batch_of = np.repeat(np.arange(len(batches)), counts)
    name_counts = np.array([len(batch.names) for batch in batches], np.int64)
    name_of = _column(batches, "tag", pa.int64()).to_numpy()
    name_of = name_of + (np.cumsum(name_counts) - name_counts)[batch_of]
    names = [name for batch in batches for name in batch.names]
    units = [unit for batch in batches for unit in batch.units or repeat(None, len(batch.names))]

    collected = np.array([batch.collected_us for batch in batches], np.int64)[batch_of]
    source = pc.add(_column(batches, "source_time", pa.int64()), collected)
    server = pc.add(_column(batches, "server_time", pa.int64()), collected)
    # A microsecond apart, so that samples with no time keep their order and never look repeated.
    received = collected + np.arange(1, len(batch_of) + 1) - np.cumsum(counts)[batch_of]
    origin = pc.if_else(source.is_valid(), 0, pc.if_else(server.is_valid(), 1, 2))
    columns = [
        _strings([batch.source.asset for batch in batches]).take(batch_of),
        _strings(names).take(name_of),
        pc.coalesce(source, server, pa.array(received)).cast(_TIME),
        _strings(["source", "server", "received"]).take(origin),
        server.cast(_TIME),
        *(_column(batches, name, SAMPLES.field(name).type) for name in ("number", "text", "array")),
        _strings(units).take(name_of),
        _column(batches, "status", pa.int64()).fill_null(0),
        _strings([batch.source.group for batch in batches]).take(batch_of),
    ]
    return pa.RecordBatch.from_arrays(columns, schema=SAMPLES)


def _parse[T: wire.Batch](payload: bytes, expected: type[T]) -> T:
    batch = wire.parse(payload)
    if not isinstance(batch, expected):
        raise ValueError(f"malformed batch: the kind '{batch.kind}' is not expected here")
    return batch


def _column(batches: Sequence[wire.SamplesBatch], name: str, kind: pa.DataType) -> pa.Array:
    if not any(getattr(batch, name) for batch in batches):
        return pa.nulls(sum(len(batch.tag) for batch in batches), kind)
    values: list[Any] = []
    for batch in batches:
        values += getattr(batch, name) or repeat(None, len(batch.tag))
    return pa.array(values, kind)


def _strings(values: Sequence[str | None]) -> pa.Array:
    return pa.array(values, pa.string())
