"""Part graphs, built in batches from columns of visits."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any

import networkx as nx
import numpy as np
import pyarrow as pa

from millpond.core.tables import arrays
from millpond.rca.columns import Ints
from millpond.rca.data import maps, values
from millpond.rca.data.genealogy import Members

BATCH_PARTS = 256  # Their visits become Python objects together.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

type Visit = dict[str, Any]
type Node = tuple[str, str, int]


def build(
    visits: pa.Table, members: Members, keys: pa.Array, rows: Ints, cutoff: Ints
) -> Iterator[nx.DiGraph]:
    """Yield the graph of each of these rows of a cohort, with the visits up to its cutoff."""
    member = arrays.to_numpy(visits["member"]).astype(np.int64)
    order = np.lexsort((arrays.to_numpy(visits["time"]), member))
    visit_starts = np.searchsorted(member[order], np.arange(members.count + 1))
    by_row = np.argsort(members.row, kind="stable")
    row_starts = np.searchsorted(members.row[by_row], np.arange(members.count + 1))
    visits = visits.combine_chunks()
    for start in range(0, len(rows), BATCH_PARTS):
        some = rows[start : start + BATCH_PARTS]
        needed = np.unique(members.member[by_row[_ranges(row_starts, some)]])
        history = _histories(values.take(visits, order[_ranges(visit_starts, needed)]))
        ends = cutoff[start : start + BATCH_PARTS].tolist()
        for part_id, end in zip(values.take(keys, some).to_pylist(), ends, strict=True):
            yield _graph(part_id, end, history)


def _ranges(starts: Ints, chosen: Ints) -> Ints:
    return values.spans(starts[chosen], starts[chosen + 1] - starts[chosen])


def _histories(visits: pa.Table) -> dict[str, list[tuple[int, Node, Visit, Sequence[str]]]]:
    """Return each part's visits in order: the time, the node, its attributes and the parents."""

    def listed(name: str) -> list[Any]:
        present = name in visits.column_names
        return list(visits[name].to_pylist()) if present else [None] * len(visits)

    histories: dict[str, list[tuple[int, Node, Visit, Sequence[str]]]] = {}
    attempts: dict[tuple[str, str], int] = {}
    names = ("part_id", "station", "time", "end_time", "machine", "tool", "product", "parents")
    for part_id, station, time, end, machine, tool, product, parents, numbers, labels in zip(
        *map(listed, names), _dicts(visits["numbers"]), _dicts(visits["labels"]), strict=True
    ):
        attempt = attempts[part_id, station] = attempts.get((part_id, station), 0) + 1
        visit = {
            "part_id": part_id,
            "station": station,
            "attempt": attempt,
            "time": _EPOCH + timedelta(microseconds=time),
            "end_time": None if end is None else _EPOCH + timedelta(microseconds=end),
            "machine": machine or labels.get("machine"),
            "tool": tool or labels.get("tool"),
            "product": product,
            "numbers": numbers,
            "labels": labels,
        }
        entry = (time, (part_id, station, attempt), visit, parents or ())
        histories.setdefault(part_id, []).append(entry)
    return histories


def _dicts(column: pa.ChunkedArray) -> list[dict[str, Any]]:
    """Arrow's own conversion makes a tuple and a new string of every entry, 20 times slower."""
    offsets, keys, items = maps.entries(arrays.whole(column))
    place, distinct = values.encode(keys)
    names = np.array(distinct.to_pylist(), dtype=object)[place].tolist()
    is_number = values.is_number(items.type)
    found = values.as_floats(items).tolist() if is_number else items.to_pylist()
    return [dict(zip(names[a:b], found[a:b], strict=True)) for a, b in pairwise(offsets.tolist())]


def _graph(
    part_id: str, cutoff: int, history: dict[str, list[tuple[int, Node, Visit, Sequence[str]]]]
) -> nx.DiGraph:
    nodes: list[tuple[Node, Visit]] = []
    edges: list[tuple[Node, Node]] = []
    added: dict[str, list[tuple[int, Node]] | None] = {}

    def add(member: str) -> None:
        added[member] = None  # While it is open, a link back to it would close a loop.
        chain: list[tuple[int, Node]] = []
        for time, node, visit, parents in history.get(member, ()):
            if time > cutoff:
                break
            for parent in filter(None, parents):
                if parent not in added:
                    add(parent)
                if before := added[parent]:
                    last = next((n for t, n in reversed(before) if t <= time), before[0][1])
                    edges.append((last, node))
            nodes.append((node, visit))
            if chain:
                edges.append((chain[-1][1], node))
            chain.append((time, node))
        if not chain:
            chain.append((0, (member, "", 0)))
            nodes.append((chain[0][1], _unvisited(member)))
        added[member] = chain

    add(part_id)
    graph = nx.DiGraph(part_id=part_id)
    graph.add_nodes_from(nodes)
    graph.add_edges_from(edges)
    return graph


def _unvisited(part_id: str) -> Visit:
    """A supplier's lot, of which only the id is known."""
    unknown = dict.fromkeys(("time", "end_time", "machine", "tool", "product"))
    return {"part_id": part_id, "station": "", "attempt": 0, **unknown, "numbers": {}, "labels": {}}
