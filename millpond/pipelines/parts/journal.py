"""One refine's changes to the part tables, written down first so that a crash can't split them.

An event may move between tables, and each table is a commit of its own. After a crash the changes
are applied again, so the next refine starts from tables that agree.
"""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING, Any

from millpond.core.spark import literal_path
from millpond.pipelines.conditions import HOUR_US, Span, during
from millpond.pipelines.load import Load
from millpond.pipelines.refine import STEP_FILES
from millpond.pipelines.tables import all_tables
from millpond.pipelines.tables.parts import PART_LINKS, PART_TAGS, PARTS, PENDING
from millpond.pipelines.tables.schema import Table, spark_schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

FOLDER = f"{STEP_FILES}/parts"
_STATE = f"{STEP_FILES}/parts.json"
# Small enough that a late message rewrites little, and a trace reads little.
ROWS_A_FILE = 500_000
_COUNTED = {
    PARTS: "part states",
    PART_TAGS: "part tags",
    PART_LINKS: "part links",
    PENDING: "messages that wait for a part (silver.pending)",
}


class Journal:
    """The changes being applied, and the spans that later steps have yet to see through."""

    def __init__(self, load: Load) -> None:
        self._load = load
        self._spans: list[list[Any]] = []  # Table, asset, start, end.

    def recover(self) -> None:
        """Finish what a refine that did not succeed had begun."""
        state = self._load.lake.storage.read_state(_STATE)
        if state.get("id") in (None, self._load.memory.get("parts")):
            return
        self._load.memory["parts"] = state["id"]
        self._touch(state["spans"])
        if state["changes"]:
            self._apply(state["changes"], again=True)

    def commit(self, changes: Sequence[str]) -> None:
        """Apply the events to add and remove that are in these folders, named from the root."""
        self._load.memory["parts"] = uuid.uuid4().hex
        self._write(changes)
        self._apply(changes, again=False)

    def _write(self, changes: Sequence[str]) -> None:
        state = {"id": self._load.memory["parts"], "changes": changes, "spans": self._spans}
        self._load.lake.storage.write_state(_STATE, state)

    def _touch(self, spans: list[list[Any]]) -> None:
        self._spans += spans
        for name, *span in spans:
            self._load.touch(all_tables()[name], [Span(*span)])

    def _apply(self, folders: Sequence[str], *, again: bool) -> None:
        from pyspark.sql import functions as F

        from millpond.pipelines.parts.events import ADD, EVENTS, HOMES, REMOVE

        lake = self._load.lake
        reader = lake.spark.read.schema(spark_schema(EVENTS))
        events = reader.parquet(*(literal_path(lake.storage.url(name)) for name in folders))
        events = events.where(F.col("role").isin(ADD, REMOVE))
        # A restart is known by the time at which it happened.
        time = F.unix_micros(F.expr("IF(kind = 'restart', end_time, coalesce(begin_time, time))"))
        hours = events.groupBy("home", "role", "asset", F.floor(time / HOUR_US))
        summary = hours.agg(F.min(time).alias("start"), F.max(time).alias("end"), F.count("*"))
        summaries = summary.collect()
        for table in HOMES:
            if not (found := [row for row in summaries if row.home == table.name]):
                continue
            added, removed = (sum(r[-1] for r in found if r.role == role) for role in (ADD, REMOVE))
            spans = [Span(row.asset, row.start, row.end) for row in found]
            rows = events.where(F.col("home") == table.name)
            new = in_files(_as_rows(rows.where(F.col("role") == ADD), table), table, added)
            if removed or again:
                gone = _as_rows(rows.where(F.col("role") == REMOVE), table)
                lake.merge(table, new, gone if removed else None, _within(table, spans))
            else:
                lake.append(table, new)
            self._touch([[table.name, *astuple(span)] for span in spans])
            if table in _COUNTED and added > removed:
                self._load.counts[_COUNTED[table]] += added - removed
        self._write([])
        lake.storage.remove_folder(FOLDER)


def _as_rows(events: DataFrame, table: Table) -> DataFrame:
    from pyspark.sql import functions as F

    from millpond.pipelines.parts.events import stored_as

    columns = {column: F.col(field) for field, column in stored_as(table).items()}
    if "row_id" in table.names:
        # A hash skips nulls, so a mark keeps each value to its place.
        said = ("kind", "origin", "asset", "aid", "uid", "time", "name", "number", "text")
        marked = (part for name in (*said, "parent_aid") for part in (F.lit(name), F.col(name)))
        columns["row_id"] = F.xxhash64(*marked)
    return events.select(*(value.alias(name) for name, value in columns.items()))


def _within(table: Table, spans: Sequence[Span]) -> str:
    if table == PENDING:
        return "true"
    column = "begin_time" if table.cluster else "time"
    return during(column, ((span.start_us, span.end_us) for span in spans))


def in_files(rows: DataFrame, table: Table, count: int) -> DataFrame:
    """Arrange rows as files that each hold one stretch of time, in the table's order."""
    files = -(-count // ROWS_A_FILE)
    rows = rows.repartitionByRange(files, table.time) if files > 1 else rows.coalesce(1)
    return rows.sortWithinPartitions(*table.cluster or table.key)
