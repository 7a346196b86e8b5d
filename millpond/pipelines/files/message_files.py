"""`messages` files: a broker's dump, as JSON Lines of topic and payload."""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import IO, Any, NamedTuple

from pydantic_core import from_json, to_json

from millpond.core.errors import InputError
from millpond.core.tables.reading import open_text, reading_errors

_MAX_DOCUMENT = 256 << 20  # Characters of a file that is not a line a message, and is read whole.
_BETWEEN = re.compile(r"[\s,\[\]]*")


class Message(NamedTuple):
    line: int
    topic: str
    payload: bytes
    timestamp_ms: int | None


class BadLine(NamedTuple):
    line: int | None
    reason: str
    raw: str


def read_messages(stream: IO[bytes], name: str, encoding: str) -> Iterator[Message | BadLine]:
    """Yield each message, and each line that is none. A JSON array of messages will do too."""
    try:
        with reading_errors(name, encoding):
            text = open_text(stream, name, encoding)
            lines = _lines(text, name)
            number, first = next(((n, line) for n, line in lines if line.strip()), (1, ""))
            if re.match(r"\s*(\[\s*({|$)|{\s*$)", first):
                yield from _read_document(first + text.read(_MAX_DOCUMENT), number)
                if text.read(1):
                    raise InputError(f"{name} is too large for one JSON text. Write JSON Lines.")
                return
            for number, line in chain([(number, first)], lines):  # noqa: B020
                if (line := line.strip(" \t\n\0\x1a\ufeff,")) and not line.startswith(
                    ("#", "//", "```")
                ):
                    yield _read_line(number, line)
    except InputError as error:
        yield BadLine(None, str(error), "")


def _lines(text: IO[str], name: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(partial(text.readline, _MAX_DOCUMENT), ""), 1):
        if len(line) == _MAX_DOCUMENT:
            raise InputError(f"Line {number} of {name} is over 256 MB. Write a message a line.")
        yield number, line


def _read_line(number: int, line: str) -> Message | BadLine:
    try:
        return _message(number, from_json(line))
    except ValueError as error:
        return BadLine(number, f"the line is not JSON: {error}", line)


def _read_document(text: str, line: int) -> Iterator[Message | BadLine]:
    decoder, place, counted = json.JSONDecoder(), 0, 0
    while (between := _BETWEEN.match(text, place)) and (start := between.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            _, place = decoder.raw_decode(text, start)
            yield _read_line(line, text[start:place])
        except (ValueError, RecursionError) as error:
            yield BadLine(line, f"from here on the file is not JSON: {error}", text[start:][:1000])
            return


def _message(number: int, record: Any) -> Message | BadLine:
    fields = record if isinstance(record, dict) else {}
    if "topic" not in fields or "payload" not in fields:
        fields = {key.strip().lower(): value for key, value in fields.items()}
    topic, payload = fields.get("topic"), fields.get("payload")
    if not isinstance(topic, str) or not topic.strip() or payload is None:
        return BadLine(number, 'the line needs a "topic" and a "payload"', to_json(record).decode())
    stamp = payload.get("timestamp_ms") if isinstance(payload, dict) else None
    plain = stamp if type(stamp) is int and 10**12 <= stamp < 4 * 10**12 else None
    raw = payload.encode() if isinstance(payload, str) else to_json(payload)
    return Message(number, topic.strip(), raw, plain)
