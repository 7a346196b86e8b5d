"""The wire format: one JSON object a batch, as docs/wire-format.md describes it.

The models are the schema, and readers check each record against them. The collector writes plain
dicts, because checking its own columns would cost more than decoding them did.
"""

import time
import uuid
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, FailFast, Field, TypeAdapter, ValidationError, model_validator
from pydantic_core import to_json

VERSION = 1
# A Kafka broker refuses a record above 1 MiB unless it is told otherwise.
RECORD_BYTES = 900_000

# Up to the year 2255: exact in a double, so that any JSON parser reads it.
Microseconds = Annotated[int, Field(ge=-(2**53), le=2**53)]
# Checking ends at the first bad entry. A report on each of millions would take gigabytes.
type Many[T] = Annotated[list[T], FailFast()]
# A name is sent once, and the lake repeats it for each sample.
_UNPACKED_CHARACTERS = 256_000_000


class Source(BaseModel):
    name: str
    server: str
    asset: str | None = None
    site: str | None = None
    cell: str | None = None
    group: str | None = None


class Batch(BaseModel):
    version: Literal[1]
    stream: str
    sequence: int = Field(ge=0, le=2**53)
    collected_us: Microseconds
    source: Source


class SamplesBatch(Batch):
    """Columns of equal length. Times are microseconds after `collected_us`."""

    kind: Literal["samples"]
    names: Many[str]
    units: Many[str | None] | None = None
    tag: Many[int]
    source_time: Many[Microseconds | None] | None = None
    server_time: Many[Microseconds | None] | None = None
    status: Many[Annotated[int, Field(ge=0, lt=2**32)]] | None = None
    number: Many[float | None] | None = None
    text: Many[str | None] | None = None
    array: Many[Many[float] | None] | None = None

    @model_validator(mode="after")
    def _columns_agree(self) -> Self:
        for name in SAMPLE_COLUMNS:
            if (column := getattr(self, name)) is not None and len(column) != len(self.tag):
                raise ValueError(f"{name} and tag differ in length")
        if self.units is not None and len(self.units) != len(self.names):
            raise ValueError("units and names differ in length")
        if self.tag and not 0 <= min(self.tag) <= max(self.tag) < len(self.names):
            raise ValueError("a tag is no index into names")
        if self.source.asset is None:
            raise ValueError("samples need source.asset")
        labels = self.names, self.units or (), [self.source.asset], [self.source.group]
        longest = sum(max(map(len, filter(None, texts)), default=0) for texts in labels)
        if longest * len(self.tag) > _UNPACKED_CHARACTERS:
            raise ValueError("the names are too long for so many samples. Send smaller batches")
        return self


SAMPLE_COLUMNS = ("source_time", "server_time", "status", "number", "text", "array")


class MqttMessage(BaseModel):
    topic: str
    collected_us: Microseconds
    text: str | None = None
    base64: str | None = None

    @model_validator(mode="after")
    def _has_one_payload(self) -> Self:
        if (self.text is None) == (self.base64 is None):
            raise ValueError("a message has either text or base64")
        return self


class MessagesBatch(Batch):
    """Its messages take the numbers from `sequence` on."""

    kind: Literal["messages"]
    messages: Many[MqttMessage]


class GapBatch(Batch):
    kind: Literal["gap"]
    tag: str | None = None
    start_us: Microseconds
    end_us: Microseconds
    reason: str


class TagDescription(BaseModel):
    tag: str
    node: str
    unit: str | None = None
    low: float | None = None
    high: float | None = None
    description: str | None = None


class TagsBatch(Batch):
    kind: Literal["tags"]
    tags: Many[TagDescription]


type AnyBatch = SamplesBatch | MessagesBatch | GapBatch | TagsBatch

_ANY_BATCH: TypeAdapter[AnyBatch] = TypeAdapter(
    Annotated[SamplesBatch | MessagesBatch | GapBatch | TagsBatch, Field(discriminator="kind")]
)


def parse(record: bytes) -> AnyBatch:
    """Read a record, or raise ValueError with the reason why it is no batch of ours."""
    try:
        return _ANY_BATCH.validate_json(record)
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
    place = ".".join(str(step) for step in first["loc"][1:])
    version = first["input"] if place == "version" and first["type"] != "missing" else VERSION
    if first["type"] == "union_tag_invalid":
        version = first["input"].get("version", VERSION)
    if version != VERSION:
        raise ValueError(f"wire format version {version!r:.20} is unknown to this release")
    reason = first["msg"].removeprefix("Value error, ")[:200]
    raise ValueError(
        f"malformed batch: {place}: {reason}" if place else f"malformed batch: {reason}"
    )


def now_us() -> int:
    return time.time_ns() // 1000


def describe(name: str, server: str, asset: str | None = None) -> Source:
    """Describe a source. An asset is read as enterprise/site/.../cell, or as site/cell."""
    *above, cell = asset.split("/") if asset else [None]
    site = above[:2][-1] if above else None
    return Source(name=name, server=server, asset=asset, site=site, cell=cell)


class Stream:
    """Writes and numbers one source's batches.

    Its id is new at each start, so no crash and no copied disk can make a number repeat.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self._id = uuid.uuid4().hex
        self._next = 0

    def samples(
        self,
        group: str | None,
        collected_us: int,
        names: Sequence[str],
        units: Sequence[str | None],
        columns: Mapping[str, Sequence[Any]],
    ) -> list[bytes]:
        """Write `tag` and any of SAMPLE_COLUMNS, over as many records as they need."""
        body = {"names": names, **({"units": units} if any(units) else {}), **columns}
        record = self._write("samples", body, group, collected_us)
        count = len(columns["tag"])
        if len(record) <= RECORD_BYTES or count == 1:
            self._next += 1
            return [record]
        records = []
        for rows in (slice(count // 2), slice(count // 2, count)):
            half = {name: column[rows] for name, column in columns.items()}
            used = {old: new for new, old in enumerate(dict.fromkeys(half["tag"]))}
            half["tag"] = [used[old] for old in half["tag"]]
            named = [names[old] for old in used], [units[old] for old in used]
            records += self.samples(group, collected_us, *named, half)
        return records

    def messages(self, messages: Sequence[tuple[str, bytes, int]]) -> list[bytes]:
        """Write MQTT messages, each a topic, a payload and the time of its arrival."""
        entries = [
            {"topic": topic, "collected_us": collected_us, **_payload(payload)}
            for topic, payload, collected_us in messages
        ]
        return self._write_list("messages", entries, None)

    def tags(self, group: str | None, tags: Sequence[TagDescription]) -> list[bytes]:
        return self._write_list("tags", tags, group)

    def gap(self, tag: str | None, start_us: int, end_us: int, reason: str) -> bytes:
        body = {"tag": tag, "start_us": start_us, "end_us": max(start_us, end_us), "reason": reason}
        record = self._write("gap", body, None, now_us())
        self._next += 1
        return record

    def _write_list(self, kind: str, entries: Sequence[Any], group: str | None) -> list[bytes]:
        record = self._write(kind, {kind: entries}, group, now_us())
        if len(record) > RECORD_BYTES and (half := len(entries) // 2):
            parts = entries[:half], entries[half:]
            return [record for part in parts for record in self._write_list(kind, part, group)]
        self._next += len(entries) if kind == "messages" else 1
        return [record]

    def _write(self, kind: str, body: dict[str, Any], group: str | None, at_us: int) -> bytes:
        head = {
            "version": VERSION,
            "kind": kind,
            "stream": self._id,
            "sequence": self._next,
            "collected_us": at_us,
            "source": vars(self.source) | {"group": group},
        }
        return to_json(head | body, inf_nan_mode="strings")


def _payload(payload: bytes) -> dict[str, str]:
    try:
        return {"text": payload.decode()}
    except UnicodeDecodeError:
        return {"base64": b64encode(payload).decode()}
