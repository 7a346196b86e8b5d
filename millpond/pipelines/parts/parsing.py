"""Track-and-trace messages, read into events."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
from pydantic_core import to_json

from millpond.core.config.parts import is_storage
from millpond.pipelines.messages import parse_payload, parse_topic, read_time
from millpond.pipelines.parts.events import SAID, from_rows, having, time_in, uid_of
from millpond.pipelines.tables.schema import STRING

type Fields = dict[str, Any]
type Row = tuple[Any, ...]

# A row of the kind `reject` has the message's raw text in `text`, and its arrival in `time`.
PARSED = pa.schema([*SAID, *((name, STRING) for name in ("reason", "source", "topic"))])
LONGEST_NAME = 1000  # Characters of a label, product or tag name; a 2D code holds far fewer.
_EXACT_INTEGERS = 2**53
_UID = re.compile(r"[0-9a-f]{32}")
_TRUTHS = {"true": True, "1": True, "false": False, "0": False, "none": False}


def parse(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Turn bronze rows (topic, payload, source, received_time) into events and rejects."""
    for batch in batches:
        found: dict[Reader, list[Row]] = {reader: [] for reader in _READERS.values()}
        rejects = []
        messages = zip(batch["topic"].to_pylist(), batch["payload"].to_pylist(), strict=True)
        for index, (topic, payload) in enumerate(messages):
            asset, reader = _reader_of(topic)
            try:
                found[reader].append(reader.read(asset, parse_payload(payload)))
            except ValueError as error:
                raw = (payload or b"").decode(errors="replace")
                place = batch["source"][index].as_py(), topic, batch["received_time"][index].as_py()
                rejects.append(("reject", asset, str(error), raw, *place))
        for reader, rows in found.items():
            if rows:
                events = from_rows(rows, reader.fields, PARSED)
                yield from having(events, origin="message").to_batches()
        if rejects:
            names = ("kind", "asset", "reason", "text", "source", "topic", "time")
            yield from from_rows(rejects, names, PARSED).to_batches()


def _state(asset: str, fields: Fields) -> Row:
    aid = _name(fields, "uniqueProductAlternativeID")
    begin = read_time(fields.get("begin_timestamp_ms"), "begin_timestamp_ms")
    end = fields.get("end_timestamp_ms")
    end = read_time(end, "end_timestamp_ms") if end else None  # Some senders write 0 for absent.
    key = "product_id" if "product_id" in fields else "productID"
    product = None if fields.get(key) in (None, "") else _name(fields, key)
    scrap = fields.get("is_scrap", fields.get("isScrap"))
    if type(scrap) is not bool and (scrap := _TRUTHS.get(str(scrap).lower())) is None:
        raise ValueError("is_scrap is neither true nor false")
    return "state", asset, aid, uid_of(asset, aid, begin), begin, end, product, scrap


def _number_tag(asset: str, fields: Fields) -> Row:
    value = fields.get("value")
    if type(value) is float:
        return _tag(asset, fields, value + 0.0, None)  # The sum turns -0.0 into 0.0.
    if isinstance(value, int) and abs(value) <= _EXACT_INTEGERS:
        return _tag(asset, fields, float(value), None)
    text = _text(fields)
    try:
        number = None if text is None else float(text) + 0.0
    except ValueError:
        number = None
    return _tag(asset, fields, number, text)


def _text_tag(asset: str, fields: Fields) -> Row:
    return _tag(asset, fields, None, _text(fields))


def _tag(asset: str, fields: Fields, number: float | None, text: str | None) -> Row:
    time = read_time(fields.get("timestamp_ms"))
    return "tag", asset, _name(fields, "AID"), time, _name(fields, "name"), number, text


def _link(asset: str, fields: Fields) -> Row:
    time = read_time(fields.get("timestamp_ms"))
    return "link", asset, _name(fields, "childAID"), time, _name(fields, "parentAID")


def _link_in_storage(asset: str, fields: Fields) -> Row:
    raise ValueError("a part in storage is seen for the first time, so it can have no parent")


def _scrap(asset: str, fields: Fields) -> Row:
    uid = fields.get("UID")
    if isinstance(uid, str) and _UID.fullmatch(uid := uid.strip().lower()):
        return "scrap_uid", asset, None, uid, read_time(time_in(uid), "the time in UID")
    if "AID" not in fields:
        raise ValueError("give UID as in silver.parts, or AID and timestamp_ms")
    return "scrap", asset, _name(fields, "AID"), None, read_time(fields.get("timestamp_ms"))


def _name(fields: Fields, key: str) -> str:
    """Return a label or name. Scanners add line ends, and a PLC may send digits as a number."""
    value = fields.get(key)
    if type(value) is str and 0 < len(value := value.strip()) <= LONGEST_NAME:
        return value
    if type(value) is int or (type(value) is float and value.is_integer()):
        return _name({key: str(int(value))}, key)
    if value in (None, ""):
        raise ValueError(f"{key} is missing")
    raise ValueError(f"{key} is not a text of up to {LONGEST_NAME} characters, or a whole number")


def _text(fields: Fields) -> str | None:
    if "value" not in fields:
        raise ValueError("value is missing")
    value = fields["value"]
    return value if value is None or isinstance(value, str) else to_json(value).decode()


class Reader(NamedTuple):
    """How one type of message is read, and the fields of the row that it gives."""

    read: Callable[[str, Fields], Row]
    fields: tuple[str, ...]


_TAG = ("kind", "asset", "aid", "time", "name", "number", "text")
_LINK = ("kind", "asset", "aid", "time", "parent_aid")
_READERS = {
    "uniqueProduct": Reader(
        _state, ("kind", "asset", "aid", "uid", "time", "end_time", "product", "made_as_scrap")
    ),
    "productTag": Reader(_number_tag, _TAG),
    "productTagString": Reader(_text_tag, _TAG),
    "addParentToChild": Reader(_link, _LINK),
    "addParentToChild in storage": Reader(_link_in_storage, _LINK),
    "scrapUniqueProduct": Reader(_scrap, ("kind", "asset", "aid", "uid", "time")),
}


@lru_cache(maxsize=100_000)
def _reader_of(topic: str) -> tuple[str, Reader]:
    asset, kind, _ = parse_topic(topic)
    assert asset and kind, "Only topics of a known type come here."
    special = _READERS.get(f"{kind} in storage") if is_storage(asset) else None
    return asset, special or _READERS[kind]
