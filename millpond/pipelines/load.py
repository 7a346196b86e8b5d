"""What the steps of one refine share: the new bronze rows, and what each step has touched."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from millpond.core.config import Config
from millpond.pipelines.conditions import HOUR_US, Span, one_of
from millpond.pipelines.lake import Lake
from millpond.pipelines.messages import parse_topic
from millpond.pipelines.tables.schema import Table
from millpond.pipelines.tables.streams import MESSAGES, REJECTS

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

SCRATCH = "scratch/refine"


class Load:
    """One refine's work.

    After a crash the same bronze rows come again, with any that have arrived since. So a step
    must be safe to repeat, and must `touch` what its input concerns, not what it found changed.
    """

    def __init__(
        self, config: Config, lake: Lake, batches: Mapping[str, range], memory: dict[str, Any]
    ) -> None:
        self.memory = memory  # JSON by step, kept if the refine succeeds and lost in a rebuild.
        self.config = config
        self.lake = lake
        self.counts: Counter[str] = Counter()  # By what was counted, for the summary.
        self.rejects: list[DataFrame] = []
        self._batches = batches
        self._touched: defaultdict[str, list[Span]] = defaultdict(list)

    def new(self, table: Table) -> DataFrame | None:
        """Return a bronze table's rows that are not refined yet, or None if there are none."""
        if not (batches := self._batches.get(table.name)):
            return None
        return self.lake.read(table).where(f"batch BETWEEN {batches[0]} AND {batches[-1]}")

    @cached_property
    def topics(self) -> dict[tuple[str, str], int]:
        """The number of new messages by kind and topic."""
        if (messages := self.new(MESSAGES)) is None:
            return {}
        counted = messages.groupBy("kind", "topic").count().collect()
        return {(kind, topic): count for kind, topic, count in counted}

    def of_kind(self, *kinds: str) -> DataFrame | None:
        """Return the new messages of these kinds, or None if there are none."""
        if all(kind not in kinds for kind, _ in self.topics):
            return None
        messages = self.new(MESSAGES)
        return None if messages is None else messages.where(one_of("kind", kinds))

    def messages(self, *types: str) -> DataFrame | None:
        """Return the new messages whose topics are of these types, or None if there are none."""
        topics = [
            topic
            for kind, topic in self.topics
            if kind == "message" and parse_topic(topic).type in types
        ]
        messages = self.of_kind("message") if topics else None
        return None if messages is None else messages.where(one_of("topic", topics))

    def stage(self, rows: DataFrame) -> DataFrame:
        """Compute rows once, for use until this refine ends."""
        return self.lake.stage(rows, SCRATCH)

    def reject(self, rows: DataFrame) -> None:
        """Record rows with the columns of silver.rejects. They are written with all the others."""
        self.rejects.append(REJECTS.conform(rows))

    def touch(self, table: Table, spans: Iterable[Span]) -> None:
        """Tell later steps where a table may have changed."""
        self._touched[table.name].extend(spans)

    def touched(self, table: Table) -> list[Span]:
        return self._touched[table.name]


def spans_of(rows: DataFrame, time: str = "time") -> list[Span]:
    """Return the spans that rows cover: one for each asset, if they have one, and hour."""
    from pyspark.sql import functions as F

    microseconds = F.unix_micros(time)
    asset = F.col("asset") if "asset" in rows.columns else F.lit("")
    hours = rows.where(F.col(time).isNotNull()).groupBy(asset, F.floor(microseconds / HOUR_US))
    extents = hours.agg(F.min(microseconds), F.max(microseconds)).collect()
    return [Span(asset or "", start, end) for asset, _, start, end in extents]
