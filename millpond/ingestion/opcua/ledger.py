"""One server's part of the spool: its batches, its gaps, and how far it has come."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from millpond.core.config.collection import OpcUaConfig
from millpond.ingestion import metrics, wire
from millpond.ingestion.opcua.decode import NO_TIME, Integers, Values
from millpond.ingestion.opcua.overflow import Flagged
from millpond.ingestion.opcua.state import Hole, Progress, Setup
from millpond.ingestion.opcua.values import Cell
from millpond.ingestion.retry import log
from millpond.ingestion.spool import Spool

# A hole in more tags than this is recorded as one gap of the whole source.
_GAPS_BY_TAG = 100


class Ledger:
    """Records are numbered as they are added, and `save` commits them along with the state."""

    def __init__(self, config: OpcUaConfig, spool: Spool) -> None:
        self.spool, self.name = spool, config.name
        self._keys = f"opcua setup {self.name}", f"opcua progress {self.name}"
        self.setup = Setup.model_validate_json(spool.recall(self._keys[0]) or "{}")
        self.progress = Progress.model_validate_json(spool.recall(self._keys[1]) or "{}")
        self._stream = wire.Stream(wire.describe(config.name, config.url, config.asset))
        # Why the subscription is unattended, until it has caught up. It explains the holes.
        self.cause: str | None = "the collector was not running"
        self.clock_offset_us = 0  # How far the server's clock is ahead of ours.
        self.flagged = Flagged()
        self._records: list[bytes] = []
        self._logged_us: dict[str, int] = {}
        self.index_items()

    def index_items(self) -> None:
        """Call this after a change to `setup.items`."""
        items = self.setup.items
        self._tags = np.array([item.tag for item in items], object)
        self._units = np.array([item.unit for item in items], object)
        self._groups = list(dict.fromkeys(item.group for item in items))
        # One more entry, of no group, for a handle that we never gave out.
        self._group_of = np.array([*(self._groups.index(item.group) for item in items), -1])
        self.queues = np.array([item.queue for item in items], np.int64)

    async def save(self, with_setup: bool = False) -> None:
        notes = {self._keys[1]: self.progress.model_dump_json()}
        if with_setup:
            notes[self._keys[0]] = self.setup.model_dump_json()
        records, self._records = self._records, []
        await asyncio.wrap_future(self.spool.write(self.name, records, notes))

    def add_samples(self, values: Values, cells: Mapping[int, Cell]) -> None:
        """Add a batch for each group. `cells` has, by row, the values that are no plain number."""
        now_us = wire.now_us()
        columns: dict[str, NDArray[Any]] = {
            "source_time": _or_none(values.source_us - now_us, values.source_us != NO_TIME),
            "server_time": _or_none(values.server_us - now_us, values.server_us != NO_TIME),
            "number": _or_none(values.number, values.is_number),
        }
        if values.status.any():
            columns["status"] = values.status
        for row, cell in cells.items():
            for name, part in zip(("number", "text", "array"), cell, strict=True):
                if part is not None:
                    if name not in columns:
                        columns[name] = np.full(len(values.handle), None, object)
                    columns[name][row] = part
        group_of = self._group_of.take(values.handle, mode="clip")
        for index, group in enumerate(self._groups):
            if len(rows := np.flatnonzero(group_of == index)):
                used, tag = _renumber(values.handle[rows])
                chosen = {"tag": tag} | {name: column[rows] for name, column in columns.items()}
                self._records += self._stream.samples(
                    group,
                    now_us,
                    self._tags[used].tolist(),
                    self._units[used].tolist(),
                    {name: column.tolist() for name, column in chosen.items()},
                )
                metrics.SAMPLES.labels(self.name).inc(len(rows))

    def add_tags(self, group: str | None, tags: Sequence[wire.TagDescription]) -> None:
        self._records += self._stream.tags(group, tags)

    def add_hole(
        self, end_us: int, effect: str, tags: list[str] | None = None, is_server_fault: bool = False
    ) -> None:
        """Note that values are missing, from the last time that is covered."""
        hole = Hole(
            start_us=self.progress.covered_us or end_us,
            end_us=end_us,
            reason=f"{self.cause}; {effect}" if self.cause else effect,
            tags=None if tags is None or len(tags) == len(self.setup.items) else tags,
            is_server_fault=is_server_fault,
        )
        # Holes must not pile up faster than they are mended. The first is being mended now.
        for earlier in self.progress.holes[1:][-1:]:
            if (
                earlier.reason == hole.reason
                and earlier.start_us <= hole.start_us <= earlier.end_us
            ):
                earlier.end_us = max(earlier.end_us, hole.end_us)
                earlier.tags = earlier.tags and hole.tags and sorted({*earlier.tags, *hole.tags})
                return
        self.progress.holes.append(hole)

    def add_gap(self, hole: Hole) -> None:
        few = hole.tags if hole.tags is not None and len(hole.tags) <= _GAPS_BY_TAG else None
        if few == []:  # History had it all.
            return
        for tag in [None] if few is None else few:
            self._records.append(self._stream.gap(tag, hole.start_us, hole.end_us, hole.reason))
            metrics.GAPS.labels(self.name).inc()
        if wire.now_us() - self._logged_us.get(hole.reason, 0) > 60e6:
            self._logged_us[hole.reason] = wire.now_us()
            seconds = max(0, hole.end_us - hole.start_us) / 1e6
            log.warning("%s: gap of %.1f s recorded: %s.", self.name, seconds, hole.reason)


def _renumber(handles: Integers) -> tuple[Integers, Integers]:
    """Return the handles in use, and each row's index into those."""
    is_used = np.bincount(handles) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[handles]


def _or_none(column: NDArray[Any], is_there: NDArray[np.bool_]) -> NDArray[Any]:
    return column if is_there.all() else np.where(is_there, column.astype(object), np.array(None))
