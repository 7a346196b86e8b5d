"""Parts as one wide table: a row a part, a column for each tag and each parent's product."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.pipelines.tables.parts import PART_LINKS, PART_TAGS, PARTS
from millpond.pipelines.tables.schema import DOUBLE, STRING
from millpond.serving.view import BATCH_ROWS, TooLargeError, View, instant

MAX_COLUMNS = 1500  # PostgreSQL allows 1,600.
BATCH_CELLS = 2_000_000
NAME_BYTES = 63  # PostgreSQL cuts a longer name short.
FIXED = {
    "UID": "uid",
    "AID": "aid",
    "Asset": "asset",
    "TimestampBegin": "begin_time",
    "TimestampEnd": "end_time",
    "ProductID": "product",
    "IsScrap": "is_scrap",
}


@dataclass(frozen=True)
class Column:
    """A tag's numbers, a tag's texts, or the label of the `place`-th parent of a product."""

    name: str
    kind: Literal["number", "text", "parent"]
    of: str
    place: int = 1

    @property
    def meaning(self) -> str:
        return f"{self.kind} {self.place} {self.of}"


def parts_between(view: View, start: datetime | None, end: datetime | None) -> str:
    """Return SQL for the parts whose span meets this one. With no end, a part is an instant."""
    if start is None:
        return view.table(PARTS, end=end)
    snapshot = view.snapshot(PARTS)
    files = snapshot.holding("begin_time", start, end)
    files |= snapshot.holding("begin_time", None, end) & snapshot.holding("end_time", start, None)
    return f"""(
        FROM {view.files(PARTS, files)} WHERE greatest(begin_time, end_time) >= {instant(start)}
        AND {f"begin_time <= {instant(end)}" if end else "true"})"""


def tags_of(parts: str, tags: str) -> str:
    """Return SQL for the last value of each tag on these parts."""
    return f"""(
        SELECT uid, name, arg_max_null(number, (time, number, text)) AS number,
            arg_max_null(text, (time, number, text)) AS text
        FROM {tags} WHERE uid IN (SELECT uid FROM {parts}) GROUP BY ALL)"""


def parents_of(parts: str, links: str, parents: str) -> str:
    """Return SQL for these parts' parents, numbered by label within each product."""
    return f"""(
        SELECT child_uid AS uid, coalesce(product, '') AS product, aid,
            row_number() OVER (
                PARTITION BY child_uid, coalesce(product, '') ORDER BY aid, parent_uid) AS place
        FROM {links} JOIN {parents} ON parent_uid = uid
        WHERE child_uid IN (SELECT uid FROM {parts}))"""


def columns_of(view: View, parts: str) -> tuple[Column, ...]:
    """Return the columns that these parts need, under names that any SQL database can hold."""
    tags = view.rows(f"""
        SELECT name, count(number) > 0 OR count(text) = 0 AS number, count(text) > 0 AS text
        FROM {view.table(PART_TAGS)} WHERE uid IN (SELECT uid FROM {parts})
        GROUP BY ALL ORDER BY name LIMIT {MAX_COLUMNS + 1}""")
    products = view.rows(f"""
        SELECT product, unnest(range(1, least(max(count), {MAX_COLUMNS + 1}) + 1)) AS place FROM (
            SELECT coalesce(product, '') AS product, count(*) AS count
            FROM {view.table(PART_LINKS)} JOIN {view.table(PARTS)} ON parent_uid = uid
            WHERE child_uid IN (SELECT uid FROM {parts}) GROUP BY child_uid, 1)
        GROUP BY product ORDER BY product, place LIMIT {MAX_COLUMNS + 1}""")
    names = Names(FIXED, NAME_BYTES)
    columns = [
        Column(names.take(tag["name"], kind), kind, tag["name"])
        for tag in tags
        for kind in ("number", "text")
        if tag[kind]
    ]
    columns += [Column(names.parent(**row), "parent", *row.values()) for row in products]
    if len(columns) > MAX_COLUMNS:
        raise TooLargeError(
            f"These parts have more than {MAX_COLUMNS:,} tags and parents' products. "
            "Choose fewer assets, or take silver.part_tags, which has a row a tag."
        )
    return tuple(columns)


def schema(columns: tuple[Column, ...]) -> pa.Schema:
    fixed = [(name, PARTS.arrow_schema.field(source).type) for name, source in FIXED.items()]
    return pa.schema(fixed + [(c.name, DOUBLE if c.kind == "number" else STRING) for c in columns])


def batches(view: View, parts: str, columns: tuple[Column, ...]) -> Iterator[pa.RecordBatch]:
    """Yield the wide table of these parts in order of uid, in memory that a batch bounds."""
    view.store("wide_parts", f"SELECT {', '.join(FIXED.values())} FROM {parts} ORDER BY uid")
    numbered = parents_of("wide_parts", view.table(PART_LINKS), view.table(PARTS))
    view.store("wide_parents", f"FROM {numbered} ORDER BY uid")
    size = min(BATCH_ROWS, BATCH_CELLS // (len(columns) + 1))
    for first in range(0, view.value("SELECT count(*) FROM wide_parts"), size):
        rows = view.query(f"FROM wide_parts WHERE rowid BETWEEN {first} AND {first + size - 1}")
        held = view.hold("wide_rows", rows)
        near = view.around(PART_TAGS, "uid", rows["uid"])
        tags = view.query(f"FROM {tags_of(held, near)}").combine_chunks()
        parents = view.query(f"""
            SELECT uid, place || ' ' || product AS name, aid FROM wide_parents
            WHERE uid IN (SELECT uid FROM {held})""")
        tag_rows, parent_rows = (_positions(cells, rows["uid"]) for cells in (tags, parents))
        arrays = rows.columns + [
            parents["aid"].take(parent_rows(f"{column.place} {column.of}"))
            if column.kind == "parent"
            else tags[column.kind].take(tag_rows(column.of))
            for column in columns
        ]
        yield from pa.table(arrays, schema(columns).names).cast(schema(columns)).to_batches()


def _positions(cells: pa.Table, uids: pa.ChunkedArray) -> Callable[[str], pa.Array]:
    """Return a function that gives, for a name, each part's row of `cells` or null."""
    names = cells["name"].combine_chunks().dictionary_encode(null_encoding="encode")
    codes = {name: code for code, name in enumerate(names.dictionary.to_pylist())}
    grid = np.full((len(codes) + 1, len(uids)), -1, np.int32)  # The last is for an absent name.
    parts = pc.index_in(cells["uid"], uids.combine_chunks()).to_numpy()
    grid[names.indices.to_numpy(), parts] = np.arange(len(cells))
    return lambda name: pa.array(found := grid[codes.get(name, -1)], mask=found < 0)


class Names:
    """Hands out column names, each once. With a limit of bytes, letter case is no difference."""

    def __init__(self, taken: Iterable[str], max_bytes: int | None = None) -> None:
        self._max_bytes = max_bytes
        self._taken = set(map(self._folded, taken))

    def take(self, wanted: str, kind: str) -> str:
        """Return the name, or where that is taken, the name with what kind of column it is."""
        suffix, attempt = "", 0
        while not (name := self._fitted(wanted, suffix)) or self._folded(name) in self._taken:
            attempt += 1
            suffix = f" ({kind})" if attempt == 1 else f" ({kind} {attempt})"
        self._taken.add(self._folded(name))
        return name

    def parent(self, product: str, place: int) -> str:
        return self.take((product or "parent") + (f"_{place}" if place > 1 else ""), "parent")

    def _fitted(self, name: str, suffix: str) -> str:
        if self._max_bytes is None:
            return name + suffix
        # SQLAlchemy takes `%(name)s` for a parameter even inside a quoted name.
        whole = name.replace("\0", "\ufffd").replace("%(", "% (").encode()
        return (whole[: self._max_bytes - len(suffix)].decode(errors="ignore") + suffix).strip()

    def _folded(self, name: str) -> str:
        return name.casefold() if self._max_bytes else name
