"""Which sub-assemblies and lots went into each part, at any depth."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.errors import InputError
from millpond.core.tables import arrays
from millpond.rca.columns import Ints
from millpond.rca.data import values

MOST_LEVELS = 100
ALWAYS = np.iinfo(np.int64).min  # when a part joined itself


@dataclass(frozen=True, eq=False)
class Members:
    """The parts of a cohort and all that went into them, each known by a number.

    The cohort's own parts have their rows as numbers. `member`, `row` and `joined` list, in order
    of member, each row that a member is in and since when. So a lot is stored once, however many
    parts it went into.
    """

    count: int
    member: Ints
    row: Ints
    joined: Ints

    def rows_of(self, members: Ints) -> tuple[Ints, Ints]:
        """Pair the place of each of these members with each of its entries."""
        starts = np.searchsorted(self.member, np.arange(self.count + 1))
        counts = starts[members + 1] - starts[members]
        return np.repeat(np.arange(len(members)), counts), values.spans(starts[members], counts)


class Links:
    """Every joining of a parent to a part, from visits' `part_id`, `time` and `parents`."""

    def __init__(self, visits: pa.Table) -> None:
        parents = arrays.whole(visits["parents"])
        visit = arrays.to_numpy(pc.list_parent_indices(parents))
        named = parents.flatten().cast(pa.string())
        codes, self.ids = values.encode(pa.concat_arrays([arrays.whole(visits["part_id"]), named]))
        child, parent = codes[: len(visits)][visit], codes[len(visits) :]
        real = np.flatnonzero((child != parent) & arrays.to_numpy(named.is_valid()))
        real = real[np.argsort(child[real], kind="stable")]
        self.parent, self.time = parent[real], arrays.to_numpy(visits["time"])[visit[real]]
        self.starts = np.searchsorted(child[real], np.arange(len(self.ids) + 1))

    def parents(self) -> pa.Array:
        """Return the ids that went into another part."""
        return values.take(self.ids, np.flatnonzero(np.bincount(self.parent)))

    def members(self, keys: pa.Array) -> tuple[pa.Array, Members]:
        """Return the ids of these parts and of all that went into them, and how they belong."""
        width = len(self.ids) + 1
        own = values.places_in(keys, self.ids)
        row = np.flatnonzero(own >= 0)
        node, joined = own[row], np.full(len(row), ALWAYS)
        seen, found = row * width + node, []
        for _ in range(MOST_LEVELS):
            counts = self.starts[node + 1] - self.starts[node]
            link = values.spans(self.starts[node], counts)
            pair = np.repeat(row, counts) * width + self.parent[link]
            joined = np.maximum(np.repeat(joined, counts), self.time[link])
            order = np.lexsort((joined, pair))
            order = order[values.changes(pair[order])]
            # What was met before is not followed again, so a loop in the data ends.
            order = order[seen.take(np.searchsorted(seen, pair[order]), mode="clip") != pair[order]]
            (row, node), joined = np.divmod(pair[order], width), joined[order]
            found.append((row, node, joined))
            if not len(order):
                break
            seen = np.sort(np.concatenate([seen, pair[order]]))
        else:
            raise InputError(f"`parents` nests more than {MOST_LEVELS} levels deep.")

        row, node, joined = (np.concatenate(each) for each in zip(*found, strict=True))
        number = np.full(width, -1)
        number[own[own >= 0]] = np.flatnonzero(own >= 0)
        others = np.flatnonzero((np.bincount(node, minlength=width) > 0) & (number < 0))
        number[others] = len(keys) + np.arange(len(others))
        ids = pa.concat_arrays([keys, values.take(self.ids, others)])
        itself = alone(len(keys))
        member = np.concatenate([itself.member, number[node]])
        order = np.argsort(member, kind="stable")
        row, joined = np.append(itself.row, row), np.append(itself.joined, joined)
        return ids, Members(len(ids), member[order], row[order], joined[order])


def alone(parts: int) -> Members:
    """Return the members of parts that nothing went into."""
    return Members(parts, np.arange(parts), np.arange(parts), np.full(parts, ALWAYS))
