"""The first pass: each tag, link and scrap finds the state that it belongs to.

It runs on partitions that hold all the events of a label.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.config.parts import PartsConfig, is_storage
from millpond.pipelines.parts.events import (
    CONTEXT,
    NEW,
    OPEN,
    SAID,
    SCOPE,
    WITHDRAWN,
    Indices,
    changes,
    codes,
    having,
    housed,
    is_any,
    micros,
    only,
    pick,
    widen,
)
from millpond.pipelines.parts.searching import grouped, last_at_most, last_reaching, running_max
from millpond.pipelines.tables.parts import PART_EVENTS, PART_TAGS, PENDING, RESTARTS

NO_PART = "no part with this label has been seen at this asset"
TOO_FAR = "this label is reused at this asset, and no part that bore it is near enough in time"
NO_UID = "no part of this customer has this UID"
_FAR = np.iinfo(np.int64).max
_MIXER = 0x2545F4914F6CDD1D  # Odd, so that multiplying by it loses no bits.
_STATE = {"uid": "uid", "begin_time": "begin_time"}


def attach(rows: pa.Table, settings: PartsConfig) -> pa.Table:
    """Return the changes to tags, scrap and restarts, and what the second pass needs."""
    live = only(rows, is_any(rows["role"], NEW, SCOPE) & ~is_any(rows["origin"], "serial"))
    context = only(rows, is_any(rows["role"], CONTEXT))
    states = _states(_of_kind(live, "state"), context)
    matched = _match(
        _distinct(_of_kind(live, "tag", "link", "scrap"), but="uid"), states, settings.match_seconds
    )
    named = _match_uids(_distinct(_of_kind(live, "scrap_uid"), but="aid"), states)
    events = pa.concat_tables([matched, named])
    waits = np.asarray(pc.is_valid(events["reason"]))
    found = only(events, ~waits)
    scrap = _of_kind(found, "scrap", "scrap_uid")
    scrapped = pc.is_in(states["uid"], scrap["uid"].combine_chunks())
    states = having(states, is_scrap=pc.or_(scrapped, states["made_as_scrap"]))
    restarts = _distinct(_of_kind(live, "restart"))
    settled = [
        housed(_of_kind(found, "tag"), PART_TAGS),
        housed(scrap, PART_EVENTS),
        housed(only(events, waits), PENDING),
        housed(having(restarts, begin_time=restarts["time"]), RESTARTS),
    ]
    links = _of_kind(found, "link")
    links = pa.concat_tables([links, _serial_links(states, links, settings.serial_labels)])

    stored = only(rows, is_any(rows["role"], SCOPE, WITHDRAWN))
    goes_on = is_any(stored["kind"], "state", "link") & np.asarray(pc.is_valid(stored["uid"]))
    return pa.concat_tables(
        [
            changes(only(stored, ~goes_on), pa.concat_tables(settled)),
            states,
            having(links, role=OPEN),
            having(only(stored, goes_on), role=WITHDRAWN),  # Unless the second pass remakes it.
        ]
    )


def _of_kind(rows: pa.Table, *kinds: str) -> pa.Table:
    return only(rows, is_any(rows["kind"], *kinds))


def _distinct(rows: pa.Table, but: str = "") -> pa.Table:
    """Return what was said, once, without what an earlier refine worked out."""
    said = [name for name in SAID.names if name not in (but, "product", "made_as_scrap")]
    rows = rows.select(said)
    # Comparing whole rows is slow, so only those that share a cheap hash are compared.
    (asset,), (subject,) = (
        codes(rows["asset"]),
        codes(pc.coalesce(rows["name"], rows["parent_aid"])),
    )
    hashes = (micros(rows["time"]) * _MIXER + asset) * _MIXER + subject
    if "aid" in said:
        hashes = hashes * _MIXER + codes(rows["aid"])[0]
    _, groups, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    alone = sizes[groups] == 1
    if alone.all():
        return widen(rows)
    others = rows.filter(~alone).group_by(said, use_threads=False).aggregate([])
    return widen(pa.concat_tables([rows.filter(alone), others]))


def _states(messages: pa.Table, context: pa.Table) -> pa.Table:
    """Return one row a state, sorted by label, asset and time.

    Where a state's messages differ, the latest end and any word of scrap hold. A contextualiser's
    state yields to a message's.
    """
    by_rule = is_any(messages["origin"], "rule")
    if by_rule.any():
        told = np.asarray(pc.is_in(messages["uid"], messages["uid"].filter(~by_rule)))
        messages = messages.filter(~(by_rule & told))
    varying = ("end_time", "product", "made_as_scrap")
    key = ["uid", "kind", "origin", "asset", "aid", "time"]
    merged = messages.group_by(key, use_threads=False).aggregate([(n, "max") for n in varying])
    merged = widen(merged.rename_columns({f"{name}_max": name for name in varying}))
    states = pa.concat_tables([having(merged, begin_time=merged["time"], role=OPEN), context])

    groups, _ = _uses(states, states.slice(0, 0))
    order = np.argsort(grouped(groups, micros(states["time"])))
    states, groups = states.take(order), groups[order]
    first = np.diff(groups, prepend=-1) != 0
    following = np.where(np.diff(groups, append=-1) == 0, np.arange(len(states)) + 1, -1)
    fixed = is_any(states["role"], CONTEXT)
    next_time = pick(states, following, {"next_time": "time"})["next_time"]
    return having(
        states,
        first_use=pc.if_else(fixed, states["first_use"], first),
        next_time=pc.if_else(fixed, states["next_time"], next_time),
    )


def _uses(states: pa.Table, events: pa.Table) -> list[Indices]:
    """Number each pair of label and asset, in the order in which states first have it."""
    labels = np.concatenate(codes(states["aid"], events["aid"]))
    assets = np.concatenate(codes(states["asset"], events["asset"]))
    pairs = pc.dictionary_encode(pa.array(labels * (assets.max(initial=0) + 1) + assets))
    return np.split(np.asarray(pairs.indices).astype(np.int64), [len(states)])


def _match(events: pa.Table, states: pa.Table, limit_seconds: float) -> pa.Table:
    """Give each event the state of its asset and label whose span is nearest; on a tie, the later.

    Where the label is reused on that asset, the span must be within the limit.
    """
    if not len(states):
        return having(events, reason=NO_PART)
    groups, wanted = _uses(states, events)
    time, begin = micros(events["time"]), micros(states["time"])
    end = np.maximum(begin, micros(states["end_time"]))

    begun = last_at_most(groups, begin, wanted, time)
    after = np.where(begun >= 0, begun + 1, np.searchsorted(groups, wanted))
    after = after.clip(max=len(states) - 1)
    ahead = np.where((groups[after] == wanted) & (begin[after] > time), begin[after] - time, _FAR)
    reach = np.minimum(time, running_max(groups, end)[begun])
    before = last_reaching(end, begun.clip(min=0), np.where(begun >= 0, reach, 0))
    behind = np.where(begun >= 0, time - reach, _FAR)

    nearest, distance = np.where(ahead <= behind, after, before), np.minimum(ahead, behind)
    only_use = np.asarray(pc.and_(states["first_use"], pc.is_null(states["next_time"])))
    unseen = distance == _FAR
    waits = unseen | ((distance > round(limit_seconds * 1e6)) & ~only_use[nearest])
    reason = pa.array([NO_PART, TOO_FAR]).take(pa.array(np.where(unseen, 0, 1), mask=~waits))
    return having(events, reason=reason, **pick(states, np.where(waits, -1, nearest), _STATE))


def _match_uids(scrap: pa.Table, states: pa.Table) -> pa.Table:
    """Give each scrap message that names a UID its state, unless that is another customer's."""
    if not len(scrap):
        return scrap
    named = np.asarray(pc.fill_null(pc.index_in(scrap["uid"], states["uid"].combine_chunks()), -1))
    owner = pick(states, named, {"asset": "asset"})["asset"]
    customers = (pc.list_element(pc.split_pattern(a, "/"), 0) for a in (owner, scrap["asset"]))
    allowed = pc.fill_null(pc.equal(*customers), False)
    state = pick(states, np.where(allowed, named, -1), {"aid": "aid", "begin_time": "begin_time"})
    return having(scrap, reason=pc.if_else(allowed, None, NO_UID), **state)


def _serial_links(states: pa.Table, links: pa.Table, pattern: str | None) -> pa.Table:
    """Return the link to its own label that a serial number's state has not sent."""
    if pattern is None:
        return links.slice(0, 0)
    sent = links["uid"].filter(pc.equal(links["aid"], links["parent_aid"])).combine_chunks()
    states = states.filter(
        is_any(states["role"], OPEN) & ~np.asarray(pc.is_in(states["uid"], sent))
    )
    is_serial = re.compile(pattern).fullmatch
    places = zip(states["aid"].to_pylist(), states["asset"].to_pylist(), strict=True)
    serial = [bool(aid and is_serial(aid)) and not is_storage(asset) for aid, asset in places]
    kept = states.select(["asset", "aid", "uid", "time", "begin_time"])
    unlinked = widen(kept.filter(pa.array(serial, pa.bool_())))
    return having(unlinked, kind="link", origin="serial", parent_aid=unlinked["aid"])
