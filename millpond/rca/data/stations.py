"""One station's visits as features of each part, as they stood before the part's test."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.tables import arrays
from millpond.rca.columns import Column, Floats, Ints
from millpond.rca.data import maps, values
from millpond.rca.data.genealogy import Members
from millpond.rca.data.source import Group, Reading, View

ASSIGNMENTS = ("machine", "tool", "product")  # optional columns of a visit
MOST_COMPONENTS = 4  # of one part that passed the same station; the others' names end in #2, #3...
_MOST_PREFIXES = 12
_REMARKS = 0.2  # A name with a smaller share of text than this is a number with remarks.


@dataclass(frozen=True, eq=False)
class Picks:
    """The visits that count for each part of a view, latest first.

    `back` counts the later visits of the same component, and `slot` the components ahead of it.
    """

    parts: int
    position: Ints
    visit: Ints
    back: Ints
    slot: Ints
    is_feeder: bool

    def gather(self, columns: Sequence[Column], slot: int = 0) -> list[Column]:
        """Return each part's latest value of columns that have one value for each visit."""
        chosen = np.flatnonzero(self.slot == slot)
        latest, earlier = chosen[self.back[chosen] == 0], chosen[self.back[chosen] > 0]
        visit = np.full(self.parts, -1)
        visit[self.position[latest]] = self.visit[latest]
        unvisited = np.flatnonzero(visit < 0)
        gathered = []
        for column in columns:
            each = column.values[visit]
            each[unvisited] = np.nan
            # What the latest visit didn't record stands from an earlier one.
            if len(fills := earlier[np.isnan(each[self.position[earlier]])]):
                fills = fills[~np.isnan(column.values[self.visit[fills]])]
                fills = fills[values.changes(self.position[fills])]
                each[self.position[fills]] = column.values[self.visit[fills]]
            name = f"{column.name}#{slot + 1}" if slot else column.name
            gathered.append(replace(column, name=name, values=each))
        return gathered


def pick(member: Ints, time: Ints, members: Members, view: View) -> Picks:
    """Return the visits that each part, or what was in it by then, made up to its cutoff."""
    visit, entry = members.rows_of(member)
    position = np.full(members.count, -1)
    position[view.rows] = np.arange(len(view.rows))
    row = members.row[entry]
    position = position[row]
    known = (position >= 0) & (
        np.maximum(time[visit], members.joined[entry]) <= view.cutoff[position]
    )
    visit, position, row = visit[known], position[known], row[known]
    order = np.lexsort((-time[visit], member[visit], position))
    visit, position, row = visit[order], position[order], row[order]
    new_part = values.changes(position)
    new_component = new_part | values.changes(member[visit])
    index, components = np.arange(len(visit)), np.cumsum(new_component)
    back = index - np.maximum.accumulate(np.where(new_component, index, 0))
    slot = components - np.maximum.accumulate(np.where(new_part, components, 0))
    return Picks(len(view.rows), position, visit, back, slot, not (member[visit] == row).any())


class Station:
    """A station's visits, with each name as a column. They need `member` in place of `part_id`.

    Of `numbers`, only `keys` are kept, if they are given.
    """

    def __init__(
        self, name: str, batches: Iterable[pa.RecordBatch], reading: Reading, keys: list[str] | None
    ) -> None:
        self.name, self.reading = name, reading
        narrow = []

        def numbers() -> Iterator[pa.Array]:
            for batch in batches:
                # Copied, since on Spark all of a batch's columns lie in one buffer.
                narrow.append(pa.concat_batches([batch.drop_columns("numbers")]))
                yield batch["numbers"] if keys is None else maps.only(batch["numbers"], keys)

        floats = dict(sorted(maps.numbers(numbers()).items()))
        visits = pa.Table.from_batches(narrow)
        self.member = arrays.to_numpy(visits["member"]).astype(np.int64)
        self.time = arrays.to_numpy(visits["time"])

        texts = maps.texts(arrays.whole(visits["labels"]))
        texts |= _parents(visits, list(texts.values()))
        for each in ASSIGNMENTS:
            if each in visits.column_names and visits[each].null_count < len(visits):
                texts[each] = arrays.whole(visits[each])
        if "end_time" in visits.column_names:
            floats.setdefault(
                "dwell_time", (values.as_floats(visits["end_time"]) - self.time) / 1e6
            )
        self.columns = list(
            values.with_margins(list(self._typed(floats, texts)), reading.tolerances)
        )

    def group(self, members: Members, view: View, share: float) -> Group:
        """Return the station's features for one target's parts."""
        picks = pick(self.member, self.time, members, view)
        if not len(picks.visit):
            return Group(
                [], share, aside={self.name: "after the test, or not on these parts' route"}
            )
        times = Column("", self.name, self.time.astype(np.float64))
        when = picks.gather([times])[0].values
        visited = ~np.isnan(when)
        repeats = np.bincount(picks.position, picks.back > 0, picks.parts)
        built_in = [
            Column(f"{self.name}.visited", self.name, visited * 1.0, ("no", "yes")),
            Column(f"{self.name}.rework_count", self.name, np.where(visited, repeats, np.nan)),
            values.shift(f"{self.name}.shift", self.name, when, self.reading.timezone),
        ]
        recorded = {column.name for column in self.columns}
        columns = [column for column in built_in if column.name not in recorded]
        for slot in range(min(int(picks.slot.max()) + 1, MOST_COMPONENTS)):
            columns += picks.gather(self.columns, slot)
        lead_time = float(np.median((view.cutoff - when)[visited])) / 1e6
        return Group(columns, share, self.name, lead_time, picks.is_feeder)

    def _typed(self, floats: dict[str, Floats], texts: dict[str, pa.Array]) -> Iterator[Column]:
        for key, text in sorted(texts.items()):
            if key in floats:
                present = ~np.isnan(floats[key])
                if len(text) - text.null_count < _REMARKS * present.sum() and _varies(floats[key]):
                    continue
                spelled = arrays.from_numpy(floats.pop(key), present).cast(pa.string())
                text = pc.coalesce(text, spelled)
            if column := values.as_column(f"{self.name}.{key}", self.name, text):
                yield column
        for key, numbers in floats.items():
            yield Column(f"{self.name}.{key}", self.name, numbers)


def _varies(numbers: Floats) -> bool:
    return len(np.unique(numbers[:10_000])) > 12


def _parents(visits: pa.Table, labels: list[pa.Array]) -> dict[str, pa.Array]:
    """Return what was joined in at each visit, by kind, unless a label already says so."""
    if "parents" not in visits.column_names:
        return {}
    lists = arrays.whole(visits["parents"])
    ids, visit = lists.flatten(), arrays.to_numpy(pc.list_parent_indices(lists))
    new = arrays.to_numpy(ids.is_valid()).copy()
    for label in labels if len(ids) else ():
        new &= ~arrays.to_numpy(pc.equal(ids, values.take(label, visit)))
    ids, visit = values.take(ids, np.flatnonzero(new)), visit[new]
    if not len(ids):
        return {}
    codes, distinct = values.encode(ids)
    leading = [re.split(r"[\W\d_]", each, maxsplit=1)[0] for each in distinct.to_pylist()]
    prefixes, kind = np.unique(leading, return_inverse=True)
    if len(prefixes) > _MOST_PREFIXES:
        prefixes, kind = np.array([""]), kind * 0
    found = {}
    for number, prefix in enumerate(prefixes):
        left = np.flatnonzero(kind[codes] == number)
        for slot in range(2 * MOST_COMPONENTS):
            if not len(left):
                break
            first = values.changes(visit[left])
            rows = np.full(len(visits), -1)
            rows[visit[left[first]]] = left[first]
            name = f"parent[{prefix}]" if prefix else "parent"
            found[f"{name}_{slot + 1}" if slot else name] = values.take(ids, rows)
            left = left[~first]
    return found
