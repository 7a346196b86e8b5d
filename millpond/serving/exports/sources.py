"""What can be exported, and how to tell what has changed in it since an earlier export.

An export remembers the Delta files that it was made from. Files never change, so the rows that
have come and gone are the difference between the files added and the files removed. A compaction
thus changes no row, and a correction only its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa

from millpond.core.errors import InputError, suggest
from millpond.pipelines.tables import all_tables
from millpond.pipelines.tables.parts import PART_LINKS, PART_TAGS, PARTS
from millpond.pipelines.tables.schema import Table
from millpond.serving import wide
from millpond.serving.view import View, quoted

WIDE = "parts_with_tags"

type Files = dict[str, list[str]]  # By table.


@dataclass(frozen=True)
class Rows:
    """Rows that are read when `batches` is. `columns` are those that depend on the data."""

    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]
    columns: tuple[wide.Column, ...] = ()


@dataclass(frozen=True)
class Changes:
    """The keys to delete, and the rows to insert after that."""

    stale: Iterator[pa.RecordBatch]
    fresh: Iterator[pa.RecordBatch]


@dataclass(frozen=True)
class LakeTable:
    """A silver or gold table, as it is."""

    table: Table

    @property
    def name(self) -> str:
        return self.table.name.replace(".", "_")

    @property
    def inputs(self) -> tuple[Table, ...]:
        return (self.table,)

    @property
    def key(self) -> tuple[str, ...]:
        return self.table.key

    def rows(
        self,
        view: View,
        start: datetime | None = None,
        end: datetime | None = None,
        *,
        in_order: bool = False,
    ) -> Rows:
        if (start or end) and not self.table.time:
            raise InputError(f"{self.table.name} has no time to choose by. Drop --from and --to.")
        order = f"ORDER BY {', '.join(map(quoted, self.key))}" if in_order and self.key else ""
        rows = view.stream(f"FROM {view.table(self.table, start, end)} {order}")
        return Rows(self.table.arrow_schema, rows)

    def changes(self, view: View, rows: Rows, before: Files) -> Changes:
        gone, come = _difference(view, self.table, before)
        keys = ", ".join(map(quoted, self.key))
        return Changes(view.stream(f"SELECT {keys} FROM {gone}"), view.stream(f"FROM {come}"))


class PartsWithTags:
    """A row a part, with a column for each tag and each parent's product."""

    name = WIDE
    inputs = (PARTS, PART_TAGS, PART_LINKS)
    key = ("UID",)

    def rows(
        self,
        view: View,
        start: datetime | None = None,
        end: datetime | None = None,
        *,
        in_order: bool = False,
    ) -> Rows:
        parts = wide.parts_between(view, start, end)
        columns = wide.columns_of(view, parts)
        return Rows(wide.schema(columns), wide.batches(view, parts, columns), columns)

    def changes(self, view: View, rows: Rows, before: Files) -> Changes:
        def changed(table: Table, column: str) -> str:
            return " UNION ".join(
                f"SELECT {column} FROM {side}" for side in _difference(view, table, before)
            )

        uids = view.query(f"""
            WITH states AS ({changed(PARTS, "uid")})
            SELECT uid AS "UID" FROM states
            UNION {changed(PART_TAGS, "uid")} UNION {changed(PART_LINKS, "child_uid")}
            UNION SELECT child_uid FROM {view.table(PART_LINKS)} WHERE parent_uid IN (FROM states)
        """)
        stale = f"FROM {view.hold('changed_parts', uids)}"
        parts = f"(FROM {view.table(PARTS)} WHERE uid IN ({stale}))"
        return Changes(view.stream(stale), wide.batches(view, parts, rows.columns))


type Source = LakeTable | PartsWithTags


def find_source(name: str) -> Source:
    """Return the table or view that a user named."""
    sources: dict[str, Source] = {WIDE: PartsWithTags()}
    sources |= {key: LakeTable(t) for key, t in all_tables().items() if t.layer != "bronze"}
    if name.lower() not in sources:
        raise InputError(f"'{name}' is no silver or gold table. {suggest(name, sources)}")
    return sources[name.lower()]


def _difference(view: View, table: Table, before: Files) -> tuple[str, str]:
    """Return SQL for the rows that have gone since `before`, and for those that have come."""
    then, now = set(before[table.name]), set(view.snapshot(table).files)
    removed, added = view.files(table, sorted(then - now)), view.files(table, sorted(now - then))
    if then <= now:
        return removed, added
    return f"(FROM {removed} EXCEPT ALL FROM {added})", f"(FROM {added} EXCEPT ALL FROM {removed})"
