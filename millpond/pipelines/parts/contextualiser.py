"""Parts made of a station's raw values, by a rule that names its steps.

The first step opens a container. Later steps fill it, in any order, and a full one yields a state
with its links and tags. If the first step comes again too early, the container is emitted as it is.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from millpond.core.config.parts import Contextualiser
from millpond.pipelines.parts.events import SAID, having, micros, uid_of

RAW = ("asset", "tag", "time", "number", "text", "status")
_BAD_STATUS = 1 << 31  # OPC UA's severity bit.


class _Value(NamedTuple):
    time: int
    words: str
    number: float | None
    text: str | None


@dataclass
class _Container:
    begin: int
    filled: dict[int, list[_Value]] = field(default_factory=dict)  # By the step's index.


def contextualise(readings: pa.Table, rule: Contextualiser, until_us: int) -> pa.Table:
    """Return the events of the containers that open in these readings, before `until_us`."""
    rows: list[dict[str, Any]] = []
    container: _Container | None = None
    opened = None
    for value, steps in _in_order(readings, rule):
        if steps[0] == 0:
            if value.time == opened:
                continue
            if container:
                rows += _events(container, rule, restart=value.time)
            if value.time >= until_us:
                break
            opened, container = value.time, _Container(value.time)
        if container is None:
            continue
        empty = [step for step in steps if step not in container.filled]
        container.filled.setdefault(empty[0] if empty else steps[-1], []).append(value)
        if len(container.filled) == len(rule.steps):
            rows += _events(container, rule)
            container = None
    events = pa.Table.from_pylist(rows, SAID)
    return having(events, origin="rule", asset=rule.asset)


def _in_order(readings: pa.Table, rule: Contextualiser) -> list[tuple[_Value, Sequence[int]]]:
    """Return each usable value with the steps that it fits, by time and then by step."""
    steps_of: dict[tuple[str, str], list[tuple[int, re.Pattern[str] | None]]] = {}
    for index, step in enumerate(rule.steps):
        pattern = re.compile(step.match) if step.match else None
        steps_of.setdefault((step.asset or rule.asset, step.tag), []).append((index, pattern))
    columns = [
        micros(readings[n]).tolist() if n == "time" else readings[n].to_pylist() for n in RAW
    ]
    found = []
    for asset, tag, time, number, text, status in zip(*columns, strict=True):
        words = _words(number, text)
        steps = [
            index
            for index, pattern in steps_of.get((asset, tag), ())
            if pattern is None or pattern.fullmatch(words)
        ]
        if steps and words and not (status or 0) & _BAD_STATUS:
            found.append((_Value(time, words, number, text), steps))
    return sorted(
        found, key=lambda item: (item[0].time, item[1], item[0].words, item[0].text or "")
    )


def _words(number: float | None, text: str | None) -> str:
    """Return a value as a label. It is empty when a scanner or PLC has cleared its register."""
    if text is not None or number is None:
        return (text or "").strip()
    return str(int(number) if number.is_integer() else number)


def _events(
    container: _Container, rule: Contextualiser, restart: int | None = None
) -> Iterator[dict[str, Any]]:
    steps = [(step, container.filled.get(index, [])) for index, step in enumerate(rule.steps)]
    aid = next(
        (values[-1].words for step, values in steps if step.role == "child" and values), None
    )
    end = max(value.time for _, values in steps for value in values)
    state = {"aid": aid, "uid": uid_of(rule.asset, aid, container.begin), "time": container.begin}
    yield state | {
        "kind": "state",
        "end_time": end,
        "product": rule.product,
        "made_as_scrap": False,
    }
    for step, values in steps:
        if step.role == "parent":
            for value in values:
                yield {"kind": "link", "aid": aid, "time": value.time, "parent_aid": value.words}
        elif step.role == "value":
            for time, _, number, text in values or [_Value(end, "", None, None)]:
                tag = {"name": step.title, "number": number, "text": text}
                yield {"kind": "tag", "aid": aid, "time": time} | tag
    if restart is not None:
        missing = ", ".join(step.title for step, values in steps if not values)
        yield state | {"kind": "restart", "end_time": restart, "name": missing}
