"""What went into a part, and what it went into. It reads the lake with no JVM.

reader = LakeReader(config.lake)
backward(reader, "GB-0042").tags
forward(reader, "LOT-17").finished
"""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.config.parts import is_storage
from millpond.core.errors import InputError, suggest
from millpond.core.tables.arrays import strings, whole
from millpond.pipelines.reader import literal
from millpond.pipelines.tables.causes import CAUSE_PARTS, CAUSES
from millpond.pipelines.tables.parts import PART_TAGS, PARTS, PENDING, STATION_COUNTS
from millpond.pipelines.trace_walk import STATE, Reader, matching, no_rows, ordered_by, walk

_TAG = ("uid", "name", "time", "number", "text")
_WAITING = ("uid", "aid", "asset", "time", "parent_aid")
_UID = re.compile(r"(?:.*#)?([0-9a-f]{32})")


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
    found = _trace(reader, [_last_state(states)], is_forward=False)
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
    states = reader.read(PARTS, STATE, f"{label} AND {_overlapping(start, end)}")
    if not len(states) and (uid := _UID.fullmatch(name.strip())):
        column = "part_id" if "#" in name else "uid"
        where = f"{column} = {literal(uid[0])}"
        if column == "part_id":
            where += f" AND aid = {literal(uid[0][:-33])}"
        states = reader.read(PARTS, STATE, where)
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


def _last_state(states: pa.Table) -> str:
    """Return a label's latest state. Storage may bear a later time than the first station."""
    found = zip(states["asset"].to_pylist(), states["uid"].to_pylist(), strict=True)
    return str(max((not is_storage(asset), uid) for asset, uid in found)[1])


def _trace(reader: Reader, roots: list[str], *, is_forward: bool) -> Trace:
    parts, links = walk(reader, roots, is_forward=is_forward)
    uids = whole(parts["uid"])
    if is_forward:
        waiting = _may_hold(reader, parts)
        notes = tuple(
            f"{len(waiting):,} links in silver.pending name one of these parts as a parent, so "
            f"more may be affected, such as {label}."
            for label in waiting["aid"][:1].to_pylist()
        )
        tags = no_rows(PART_TAGS, _TAG)
        return Trace(roots, parts, links, tags, waiting, _finished(parts, links), notes)
    tags = ordered_by(matching(reader, PART_TAGS, _TAG, "uid", uids), "uid", "time", "name")
    waiting = matching(reader, PENDING, _WAITING, "uid", uids)
    waiting = waiting.filter(pc.is_valid(waiting["parent_aid"]))
    return Trace(roots, parts, links, tags, waiting, parts.slice(0, 0))


def _may_hold(reader: Reader, parts: pa.Table) -> pa.Table:
    """Return the links to these parts' labels, since their time, whose child was never seen."""
    if not len(parts):
        return no_rows(PENDING, _WAITING)
    since = _instant(begin_times(ordered_by(parts, "begin_time")[:1])[0])
    waiting = reader.read(PENDING, _WAITING, f"kind = 'link' AND uid IS NULL AND time >= {since}")
    return waiting.filter(pc.is_in(waiting["parent_aid"], whole(parts["aid"])))


def _finished(parts: pa.Table, links: pa.Table) -> pa.Table:
    """Return the last state of each part that went into nothing else. Stock is no product."""
    used = pc.is_in(parts["uid"], whole(links["parent_uid"]))
    stores = [asset for asset in pc.unique(parts["asset"]).to_pylist() if is_storage(asset)]
    ends = parts.filter(pc.invert(pc.or_(used, pc.is_in(parts["asset"], strings(stores)))))
    latest_first = ends.sort_by([("uid", "descending")])
    part_ids = whole(latest_first["part_id"])
    return ordered_by(latest_first.take(pc.index_in(pc.unique(part_ids), part_ids)), "uid")
