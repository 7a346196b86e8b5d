"""The one shape that states, tags, links and scrap take while they are being resolved.

An event's `kind` is `state`, `tag`, `link`, `scrap`, `scrap_uid` or `restart`. Its `home` is the
table that holds it, and its `role` is why it takes part in a refine.
"""

from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from millpond.pipelines.tables.parts import (
    PART_EVENTS,
    PART_LINKS,
    PART_TAGS,
    PARTS,
    PENDING,
    RESTARTS,
)
from millpond.pipelines.tables.schema import BOOLEAN, DOUBLE, STRING, TIME, Table

type Indices = NDArray[np.int64]
type Mask = NDArray[np.bool_]

# What a message, or a contextualiser, says.
SAID = pa.schema(
    [
        *((name, STRING) for name in ("kind", "origin", "asset", "aid", "uid")),
        ("time", TIME),
        ("end_time", TIME),
        ("name", STRING),
        ("number", DOUBLE),
        *((name, STRING) for name in ("text", "parent_aid", "product")),
        ("made_as_scrap", BOOLEAN),
    ]
)
EVENTS = pa.schema(
    [
        *SAID,
        *((name, TIME) for name in ("begin_time", "next_time", "last_time")),
        *((name, BOOLEAN) for name in ("is_scrap", "first_use")),
        *((name, STRING) for name in ("part_id", "parent_uid", "reason", "home", "role")),
    ]
)

NEW = "new"  # From this refine's messages.
SCOPE = "scope"  # Stored, and to be resolved again.
DEPENDENT = "dependent"  # A stored link of which only the parent may change.
CONTEXT = "context"  # A stored state that can't change, but that others may refer to.
WITHDRAWN = "withdrawn"  # Stored, from a contextualiser whose raw values have changed.
OPEN = "open"  # A state or link between the two passes.
ADD, REMOVE = "add", "remove"  # What a refine comes to.

HOMES = (PARTS, PART_TAGS, PART_LINKS, PART_EVENTS, PENDING, RESTARTS)
# The kind that all rows of a table have.
KIND_OF = {PARTS: "state", PART_TAGS: "tag", PART_LINKS: "link", RESTARTS: "restart"}
_RENAMED = {
    PART_LINKS: {
        "child_uid": "uid",
        "child_aid": "aid",
        "parent_part_id": "part_id",
        "lot_of": "product",
    },
    RESTARTS: {"time": "end_time", "missing": "name"},
}
_TIME_DIGITS = 11  # Milliseconds in hex, which last until the year 2527.


def stored_as(table: Table) -> dict[str, str]:
    """Return, for each field of an event that a table holds, the table's column."""
    renamed = _RENAMED.get(table, {})
    fields = {renamed.get(name, name): name for name in table.names if name != "row_id"}
    return {"time": "begin_time"} | fields


def uid_of(asset: str, aid: str | None, begin_us: int) -> str:
    """Return a state's UID. Time leads, so that files and pages of one time can be skipped."""
    key = f"{len(asset)}:{asset}:{begin_us}:{aid or ''}"
    digest = blake2b(key.encode(), digest_size=11).hexdigest()
    return f"{begin_us // 1000:011x}{digest[:21]}"


def time_in(uid: str) -> int:
    """Return the millisecond in which a state began, in microseconds."""
    return int(uid[:_TIME_DIGITS], 16) * 1000


def from_rows(rows: Sequence[tuple[Any, ...]], names: Sequence[str], schema: pa.Schema) -> pa.Table:
    """Return tuples of the named fields as a table. Times are in microseconds."""
    columns = zip(*rows, strict=True) if rows else ([] for _ in names)
    given = {
        name: pa.array(values, schema.field(name).type)
        for name, values in zip(names, columns, strict=True)
    }
    return widen(pa.table(given), schema)


def widen(rows: pa.Table, schema: pa.Schema = EVENTS) -> pa.Table:
    """Return exactly the schema's columns. An absent one is null."""
    present = set(rows.column_names)
    columns = [
        rows[field.name] if field.name in present else pa.nulls(len(rows), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def having(rows: pa.Table, **values: Any) -> pa.Table:
    """Return rows with these columns set, each to an array or to one value."""
    for name, value in values.items():
        field = EVENTS.field(name)
        if isinstance(value, np.ndarray):
            value = pa.array(value, field.type)
        elif not isinstance(value, pa.Array | pa.ChunkedArray):
            value = pa.repeat(pa.scalar(value, field.type), len(rows))
        rows = rows.set_column(rows.schema.get_field_index(name), field, value)
    return rows


def only(rows: pa.Table, wanted: Mask) -> pa.Table:
    """Filter events. Most columns of one kind of event are null throughout, and cost nothing."""
    if wanted.all():
        return rows
    filled = [name for name in rows.column_names if rows[name].null_count < len(rows)]
    return widen(rows.select(filled).take(np.flatnonzero(wanted)))


def is_any(column: pa.ChunkedArray, *values: str) -> Mask:
    return np.asarray(pc.is_in(column, pa.array(values, STRING)))


def micros(column: pa.ChunkedArray) -> Indices:
    """Return times as microseconds, and -1 for null."""
    return np.asarray(pc.fill_null(column.cast(pa.int64()), -1))


def codes(*columns: pa.ChunkedArray) -> list[Indices]:
    """Number the values of several columns alike. Null is a value."""
    joined = pa.chunked_array([chunk for column in columns for chunk in column.chunks], STRING)
    encoded = pc.dictionary_encode(joined.combine_chunks(), null_encoding="encode")
    ends = np.cumsum([len(column) for column in columns])
    return np.split(np.asarray(encoded.indices).astype(np.int64), ends[:-1])


def pick(rows: pa.Table, indices: Indices, fields: Mapping[str, str]) -> dict[str, Any]:
    """Return some fields of the rows at these indices, under other names; null for index -1."""
    chosen = pa.array(indices, mask=indices < 0)
    return {name: rows[field].take(chosen) for name, field in fields.items()}


def housed(rows: pa.Table, table: Table) -> pa.Table:
    """Return events as they read back from this table."""
    kept = {"kind", *stored_as(table)}
    return having(widen(rows.select(sorted(kept))), home=table.name)


def changes(before: pa.Table, after: pa.Table) -> pa.Table:
    """Return the rows to add and to remove, to turn one set of housed events into another."""
    after = having(after, role=ADD)
    if not len(before):
        return after
    both = pa.concat_tables([having(before, role=REMOVE), after])
    fields = [name for name in EVENTS.names if name != "role"]
    seen = both.group_by(fields, use_threads=False).aggregate([("role", "min"), ("role", "max")])
    differing = seen.filter(pc.equal(seen["role_min"], seen["role_max"]))
    return widen(differing.rename_columns({"role_min": "role"}))
