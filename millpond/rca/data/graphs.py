"""Part graphs, built in batches from columns of visits."""

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import networkx as nx
import numpy as np
import pyarrow as pa

from millpond.core.tables import arrays
from millpond.rca.columns import Floats, Ints
from millpond.rca.data import maps, values
from millpond.rca.data.genealogy import Members

BATCH_PARTS = 128  # Their visits become Python objects together.
_KEPT_LAYOUTS = 2_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

type Visit = dict[str, Any]
type Node = tuple[str, str, int]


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
    """Some visits' numbers. Visits with the same names share one index of them."""

    def __init__(self, column: pa.Array) -> None:
        self.found = maps.Layouts.of(column)
        self.values = values.as_floats(self.found.items)
        self._places = lru_cache(_KEPT_LAYOUTS)(self._index)

    def layouts(self, rows: Ints) -> tuple[list[dict[str, int]], list[int]]:
        """Return the places of each row's names, and where its values start."""
        places = list(map(self._places, self.found.layout[rows].tolist()))
        return places, self.found.offsets[rows].tolist()

    def _index(self, layout: int) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.found.names[layout].as_py() or ())}


class _Histories:
    """Some parts' visits, in order of part and time.

    They stay in flat lists until a graph needs them. Dicts made for a whole batch would live long
    enough to keep the garbage collector busy.
    """

    def __init__(self, visits: pa.Table, numbers: _Numbers, rows: Ints) -> None:
        visits = values.take(visits, rows)

        def listed(name: str, convert: Callable[[pa.Array], list[Any]]) -> list[Any]:
            if name not in visits.column_names or visits[name].null_count == len(visits):
                return [None] * len(visits)
            return convert(arrays.whole(visits[name]))

        self.micros: list[int] = arrays.to_numpy(visits["time"]).tolist()
        self.parents: list[list[str] | None] = listed("parents", _lists)
        self.stations, self.machines, self.tools, self.products = (
            listed(name, _texts) for name in ("station", "machine", "tool", "product")
        )
        self.times, self.ends = listed("time", _datetimes), listed("end_time", _datetimes)
        self.numbers, (self.places, self.starts) = numbers.values, numbers.layouts(rows)
        offsets, keys, items = maps.entries(arrays.whole(visits["labels"]))
        self.offsets, self.keys, self.items = offsets.tolist(), _texts(keys), _texts(items)
        firsts = np.flatnonzero(values.changes(arrays.to_numpy(visits["member"])))
        spans = map(range, firsts.tolist(), [*firsts[1:].tolist(), len(visits)])
        ids = values.take(arrays.whole(visits["part_id"]), firsts).to_pylist()
        self.rows: dict[str, range] = dict(zip(ids, spans, strict=True))

    def visit(self, row: int, part_id: str, attempt: int) -> Visit:
        """Return a node's attributes, which no other graph shares."""
        start, end = self.offsets[row], self.offsets[row + 1]
        labels = {self.keys[at]: self.items[at] for at in range(start, end)} if end > start else {}
        return {
            "part_id": part_id,
            "station": self.stations[row],
            "attempt": attempt,
            "time": self.times[row],
            "end_time": self.ends[row],
            "machine": self.machines[row] or labels.get("machine"),
            "tool": self.tools[row] or labels.get("tool"),
            "product": self.products[row],
            "numbers": Readings(self.places[row], self.numbers, self.starts[row]),
            "labels": labels,
        }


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
        history = _Histories(visits, numbers, chosen)
        ends = cutoff[start : start + BATCH_PARTS].tolist()
        for part_id, end in zip(values.take(keys, some).to_pylist(), ends, strict=True):
            yield _graph(part_id, end, history)


def _ranges(starts: Ints, chosen: Ints) -> Ints:
    return values.spans(starts[chosen], starts[chosen + 1] - starts[chosen])


def _texts(column: pa.Array) -> list[Any]:
    """Texts repeat, so each becomes a Python object only once."""
    codes, distinct = values.encode(column)
    return list(np.array(distinct.to_pylist(), object)[codes].tolist())


def _lists(column: pa.Array) -> list[Any]:
    return list(column.to_pylist()) if len(column.flatten()) else [None] * len(column)


def _datetimes(micros: pa.Array) -> list[Any]:
    since: Any = arrays.to_numpy(micros).astype("timedelta64[us]").astype(object)
    times = since + _EPOCH
    times[arrays.to_numpy(micros.is_null())] = None
    return list(times.tolist())


def _graph(part_id: str, cutoff: int, history: _Histories) -> nx.DiGraph:
    nodes: dict[Node, Visit] = {}
    edges: list[tuple[Node, Node]] = []
    _add(part_id, cutoff, history, nodes, edges, {})
    successors: dict[Node, dict[Node, Any]] = {node: {} for node in nodes}
    predecessors: dict[Node, dict[Node, Any]] = {node: {} for node in nodes}
    for before, after in edges:
        successors[before][after] = predecessors[after][before] = {}
    # `add_nodes_from` would raise and catch an exception for each node, and copy it twice.
    graph = nx.DiGraph.__new__(nx.DiGraph)
    vars(graph).update(graph={"part_id": part_id}, __networkx_cache__={})
    vars(graph).update(_node=nodes, _adj=successors, _succ=successors, _pred=predecessors)
    return graph


def _add(
    member: str,
    cutoff: int,
    history: _Histories,
    nodes: dict[Node, Visit],
    edges: list[tuple[Node, Node]],
    added: dict[str, list[tuple[int, Node]] | None],
) -> None:
    """Add a part's visits, and those of all that went into it."""
    added[member] = None  # While it is open, a link back to it would close a loop.
    chain: list[tuple[int, Node]] = []
    attempts: dict[str, int] = {}
    for row in history.rows.get(member, ()):
        if (time := history.micros[row]) > cutoff:
            break
        station = history.stations[row]
        attempt = attempts[station] = attempts.get(station, 0) + 1
        node = (member, station, attempt)
        for parent in history.parents[row] or ():
            if parent and parent not in added:
                _add(parent, cutoff, history, nodes, edges, added)
            if before := added.get(parent):
                last = next((n for t, n in reversed(before) if t <= time), before[0][1])
                edges.append((last, node))
        nodes[node] = history.visit(row, member, attempt)
        if chain:
            edges.append((chain[-1][1], node))
        chain.append((time, node))
    if not chain:
        chain.append((0, (member, "", 0)))
        nodes[member, "", 0] = _unvisited(member)
    added[member] = chain


def _unvisited(part_id: str) -> Visit:
    """A supplier's lot, of which only the id is known."""
    unknown = dict.fromkeys(("time", "end_time", "machine", "tool", "product"))
    return {"part_id": part_id, "station": "", "attempt": 0, **unknown, "numbers": {}, "labels": {}}
