"""Messages that carry values, as rows of silver.readings."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pydantic_core import to_json

from millpond.pipelines.messages import Topic, parse_payload, parse_topic, read_time
from millpond.pipelines.tables.streams import READINGS

_COLUMNS = ("asset", "tag", "time", "time_origin", "number", "text", "array")
SCHEMA = pa.schema([READINGS.arrow_schema.field(name) for name in _COLUMNS])
_EXACT_IN_A_DOUBLE = 2**53

type Value = tuple[float | None, str | None, list[float] | None]


def read_message(topic: str, payload: bytes, received_us: int) -> list[tuple[Any, ...]]:
    """Return a message's readings in the order of SCHEMA, or raise the reason to reject it."""
    place, fields = parse_topic(topic), parse_payload(payload)
    stamp = fields.pop("timestamp_ms", None)
    time, clock = (received_us, "received") if stamp is None else (read_time(stamp), "source")
    rows = [(place.asset, tag, time, clock, *_value(item)) for tag, item in _tags(place, fields)]
    if not rows:
        raise ValueError("the payload holds no value")
    return rows


def _tags(topic: Topic, fields: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Name each value. A historian's groups and nested objects go in front, joined by dots."""
    match topic.type:
        case "state" | "count" | "rawBarcode":
            needed = "barcode" if topic.type == "rawBarcode" else topic.type
            if fields.get(needed) is None:
                raise ValueError(f"{needed} is missing")
        case "processValue" | "processValueString" if topic.detail and list(fields) == ["value"]:
            fields = {".".join(topic.detail): fields["value"]}
        case "_historian" if topic.detail:
            fields = {".".join(topic.detail): fields}
    return _flatten(fields, "")


def _flatten(fields: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, item in fields.items():
        if isinstance(item, dict):
            yield from _flatten(item, f"{prefix}{name}.")
        else:
            yield prefix + name, item


def _value(item: Any) -> Value:
    if type(item) is float or item is None:
        return item, None, None
    if isinstance(item, str):
        return None, item, None
    if _fits_a_double(item):
        return float(item), None, None
    if isinstance(item, int):
        digits = str(item)
        return float(digits), digits, None
    if all(map(_fits_a_double, item)):
        return None, None, [float(number) for number in item]
    return None, to_json(item).decode(), None


def _fits_a_double(item: Any) -> bool:
    return isinstance(item, float) or (isinstance(item, int) and abs(item) <= _EXACT_IN_A_DOUBLE)
