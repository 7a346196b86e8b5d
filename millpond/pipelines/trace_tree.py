"""A backward trace as a tree of text, or as one table."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa

from millpond.pipelines.trace import Trace, begin_times

type Row = dict[str, Any]


def as_lines(trace: Trace, zone: ZoneInfo) -> Iterator[str]:
    """Return the tree, line by line. A state that went in twice is spelled out once."""
    rows = trace.parts.drop_columns(["begin_time", "end_time"]).to_pylist()
    begun = zip(rows, begin_times(trace.parts), strict=True)
    states = {state["uid"]: state | {"begin_time": time} for state, time in begun}
    tags, waiting = (_by(r.drop_columns("time"), "uid") for r in (trace.tags, trace.waiting))
    links = _by(trace.links, "child_uid")
    shown = set()
    stack = [(root, "", "") for root in reversed(trace.roots)]
    while stack:
        uid, lead, indent = stack.pop()
        if uid not in states:
            yield f"{lead}{uid} (expired)"
            continue
        yield lead + _heading(states[uid], zone) + ("  (see above)" if uid in shown else "")
        if uid in shown:
            continue
        shown.add(uid)
        parents = [link["parent_uid"] for link in links[uid]]
        notes = [f"{tag['name']} = {_value(tag)}" for tag in tags[uid]]
        notes += [f"waits for its parent {link['parent_aid']}" for link in waiting[uid]]
        for note in notes:
            yield f"{indent}{'│' if parents else ' '}   {_plain(note)}"
        for parent in reversed(parents):
            branch, trunk = ("└── ", "    ") if parent == parents[-1] else ("├── ", "│   ")
            stack.append((parent, indent + branch, indent + trunk))


def as_table(trace: Trace) -> pa.Table:
    """Return a row for each tag of each state, and one for a state that has none."""
    into = trace.links.group_by("parent_uid").aggregate([("child_uid", "max")])
    rows = trace.parts.join(into.rename_columns(["uid", "went_into"]), "uid").join(
        trace.tags, "uid"
    )
    return rows.sort_by([(name, "ascending") for name in ("depth", "uid", "time", "name")])


def _by(rows: pa.Table, key: str) -> dict[str, list[Row]]:
    grouped = defaultdict(list)
    for row in rows.to_pylist():
        grouped[row[key]].append(row)
    return grouped


def _heading(state: Row, zone: ZoneInfo) -> str:
    words = (
        state["aid"] or "(no label)",
        state["product"],
        state["asset"],
        f"{state['begin_time'].astimezone(zone):%Y-%m-%d %H:%M:%S %Z}",
        "SCRAP" if state["is_scrap"] else None,
    )
    return _plain("  ".join(filter(None, words)))


def _value(tag: Row) -> str:
    if tag["text"] is not None:
        return str(tag["text"])
    return "(missing)" if tag["number"] is None else repr(tag["number"]).removesuffix(".0")


def _plain(text: str) -> str:
    """Escape what a terminal would act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
