"""What went into a part, and what it went into. It reads the lake with no JVM.

reader = LakeReader(config.lake)
backward(reader, "GB-0042").tags
forward(reader, "LOT-17").finished
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.config.parts import is_storage
from millpond.core.errors import InputError, suggest
from millpond.core.tables.arrays import from_numpy, strings, to_bytes, whole
from millpond.pipelines.reader import literal
from millpond.pipelines.tables.causes import CAUSE_PARTS, CAUSES
from millpond.pipelines.tables.parts import PART_LINKS, PART_TAGS, PARTS, PENDING, STATION_COUNTS
from millpond.pipelines.tables.schema import Table

_STATE = ("uid", "aid", "asset", "product", "begin_time", "end_time", "is_scrap", "part_id")
_LINK = ("child_uid", "parent_uid")
_TAG = ("uid", "name", "time", "number", "text")
_WAITING = ("uid", "aid", "asset", "time", "parent_aid")
_UID = re.compile(r"(?:.*#)?([0-9a-f]{32})")
_TIME_DIGITS = 6  # UIDs that share this many began within the same 17 minutes.
_MOST_RANGES = 16  # In one condition: more cost more to plan than they save.


class Reader(Protocol):
    """A `LakeReader`, or anything that reads a table as it does."""

    def read(
        self, table: Table, columns: Sequence[str] | None = None, where: str | None = None
    ) -> pa.Table: ...


@dataclass(frozen=True)
class Trace:
    """The states that a trace reached, by `depth` from its `roots`, and the links between them.

    A backward trace has their `tags`. A forward trace has the recall list in `finished`: the
    states that went into nothing else. `waiting` has the pending links that would lead further.
    `notes` say what a reader should know before relying on it.
    """

    roots: list[str]
    parts: pa.Table
    links: pa.Table
    tags: pa.Table
    waiting: pa.Table
    finished: pa.Table
    notes: tuple[str, ...] = ()


def backward(reader: Reader, label: str, *, at: datetime | None = None) -> Trace:
    """Return all that went into the part with this label, UID or part id.

    Of the parts that bore a reused label, it takes the last to have begun by `at`.
    """
    states = _named(reader, label, None, at)
    if not len(states):
        raise InputError(f"No part bore the label '{label}' by {at}.")
    found = _trace(reader, _last_states(states), is_forward=False)
    others = set(states["part_id"].to_pylist()) - set(found.parts["part_id"].to_pylist())
    note = f"{len(others):,} earlier parts bore this label. Give a time to trace one of them."
    return replace(found, notes=(note,) if others and at is None else ())


def forward(
    reader: Reader, label: str, *, start: datetime | None = None, end: datetime | None = None
) -> Trace:
    """Return all that the lot or part with this label, UID or part id went into.

    Every use of a reused label counts, unless `start` or `end` bounds when it was at a station.
    """
    states = _named(reader, label, start, end)
    return _trace(reader, states["uid"].to_pylist(), is_forward=True)


def forward_from_machine(
    reader: Reader, asset: str, start: datetime | None = None, end: datetime | None = None
) -> Trace:
    """Return all that holds a part which was on this machine at any time from `start` to `end`."""
    where = f"asset = {literal(asset)}"
    states = reader.read(PARTS, ["uid"], f"{where} AND {_overlapping(start, end)}")
    if not len(states):
        known = set(reader.read(STATION_COUNTS, ["asset"])["asset"].to_pylist())
        if asset not in known and not (is_storage(asset) and reader.read(PARTS, ["uid"], where)):
            hint = [name for name in known if name.endswith(f"/{asset}")]
            fix = f"Did you mean '{min(hint)}'?" if hint else suggest(asset, sorted(known))
            raise InputError(f"No part has been at the machine '{asset}'. {fix}")
    return _trace(reader, states["uid"].to_pylist(), is_forward=True)


def forward_from_finding(reader: Reader, finding_id: str) -> Trace:
    """Return all that holds a tested part for which this finding's rule holds."""
    states = reader.read(CAUSE_PARTS, ["uid"], f"finding_id = {literal(finding_id)}")
    if not len(states):
        known = reader.read(CAUSES, ["finding_id"], "verdict <> 'lead'")["finding_id"].to_pylist()
        raise InputError(f"gold.causes has no finding '{finding_id}'. {suggest(finding_id, known)}")
    return _trace(reader, states["uid"].drop_null().to_pylist(), is_forward=True)


def begin_times(states: pa.Table) -> list[datetime]:
    """Return when states began. Arrow would import pandas for the zone, which is slow."""
    plain = states["begin_time"].cast(pa.timestamp("us")).to_pylist()
    return [time.replace(tzinfo=UTC) for time in plain]


def _named(reader: Reader, name: str, start: datetime | None, end: datetime | None) -> pa.Table:
    """Return the states that bear a label within a span, or that a UID or part id stands for."""
    label = f"aid = {literal(name.strip())}"
    states = reader.read(PARTS, _STATE, f"{label} AND {_overlapping(start, end)}")
    if not len(states) and (uid := _UID.fullmatch(name.strip())):
        column = "part_id" if "#" in name else "uid"
        where = f"{column} = {literal(uid[0])}"
        if column == "part_id":
            where += f" AND aid = {literal(uid[0][:-33])}"
        states = reader.read(PARTS, _STATE, where)
    if len(states) or ((start or end) and len(reader.read(PARTS, ["uid"], label))):
        return states
    waiting = reader.read(PENDING, ["kind"], f"{label} OR parent_{label}")
    raise InputError(
        f"{len(waiting):,} messages in silver.pending name '{name}', but no uniqueProduct message "
        "has made a part with that label. Send one; for a bought part, from the asset `storage`."
        if len(waiting)
        else f"No part has the label or UID '{name}'. Check it, or run `millpond refine`."
    )


def _overlapping(start: datetime | None, end: datetime | None) -> str:
    if start and end and end < start:
        raise InputError("The span of time ends before it starts.")
    terms = ["true"]
    if start:
        terms.append(f"(end_time >= {_instant(start)} OR begin_time >= {_instant(start)})")
    if end:
        terms.append(f"begin_time <= {_instant(end)}")
    return " AND ".join(terms)


def _instant(time: datetime) -> str:
    if time.tzinfo is None:
        raise InputError(f"The time {time} needs a time zone.")
    return literal(time.astimezone(UTC).isoformat())


def _last_states(states: pa.Table) -> list[str]:
    """Return where a backward trace of a label's states starts.

    That is the last state of the latest part. A label that never came to one asset twice is not
    a carrier's, so it also starts from its states that no message has linked to that part.
    """
    ordered = states.sort_by("uid").select(["uid", "part_id", "asset"]).to_pylist()
    made = [state for state in ordered if not is_storage(state["asset"])] or ordered
    if len({state["asset"] for state in ordered}) < len(ordered):
        return [made[-1]["uid"]]
    last = {state["part_id"]: state["uid"] for state in (*ordered, *made)}
    return sorted(last.values(), reverse=True)


def _trace(reader: Reader, roots: list[str], *, is_forward: bool) -> Trace:
    near, far = reversed(_LINK) if is_forward else _LINK
    levels, found = [strings(roots)], [_none(PART_LINKS, _LINK)]
    while len(levels[-1]):
        found.append(_matching(reader, PART_LINKS, _LINK, near, levels[-1]))
        reached = pc.unique(found[-1][far])
        levels.append(reached.filter(pc.invert(pc.is_in(reached, pa.concat_arrays(levels)))))
    uids = pa.concat_arrays(levels)
    depths = from_numpy(np.repeat(np.arange(len(levels), dtype=np.int32), [*map(len, levels)]))
    parts = _matching(reader, PARTS, _STATE, "uid", uids)
    parts = parts.append_column("depth", depths.take(pc.index_in(parts["uid"], uids)))
    parts, links = _sorted(parts, "depth", "uid"), _sorted(pa.concat_tables(found), *_LINK)
    if is_forward:
        waiting = _may_hold(reader, parts)
        notes = tuple(
            f"{len(waiting):,} links in silver.pending name one of these parts as a parent, so "
            f"more may be affected, such as {label}."
            for label in waiting["aid"][:1].to_pylist()
        )
        tags = _none(PART_TAGS, _TAG)
        return Trace(roots, parts, links, tags, waiting, _finished(parts, links), notes)
    tags = _sorted(_matching(reader, PART_TAGS, _TAG, "uid", uids), "uid", "time", "name")
    waiting = _matching(reader, PENDING, _WAITING, "uid", uids)
    waiting = waiting.filter(pc.is_valid(waiting["parent_aid"]))
    return Trace(roots, parts, links, tags, waiting, parts.slice(0, 0))


def _may_hold(reader: Reader, parts: pa.Table) -> pa.Table:
    """Return the links to these parts' labels, since their time, whose child was never seen."""
    if not len(parts):
        return _none(PENDING, _WAITING)
    since = _instant(begin_times(_sorted(parts, "begin_time")[:1])[0])
    waiting = reader.read(PENDING, _WAITING, f"kind = 'link' AND uid IS NULL AND time >= {since}")
    return waiting.filter(pc.is_in(waiting["parent_aid"], whole(parts["aid"])))


def _finished(parts: pa.Table, links: pa.Table) -> pa.Table:
    """Return the last state of each part that went into nothing else. Stock is no product."""
    used = pc.is_in(parts["uid"], whole(links["parent_uid"]))
    stores = [asset for asset in pc.unique(parts["asset"]).to_pylist() if is_storage(asset)]
    ends = parts.filter(pc.invert(pc.or_(used, pc.is_in(parts["asset"], strings(stores)))))
    latest_first = ends.sort_by([("uid", "descending")])
    part_ids = whole(latest_first["part_id"])
    return _sorted(latest_first.take(pc.index_in(pc.unique(part_ids), part_ids)), "uid")


def _matching(
    reader: Reader, table: Table, columns: Sequence[str], key: str, uids: pa.Array
) -> pa.Table:
    """Return the rows whose key is one of these UIDs."""
    if not len(uids):
        return _none(table, columns)
    rows = reader.read(table, columns, _near(key, uids.sort()))
    return rows.filter(pc.is_in(rows[key], uids))


def _near(key: str, uids: pa.Array) -> str:
    """Return a condition that holds for these sorted UIDs, and for little of the time between."""
    times = to_bytes(uids)[1].reshape(len(uids), -1)[:, :_TIME_DIGITS]
    cuts = np.flatnonzero((times[1:] != times[:-1]).any(axis=1)) + 1
    cuts = cuts[:: len(cuts) // _MOST_RANGES + 1].tolist()
    return " OR ".join(
        f"({key} >= {literal(uids[start].as_py())} AND {key} <= {literal(uids[end - 1].as_py())})"
        for start, end in zip([0, *cuts], [*cuts, len(uids)], strict=True)
    )


def _sorted(rows: pa.Table, *columns: str) -> pa.Table:
    return rows.sort_by([(name, "ascending") for name in columns])


def _none(table: Table, columns: Sequence[str]) -> pa.Table:
    return pa.table({name: pa.nulls(0, table.arrow_schema.field(name).type) for name in columns})
