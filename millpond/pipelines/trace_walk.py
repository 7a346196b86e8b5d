"""Following links through the lake, a level at a time, with reads that skip other times."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.tables.arrays import from_numpy, strings, to_bytes, whole
from millpond.pipelines import serials
from millpond.pipelines.reader import literal
from millpond.pipelines.tables.parts import PART_LINKS, PARTS
from millpond.pipelines.tables.schema import Table

STATE = ("uid", "aid", "asset", "product", "begin_time", "end_time", "is_scrap", "part_id")
_LINK = ("child_uid", "parent_uid")
_TIME_DIGITS = 6  # UIDs that share this many began within the same 17 minutes.
_MOST_RANGES = 16  # In one condition: more cost more to plan than they save.


class Reader(Protocol):
    """A `LakeReader`, or anything that reads a table as it does."""

    def read(
        self, table: Table, columns: Sequence[str] | None = None, where: str | None = None
    ) -> pa.Table: ...


def walk(reader: Reader, roots: list[str], *, is_forward: bool) -> tuple[pa.Table, pa.Table]:
    """Return the states that these lead to, each with its `depth`, and the links on the way."""
    near, far = reversed(_LINK) if is_forward else _LINK
    implied, checked = no_rows(PART_LINKS, _LINK), strings([])
    while True:
        levels, found = [strings(roots)], [no_rows(PART_LINKS, _LINK)]
        while len(last := levels[-1]):
            sent = matching(reader, PART_LINKS, _LINK, near, last)
            found.append(pa.concat_tables([sent, implied.filter(pc.is_in(implied[near], last))]))
            levels.append(_without(pc.unique(found[-1][far]), pa.concat_arrays(levels)))
        uids = pa.concat_arrays(levels)
        parts = matching(reader, PARTS, STATE, "uid", uids)
        labels = _without(pc.unique(parts["aid"]).drop_null(), checked)
        if not len(more := _implied_links(reader, labels)):
            break
        implied, checked = pa.concat_tables([implied, more]), pa.concat_arrays([checked, labels])
    depths = from_numpy(np.repeat(np.arange(len(levels), dtype=np.int32), [*map(len, levels)]))
    parts = parts.append_column("depth", depths.take(pc.index_in(parts["uid"], uids)))
    return ordered_by(parts, "depth", "uid"), ordered_by(pa.concat_tables(found), *_LINK)


def _implied_links(reader: Reader, labels: pa.Array) -> pa.Table:
    """Return the links between the stations of these labels that no message has made."""
    either = f"{_among(labels)} AND ({serials.UNLINKED} OR {serials.CAME_AGAIN})"
    marked = reader.read(PARTS, ["aid", "part_id"], either)
    reused = marked["aid"].filter(pc.equal(marked["aid"], marked["part_id"]))
    labels = _without(labels.filter(pc.is_in(labels, whole(marked["aid"]))), whole(reused))
    if not len(labels):
        return no_rows(PART_LINKS, _LINK)
    states = reader.read(PARTS, serials.STATE, _among(labels))
    states = states.filter(pc.is_in(states["aid"], labels))
    used = matching(reader, PART_LINKS, ["parent_uid"], "parent_uid", whole(states["uid"]))
    journeys = serials.journeys(states, set(used["parent_uid"].to_pylist()))
    pairs = [pair for journey in journeys for pair in pairwise(s["uid"] for s in journey)]
    children, parents = [child for _, child in pairs], [parent for parent, _ in pairs]
    return pa.table({"child_uid": strings(children), "parent_uid": strings(parents)})


def _among(labels: pa.Array) -> str:
    """Return a condition that holds for these labels: a range for each series of them."""
    series = defaultdict(list)
    for label in labels.to_pylist():
        series[label[:2], len(label)].append(label)
    groups = [*series.values()] if len(series) <= _MOST_RANGES else [labels.to_pylist()]
    ranges = (f"aid >= {literal(min(some))} AND aid <= {literal(max(some))}" for some in groups)
    return f"({' OR '.join(ranges) or 'false'})"


def _without(values: pa.Array, others: pa.Array) -> pa.Array:
    return values.filter(pc.invert(pc.is_in(values, others)))


def matching(
    reader: Reader, table: Table, columns: Sequence[str], key: str, uids: pa.Array
) -> pa.Table:
    """Return the rows whose key is one of these UIDs."""
    if not len(uids):
        return no_rows(table, columns)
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


def ordered_by(rows: pa.Table, *columns: str) -> pa.Table:
    return rows.sort_by([(name, "ascending") for name in columns])


def no_rows(table: Table, columns: Sequence[str]) -> pa.Table:
    return pa.table({name: pa.nulls(0, table.arrow_schema.field(name).type) for name in columns})
