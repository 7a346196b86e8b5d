"""What can be exported, and how to tell what has changed in it since an earlier export.

An export remembers the Delta files that it was made from. Files never change, so the rows that
have come and gone are the difference between the files added and the files removed. A compaction
thus changes no row, and a correction only its own.
"""

from dataclasses import dataclass
from datetime import datetime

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
    """SQL for rows, and those of its columns that depend on the data."""

    sql: str
    columns: tuple[wide.Column, ...] = ()


@dataclass(frozen=True)
class Changes:
    """SQL for the keys to delete, and for the rows to insert after that."""

    stale: str
    fresh: str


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

    def rows(self, view: View, start: datetime | None = None, end: datetime | None = None) -> Rows:
        if (start or end) and not self.table.time:
            raise InputError(f"{self.table.name} has no time to choose by. Drop --from and --to.")
        return Rows(f"FROM {view.table(self.table, start, end)}")

    def changes(self, view: View, rows: Rows, before: Files) -> Changes:
        gone, come = _difference(view, self.table, before)
        return Changes(f"SELECT {', '.join(map(quoted, self.key))} FROM {gone}", f"FROM {come}")


class PartsWithTags:
    """A row a part, with a column for each tag and each parent's product."""

    name = WIDE
    inputs = (PARTS, PART_TAGS, PART_LINKS)
    key = ("UID",)

    def rows(self, view: View, start: datetime | None = None, end: datetime | None = None) -> Rows:
        parts = wide.parts_between(view, start, end)
        columns = wide.columns_of(view, parts)
        return Rows(wide.select(view, parts, columns), columns)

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
        return Changes(stale, wide.select(view, parts, rows.columns))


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
