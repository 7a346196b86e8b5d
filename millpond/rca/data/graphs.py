"""Part graphs, built in batches from columns of visits."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any

import networkx as nx
import numpy as np
import pyarrow as pa

from millpond.core.tables import arrays
from millpond.rca.columns import Floats, Ints
from millpond.rca.data import maps, values
from millpond.rca.data.genealogy import Members

BATCH_PARTS = 128  # Their visits become Python objects together.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

type Visit = dict[str, Any]
type Node = tuple[str, str, int]
type Histories = dict[str, list[tuple[int, Node, Visit, Sequence[str]]]]


class Readings(Mapping[str, float]):
    """A visit's numbers. An extractor reads few of them, so they stay in the column until then."""

    __slots__ = ("_places", "_start", "_values")

    def __init__(self, places: dict[str, int], column: Floats, start: int) -> None:
        self._places, self._values, self._start = places, column, start

    def __getitem__(self, name: str) -> float:
        return self._values.item(self._start + self._places[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[type, tuple[dict[str, float]]]:
        return dict, (dict(self),)


class _Numbers:
    """A column of maps. Visits with the same names share one index of them."""

    def __init__(self, column: pa.Array) -> None:
        self.offsets, keys, items = maps.entries(column)
        self.codes, names = values.encode(keys)
        self.names, self.values = names.to_pylist(), values.as_floats(items)

    def of(self, rows: Ints) -> list[Readings]:
        layouts: dict[bytes, dict[str, int]] = {}
        found = []
        for start, end in zip(
            self.offsets[rows].tolist(), self.offsets[rows + 1].tolist(), strict=True
        ):
            codes = self.codes[start:end]
            if (places := layouts.get(layout := codes.tobytes())) is None:
                places = layouts[layout] = {self.names[c]: n for n, c in enumerate(codes.tolist())}
            found.append(Readings(places, self.values, start))
        return found


def build(
    visits: pa.Table, members: Members, keys: pa.Array, rows: Ints, cutoff: Ints
) -> Iterator[nx.DiGraph]:
    """Yield the graph of each of these rows of a cohort, with the visits up to its cutoff."""
    member = arrays.to_numpy(visits["member"]).astype(np.int64)
    order = np.lexsort((arrays.to_numpy(visits["time"]), member))
    visit_starts = np.searchsorted(member[order], np.arange(members.count + 1))
    by_row = np.argsort(members.row, kind="stable")
    row_starts = np.searchsorted(members.row[by_row], np.arange(members.count + 1))
    numbers = _Numbers(arrays.whole(visits["numbers"]))
    visits = visits.drop_columns("numbers").combine_chunks()
    for start in range(0, len(rows), BATCH_PARTS):
        some = rows[start : start + BATCH_PARTS]
        needed = np.unique(members.member[by_row[_ranges(row_starts, some)]])
        chosen = order[_ranges(visit_starts, needed)]
        history = _histories(values.take(visits, chosen), numbers.of(chosen))
        ends = cutoff[start : start + BATCH_PARTS].tolist()
        for part_id, end in zip(values.take(keys, some).to_pylist(), ends, strict=True):
            yield _graph(part_id, end, history)


def _ranges(starts: Ints, chosen: Ints) -> Ints:
    return values.spans(starts[chosen], starts[chosen + 1] - starts[chosen])


def _histories(visits: pa.Table, readings: list[Readings]) -> Histories:
    """Return each part's visits in order: the time, the node, its attributes and the parents."""

    def listed(name: str) -> list[Any]:
        present = name in visits.column_names
        return list(visits[name].to_pylist()) if present else [None] * len(visits)

    histories: Histories = {}
    attempts: dict[tuple[str, str], int] = {}
    names = ("part_id", "station", "time", "end_time", "machine", "tool", "product", "parents")
    for part_id, station, time, end, machine, tool, product, parents, numbers, labels in zip(
        *map(listed, names), readings, _dicts(visits["labels"]), strict=True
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


def _dicts(column: pa.ChunkedArray) -> list[dict[str, str]]:
    offsets, keys, items = maps.entries(arrays.whole(column))
    names, found = keys.to_pylist(), items.to_pylist()
    return [dict(zip(names[a:b], found[a:b], strict=True)) for a, b in pairwise(offsets.tolist())]


def _graph(part_id: str, cutoff: int, history: Histories) -> nx.DiGraph:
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
