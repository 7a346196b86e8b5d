"""What new events can change, and the two passes over just that.

The queries are plain SQL, for either engine. Each reads a stored table through a
condition on times and labels, so that files and pages of the past are skipped.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from millpond.core.config.parts import PartsConfig
from millpond.pipelines.conditions import Span, during, instant
from millpond.pipelines.parts.attaching import attach
from millpond.pipelines.parts.engines import Engine
from millpond.pipelines.parts.events import (
    CONTEXT,
    DEPENDENT,
    EVENTS,
    HOMES,
    KIND_OF,
    NEW,
    OPEN,
    SAID,
    SCOPE,
    WITHDRAWN,
    stored_as,
)
from millpond.pipelines.parts.linking import link
from millpond.pipelines.tables.parts import PART_EVENTS, PART_LINKS, PARTS, PENDING
from millpond.pipelines.tables.schema import BOOLEAN, DOUBLE, STRING, TIME, Table

_SQL_TYPES = {STRING: "STRING", TIME: "TIMESTAMP", DOUBLE: "DOUBLE", BOOLEAN: "BOOLEAN"}
_MOST_RANGES = 32  # Of labels in one condition: more cost more to plan than they save.
_SAME = "IS NOT DISTINCT FROM"  # A container whose label never came has a null one.


@dataclass(frozen=True)
class _Labels:
    """Ranges that hold some labels, and the earliest time at which those are of interest."""

    ranges: Sequence[tuple[str | None, str | None]]
    earliest: str
    quote: Callable[[str], str]

    def condition(self, column: str) -> str:
        ranges = sorted((low, high) for low, high in self.ranges if low and high)
        terms = [f"{column} IS NULL"] if len(ranges) < len(self.ranges) else []
        size = len(ranges) // _MOST_RANGES + 1
        for start in range(0, len(ranges), size):
            lows, highs = zip(*ranges[start : start + size], strict=True)
            terms.append(f"{column} BETWEEN {self.quote(min(lows))} AND {self.quote(max(highs))}")
        return f"({' OR '.join(terms) or 'false'})"

    @property
    def current(self) -> str:
        """A condition on their states: those that were a label's latest at that time, or since."""
        return f"(next_time IS NULL OR next_time >= {self.earliest} OR end_time >= {self.earliest})"


@dataclass(frozen=True)
class Resolver:
    """One refine's resolution. What a contextualiser made within `redone` is made anew."""

    engine: Engine
    settings: PartsConfig
    redone: Sequence[Span] = ()
    everything: bool = False  # The settings have changed, so every stored state is resolved again.

    def changes(self, said: str) -> list[str]:
        """Return views of what to add and remove, given a view of what was newly said."""
        inputs = _select(
            {name: name for name in SAID.names} | {"role": f"'{NEW}'"},
            f"{said} WHERE kind <> 'reject'",
        )
        inputs = self._with_labels_of_uids(inputs)
        stored = None
        if any(self.engine.stored(table, "false") for table in (PARTS, PENDING)):
            stored = self._affected(inputs)
            inputs += f" UNION ALL SELECT * FROM {stored} WHERE role <> '{DEPENDENT}'"
        attached = self.engine.keep_by("aid", inputs, partial(attach, settings=self.settings))
        onward = f"SELECT * FROM {attached} WHERE role IN ('{OPEN}', '{CONTEXT}', '{WITHDRAWN}')"
        if stored:
            onward += f" UNION ALL SELECT * FROM {stored} WHERE role = '{DEPENDENT}'"
            onward += f" UNION ALL {self._possible_parents(onward)}"
        return [attached, self.engine.keep_by("coalesce(parent_aid, aid)", onward, link)]

    def _with_labels_of_uids(self, new: str) -> str:
        """Give scrap that names a UID, new or waiting, the label of that state of its customer."""
        waiting = self._stored(PENDING, "kind = 'scrap_uid'", role=NEW)
        scrap = f"SELECT * FROM ({new}) WHERE kind = 'scrap_uid' UNION ALL {waiting}"
        hours = f"SELECT min(time), max(time) FROM ({scrap}) GROUP BY date_trunc('hour', time)"
        if not (times := self._collect(hours)):
            return new
        began = during("begin_time", ((first, last + 999) for first, last in times))
        states = f"""
            SELECT DISTINCT uid, aid, asset FROM (
                SELECT * FROM ({new}) WHERE kind = 'state' UNION ALL {self._stored(PARTS, began)}
            ) SEMI JOIN ({scrap}) USING (uid)"""
        fields = {name: f"e.{name}" for name in ("kind", "origin", "asset", "uid", "time", "role")}
        fields |= {"aid": "s.aid", "begin_time": "CASE WHEN s.uid IS NOT NULL THEN e.time END"}
        same = "e.uid = s.uid AND split_part(e.asset, '/', 1) = split_part(s.asset, '/', 1)"
        named = _select(fields, f"({scrap}) e LEFT JOIN ({states}) s ON {same}")
        return (
            f"SELECT * FROM ({new}) WHERE kind <> 'scrap_uid' "
            f"UNION ALL SELECT * FROM {self.engine.keep(named)}"
        )

    def _affected(self, new: str) -> str:
        """Return a view of the stored events that the new ones can change, or that those need."""
        # An event within the limit of one state can move to another within the limit of the event.
        margin = f"INTERVAL {int(2 * self.settings.match_seconds) + 1} SECOND"
        again = self._stored(PARTS, "true" if self.everything else self._was_redone())
        touched = self.engine.keep(f"""
            SELECT aid, asset, min(time) - {margin} AS since,
                bool_or(kind = 'state' OR coalesce(aid = parent_aid, false)) AS reshaped,
                bool_or(kind = 'state') AND lower(asset) LIKE '%/storage' AS stocked
            FROM ({new} UNION ALL {again})
            WHERE kind <> 'scrap_uid' OR begin_time IS NOT NULL
            GROUP BY aid, asset""")
        labels = self._labels(touched)
        scope = self._scope(touched, labels)
        extents = self._collect(f"""
            SELECT min(CASE WHEN newest >= cut THEN cut END),
                max(CASE WHEN newest >= cut THEN newest END), min(cut), min(reshaped_from)
            FROM {scope} GROUP BY date_trunc('hour', cut)""")
        spans = [(first, last) for first, last, *_ in extents if first is not None]
        reshaped = [time for *_, time in extents if time is not None]
        if extents:
            labels = replace(labels, earliest=instant(min(cut for _, _, cut, _ in extents)))

        in_scope = during("begin_time", spans)
        child_of = labels.condition("parent_aid")
        dependent = f"{child_of} AND last_time >= {instant(min(reshaped))}" if reshaped else "false"
        conditions = dict.fromkeys(HOMES, in_scope) | {
            PARTS: f"{labels.condition('aid')} AND {labels.current}",
            PART_LINKS: f"{in_scope} OR {dependent}",
            PART_EVENTS: f"{in_scope} OR {dependent}",
            PENDING: f"{labels.condition('aid')} OR {child_of} OR kind = 'scrap_uid'",
        }
        stored = _union(
            self._stored(table, condition, labels=touched if table == PARTS else "")
            for table, condition in conditions.items()
        )
        role = f"""CASE
            WHEN {self._was_redone("e.", "time")} THEN '{WITHDRAWN}'
            WHEN e.kind = 'scrap_uid' AND e.begin_time IS NULL THEN '{WITHDRAWN}'
            WHEN coalesce(e.begin_time, own.cut) >= own.cut THEN '{SCOPE}'
            WHEN e.kind = 'state' AND coalesce(e.next_time, own.cut) >= own.cut THEN '{CONTEXT}'
            WHEN coalesce(e.last_time, e.begin_time) >= parent.reshaped_from
                OR e.uid IS NOT NULL AND e.parent_uid IS NULL AND parent.stocked
            THEN '{DEPENDENT}' END"""
        joined = f"""({stored}) e
            LEFT JOIN {scope} own ON e.aid {_SAME} own.aid
            LEFT JOIN {scope} parent ON e.parent_aid = parent.aid"""
        fields = {name: f"e.{name}" for name in EVENTS.names} | {"role": role}
        return self.engine.keep(f"SELECT * FROM ({_select(fields, joined)}) WHERE role IS NOT NULL")

    def _scope(self, touched: str, labels: _Labels) -> str:
        """Return a view of the labels to resolve again.

        A label's states from `cut` on are resolved again, with all that belongs to them. That
        takes in those near a new event; the one before at its asset, which may no longer be the
        label's only use; and those that link to a later state of their own label. From
        `reshaped_from` on, the links of other labels to this one may change; and if it is newly
        `stocked` in storage, so may any link that waits for it.
        """
        current = f"{labels.condition('aid')} AND {labels.current}"
        states = self._stored(PARTS, current, labels=touched)
        own_label = f"aid = parent_aid AND {labels.condition('aid')}"
        own_links = _union(
            [
                self._stored(
                    PART_LINKS,
                    f"child_aid = parent_aid AND {labels.condition('parent_aid')} "
                    f"AND last_time >= {labels.earliest}",
                ),
                self._stored(PENDING, f"{own_label} AND uid IS NOT NULL"),
            ]
        )
        return self.engine.keep(f"""
            WITH labels AS (
                SELECT aid, min(since) AS since, bool_or(reshaped) AS reshaped,
                    bool_or(stocked) AS stocked
                FROM {touched} GROUP BY aid
            ), stored AS (
                SELECT l.aid, e.begin_time, CASE
                    WHEN e.kind = 'link' THEN coalesce(e.last_time >= l.since, l.stocked)
                    WHEN greatest(e.begin_time, e.end_time) >= l.since THEN true
                    WHEN t.asset IS NOT NULL AND coalesce(e.next_time >= l.since, true)
                    THEN true END AS taken,
                    e.kind = 'link' OR e.first_use OR e.end_time >= l.since AS reshapes
                FROM ({states} UNION ALL {own_links}) e
                JOIN labels l ON e.aid {_SAME} l.aid
                LEFT JOIN {touched} t ON e.aid {_SAME} t.aid AND e.asset = t.asset
            ), reach AS (
                SELECT aid, min(CASE WHEN taken THEN begin_time END) AS oldest,
                    min(CASE WHEN taken AND reshapes THEN begin_time END) AS oldest_reshaped,
                    max(begin_time) AS newest
                FROM stored GROUP BY aid
            )
            SELECT l.aid, least(since, oldest) AS cut, newest, stocked,
                CASE WHEN reshaped THEN least(since, oldest_reshaped) END AS reshaped_from
            FROM labels l LEFT JOIN reach r ON l.aid {_SAME} r.aid""")

    def _possible_parents(self, events: str) -> str:
        """Return a query for the stored states, not among these events, that links can name."""
        wanted = f"""(
            SELECT parent_aid AS aid, min(least(time, begin_time)) AS since FROM ({events})
            WHERE kind = 'link' AND role <> '{WITHDRAWN}' GROUP BY parent_aid)"""
        labels = self._labels(wanted)
        condition = f"{labels.condition('aid')} AND ({labels.current} OR first_use)"
        return f"""
            SELECT e.* FROM ({self._stored(PARTS, condition, CONTEXT, wanted)}) e
            JOIN {wanted} w ON e.aid = w.aid
                AND (e.first_use OR coalesce(e.next_time >= w.since, true))
            ANTI JOIN (SELECT uid FROM ({events}) WHERE kind = 'state') s ON e.uid = s.uid"""

    def _labels(self, view: str) -> _Labels:
        """Summarise a view's labels as a range for each series: serial numbers, lots, carriers."""
        found = self._collect(f"""
            SELECT min(aid), max(aid), min(since) FROM {view}
            GROUP BY substr(aid, 1, 2), length(aid)""")
        earliest = min((since for *_, since in found), default=0)
        return _Labels(
            [(low, high) for low, high, _ in found], instant(earliest), self.engine.quote
        )

    def _collect(self, query: str) -> list[tuple[Any, ...]]:
        """Return a small result, with times in microseconds."""
        columns = (
            column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column
            for column in self.engine.collect(query).columns
        )
        return list(zip(*(column.to_pylist() for column in columns), strict=True))

    def _was_redone(self, prefix: str = "", time: str = "begin_time") -> str:
        terms = (
            f"{prefix}origin = 'rule' AND {prefix}asset = {self.engine.quote(span.asset)} "
            f"AND {prefix}{time} BETWEEN {instant(span.start_us)} AND {instant(span.end_us)}"
            for span in self.redone
        )
        return " OR ".join(terms) or "false"

    def _stored(self, table: Table, condition: str, role: str = SCOPE, labels: str = "") -> str:
        """Return a query for a table's rows as events. The condition is on its own columns."""
        if condition == "false" or not (source := self.engine.stored(table, condition, labels)):
            return _select({}, "(SELECT 1) WHERE false")
        fields = {"home": f"'{table.name}'", "role": f"'{role}'"} | stored_as(table)
        if table in KIND_OF:
            fields["kind"] = f"'{KIND_OF[table]}'"
        return _select(fields, source)


def _select(fields: Mapping[str, str], source: str) -> str:
    """Return a query for events, with these expressions for some fields and null for the rest."""
    columns = (
        f"{fields.get(field.name, f'CAST(NULL AS {_SQL_TYPES[field.type]})')} AS {field.name}"
        for field in EVENTS
    )
    return f"SELECT {', '.join(columns)} FROM {source}"


def _union(queries: Iterable[str]) -> str:
    return " UNION ALL ".join(queries)
