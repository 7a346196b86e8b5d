"""Small lakes for tests."""

import json
import uuid
from datetime import UTC, datetime

import pyarrow as pa

from millpond.core.config import load
from millpond.pipelines.lake import Lake
from millpond.pipelines.reader import LakeReader
from millpond.pipelines.tables.streams import MESSAGES


def configure(folder, sections=""):
    """Write a millpond.toml for a lake in this folder, and return it loaded."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "millpond.toml"
    path.write_text(f'[lake]\npath = "lake"\ntimezone = "Europe/Berlin"\n{sections}')
    return load(path)


def land_messages(config, spark, messages):
    """Put (topic, payload) pairs in bronze as one batch. A payload is bytes or fit for JSON."""
    rows = [
        {
            "message_id": uuid.uuid4().hex,
            "kind": "message",
            "source": "test",
            "topic": topic,
            "payload": payload if isinstance(payload, bytes) else json.dumps(payload).encode(),
            "received_time": datetime(2026, 6, 1, tzinfo=UTC),
        }
        for topic, payload in messages
    ]
    table = pa.Table.from_pylist(rows, MESSAGES.arrow_schema)
    Lake(config.lake, spark).land(MESSAGES, spark.createDataFrame(table))


def rows(config, table, *columns):
    """Return columns of a table as sorted tuples, read with no JVM."""
    found = LakeReader(config.lake).read(table, columns).to_pylist()
    return sorted((tuple(row.values()) for row in found), key=repr)
