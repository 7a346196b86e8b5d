"""Topics, payloads and time stamps of United Manufacturing Hub messages."""

from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic_core import from_json

READING_TYPES = ("processValue", "processValueString", "state", "count", "rawBarcode", "_historian")
PART_TYPES = (
    "uniqueProduct",
    "productTag",
    "productTagString",
    "addParentToChild",
    "scrapUniqueProduct",
)
_KNOWN_TYPES = {name.lower(): name for name in READING_TYPES + PART_TYPES}

# A time must fall in 1990 to 2100. No number does so in two units, so its size tells its unit.
_EARLIEST_US, _LATEST_US = 631_152_000_000_000, 4_102_444_800_000_000


class Topic(NamedTuple):
    """`type` is None where it is none that we know. `detail` is the segments after it."""

    asset: str | None
    type: str | None
    detail: tuple[str, ...] = ()


@lru_cache(maxsize=100_000)
def parse_topic(topic: str) -> Topic:
    """Read an MQTT topic, or a Kafka one with dots for slashes."""
    match topic.split("/" if "/" in topic else "."):
        case ["ia", "rawBarcode", transmitter, reader] if transmitter and reader:
            return Topic(f"{transmitter}/{reader}", "rawBarcode")
        case ["ia", customer, location, asset, kind, *detail] if customer and location and asset:
            path = f"{customer}/{location}/{asset}"
            return Topic(path, _KNOWN_TYPES.get(kind.lower()), tuple(detail))
        case ["umh", "v1", *rest] if "_historian" in rest[1:]:
            schema = rest.index("_historian", 1)
            if all(rest[:schema]):
                return Topic("/".join(rest[:schema]), "_historian", tuple(rest[schema + 1 :]))
    return Topic(None, None)


def parse_payload(payload: bytes | None) -> dict[str, Any]:
    """Return a payload's fields. A ValueError gives the reason to reject it."""
    try:
        fields = from_json(payload or b"")
    except ValueError as error:
        raise ValueError(f"the payload is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise ValueError("the payload is not a JSON object")
    return fields


def read_time(value: object, name: str = "timestamp_ms") -> int:
    """Return a time stamp in microseconds. A ValueError gives the reason to reject it.

    It may count seconds, milli-, micro- or nanoseconds, or be ISO 8601 with an offset.
    """
    if type(value) is int and _EARLIEST_US <= value * 1000 < _LATEST_US:
        return value * 1000
    if value is None:
        raise ValueError(f"{name} is missing")
    if isinstance(value, str):
        value = _seconds_or_count(value, name)
    if isinstance(value, int | float) and 0 < value < _LATEST_US * 1000:
        for microseconds in (value * 1_000_000, value * 1000, value, value // 1000):
            if _EARLIEST_US <= microseconds < _LATEST_US:
                return round(microseconds)
    raise ValueError(f"{name} is not a time between 1990 and 2100")


def _seconds_or_count(text: str, name: str) -> float:
    try:
        return float(text)
    except ValueError:
        pass
    try:
        time = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f"{name} is neither a number nor an ISO 8601 time") from None
    if time.tzinfo is None:
        raise ValueError(f"{name} is a local time with no offset")
    return time.timestamp()
