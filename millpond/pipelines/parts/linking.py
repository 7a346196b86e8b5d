"""The second pass: each link finds its parent, and each state the physical part that it is of.

It runs on partitions that hold a label's states and all the links that name it as the parent.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.config.parts import is_storage
from millpond.pipelines.parts.events import (
    CONTEXT,
    DEPENDENT,
    OPEN,
    WITHDRAWN,
    Indices,
    Mask,
    changes,
    codes,
    having,
    housed,
    is_any,
    micros,
    pick,
)
from millpond.pipelines.parts.searching import grouped, last_at_most
from millpond.pipelines.tables.parts import PART_EVENTS, PART_LINKS, PARTS, PENDING

NO_PARENT = "no part with the parent's label came before the child, or from storage"


@dataclass(frozen=True)
class _Places:
    """Where and when states are, as numbers. A link stands for its child."""

    label: Indices
    begin: Indices
    order: Indices  # By begin time, then storage first, then asset.
    storage: Mask
    at_location: Indices  # The label within its location.
    at_customer: Indices

    @classmethod
    def of(cls, states: pa.Table, links: pa.Table) -> tuple[Self, Self]:
        both = pa.concat_tables(rows.select(["asset", "begin_time"]) for rows in (states, links))
        names = sorted(
            pc.unique(both["asset"]).to_pylist(), key=lambda name: (not is_storage(name), name)
        )
        asset = np.asarray(pc.index_in(both["asset"], pa.array(names, pa.string())))
        label = np.concatenate(codes(states["aid"], links["parent_aid"]))
        begin = micros(both["begin_time"])
        moment = np.unique(begin, return_inverse=True)[1]

        def within(depth: int) -> Indices:
            paths = ["/".join(name.split("/")[:-1][:depth]) for name in names]
            return label * len(names) + np.unique(paths, return_inverse=True)[1][asset]

        storage = np.array([is_storage(name) for name in names], bool)[asset]
        fields: list[Any] = [
            label,
            begin,
            moment * len(names) + asset,
            storage,
            within(2),
            within(1),
        ]
        cut = len(states)
        return cls(*(field[:cut] for field in fields)), cls(*(field[cut:] for field in fields))


def link(rows: pa.Table) -> pa.Table:
    """Return the changes to states and links."""
    is_state = is_any(rows["kind"], "state")
    states = rows.filter(is_state & is_any(rows["role"], OPEN, CONTEXT))
    links = rows.filter(~is_state & is_any(rows["role"], OPEN, DEPENDENT))
    places, children = _Places.of(states, links)
    parent = _parents(places, children, micros(links["time"]))
    implied = is_any(links["origin"], "serial")  # Such a link holds only if a state came before.
    parent[implied & (np.append(places.order, -1)[parent] > children.order)] = -1
    states = having(states, part_id=_part_ids(states, places, links, parent))

    orphans = links.filter((parent < 0) & ~implied)
    found = parent >= 0
    linked, repeated = _join(
        links.filter(found), children.label[found], states, places, parent[found]
    )
    after = [
        housed(states.filter(is_any(states["role"], OPEN)), PARTS),
        housed(linked, PART_LINKS),
        housed(repeated, PART_EVENTS),
        housed(having(orphans, reason=NO_PARENT), PENDING),
    ]
    before = rows.filter(is_any(rows["role"], WITHDRAWN, DEPENDENT))
    return changes(before, pa.concat_tables(after))


def _parents(states: _Places, children: _Places, link_time: Indices) -> Indices:
    """Return each link's parent, or -1.

    It is the last state with the label that comes before the child, where a state in storage must
    instead have begun by the link's time: first within the child's location, then its customer.
    Failing that, it is the customer's first state in storage with the label.
    """
    by_order = np.argsort(states.order)
    made, stocked = by_order[~states.storage[by_order]], by_order[states.storage[by_order]]

    def last(among: Indices, area: Indices, value: Indices, *query: Indices) -> Indices:
        return np.append(among, -1)[last_at_most(area[among], value[among], *query)]

    order = np.append(states.order, -1)
    parent = np.full(len(link_time), -1)
    for area, wanted in (
        (states.at_location, children.at_location),
        (states.at_customer, children.at_customer),
    ):
        todo = np.flatnonzero(parent < 0)
        earlier = last(made, area, states.order, wanted[todo], children.order[todo] - 1)
        in_stock = last(stocked, area, states.begin, wanted[todo], link_time[todo])
        parent[todo] = np.where(order[earlier] > order[in_stock], earlier, in_stock)
    todo = np.flatnonzero(parent < 0)
    any_time = np.zeros(len(todo), np.int64)
    parent[todo] = last(
        stocked, states.at_customer, -states.order, children.at_customer[todo], any_time
    )
    return parent


def _part_ids(states: pa.Table, places: _Places, links: pa.Table, parent: Indices) -> pa.Array:
    """Return the part of each state. A link to its own label carries a part to its next state."""
    own = np.asarray(pc.fill_null(pc.equal(links["aid"], links["parent_aid"]), False))
    own = own & (parent >= 0) & is_any(links["role"], OPEN)
    child = np.asarray(pc.index_in(links["uid"].filter(own), states["uid"].combine_chunks()))
    latest_last = np.argsort(places.order[parent[own]])
    root = np.arange(len(states))
    root[child[latest_last]] = parent[own][latest_last]
    while not np.array_equal(further := root[root], root):
        root = further

    earliest = np.full(places.label.max(initial=0) + 1, np.iinfo(np.int64).max)
    np.minimum.at(earliest, places.label, places.order)
    later_use = pc.binary_join_element_wise(states["aid"], states["uid"], "#")
    named = pc.if_else(places.order == earliest[places.label], states["aid"], later_use)
    return pc.coalesce(states["part_id"], named, states["uid"]).take(root)


def _join(
    links: pa.Table, label: Indices, states: pa.Table, places: _Places, parent: Indices
) -> tuple[pa.Table, pa.Table]:
    """Return the first link between each child and parent, and those that repeat one."""
    (child,) = codes(links["uid"])
    time = micros(links["time"])
    # All links from a child to one label share `last_time`, so a refine takes them together.
    family = np.unique(grouped(child, label), return_inverse=True)[1]
    last_time = np.zeros(len(links), np.int64)
    depends_on = np.maximum.reduce([time, micros(links["begin_time"]), places.begin[parent]])
    np.maximum.at(last_time, family, depends_on)

    named = pick(states, parent, {"parent_uid": "uid", "part_id": "part_id", "product": "product"})
    named["product"] = pc.if_else(places.storage[parent], pc.fill_null(named["product"], ""), None)
    links = having(links, last_time=last_time[family], **named)
    pair = grouped(child, parent)
    order = np.lexsort((is_any(links["origin"], "rule"), time, pair))
    first = np.diff(pair[order], prepend=-1) != 0
    return links.take(order[first]), links.take(order[~first])
