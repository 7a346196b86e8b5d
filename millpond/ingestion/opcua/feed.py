"""The work on a live subscription: spool what comes, mend holes, and watch for a collapse."""

import asyncio
import random
import time

import numpy as np
from asyncua import ua

from millpond.core.config.collection import OpcUaConfig
from millpond.ingestion import wire
from millpond.ingestion.opcua import audit, history, publishing
from millpond.ingestion.opcua.decode import MALFORMED, Integers, Values, decode
from millpond.ingestion.opcua.ledger import Ledger
from millpond.ingestion.opcua.overflow import Backlog
from millpond.ingestion.opcua.roster import Roster
from millpond.ingestion.opcua.session import Session
from millpond.ingestion.opcua.state import Hole, Subscription
from millpond.ingestion.opcua.values import Cell, Types

# A value can be stamped a little before the server has it to send.
_MARGIN_US = 1_000_000
# With nothing to spool, progress is saved this rarely, to spare an SD card.
_IDLE_SAVE_SECONDS = 10
_AUDIT_SECONDS = 60
_PAUSE_SHARE = 0.9  # Of the publishing interval.


class CollapseError(Exception):
    """The server delivers far less than it would at a slower rate."""

    def __init__(self, since_us: int | None) -> None:
        self.since_us = since_us


class Feed:
    def __init__(
        self,
        config: OpcUaConfig,
        session: Session,
        ledger: Ledger,
        roster: Roster,
        subscription: Subscription,
    ) -> None:
        self._session, self._ledger, self._roster = session, ledger, roster
        self._subscription, self._groups = subscription, config.all_groups
        self._items, self._progress = ledger.setup.items, ledger.progress
        self._types = Types(session)
        self._backlog: Backlog | None = None
        self._delivered: Integers = np.zeros(0, np.int64)
        self._last_round_us = 0
        self.has_delivered = False

    async def pump(self, stop: asyncio.Event) -> None:
        """Spool deliveries until `stop`. The server hears of each only once it is on disk."""
        stored: set[int] = set()
        saved = time.monotonic()
        while await self._wait_for_room(stop):
            is_last = stop.is_set()  # Only a request sent after the stop brings all before it.
            arguments = self._subscription, self._progress.next_sequence, stored
            delivery = await publishing.receive(self._session, *arguments)
            self.has_delivered = True
            values = decode(delivery.runs) if delivery.runs else None
            self._enter(delivery, values, await self._cells(values) if values else {})
            if values or delivery.sequences or time.monotonic() - saved > _IDLE_SAVE_SECONDS:
                await self._ledger.save()
                saved = time.monotonic()
            stored = delivery.sequences
            if not delivery.has_more:
                if is_last and self._ledger.cause is None:
                    return
                # Asking at once would only get a second, small delivery from some servers.
                pause = _PAUSE_SHARE * self._subscription.publishing_ms / 1000
                await asyncio.sleep(min(pause, 1) - (time.monotonic() - delivery.arrival))

    async def mend_holes(self) -> None:
        """Fill each hole from history, and record a gap for the tags that it can't answer for."""
        while True:
            while self._progress.holes:
                await self._mend(self._progress.holes[0])
                await self._ledger.save()
            await asyncio.sleep(0.5)

    async def watch_delivery(self) -> None:
        """Raise CollapseError when two audits in a row find that a slower rate would give more."""
        strikes, wait, sound_us = 0, 1.0, self._progress.covered_us
        while slower_ms := self._ledger.setup.next_step_ms:
            await asyncio.sleep(0 if strikes else wait)
            began_us = self._progress.covered_us
            strikes = strikes + 1 if await self._is_starved(slower_ms) else 0
            if strikes > 1:
                raise CollapseError(sound_us)
            sound_us = sound_us if strikes else began_us
            wait = min(4 * wait, _AUDIT_SECONDS)

    async def _wait_for_room(self, stop: asyncio.Event) -> bool:
        """Leave values in the server's queues while the spool is full."""
        while self._ledger.spool.is_full:
            self._ledger.cause = "the spool was full"
            if stop.is_set():
                return False
            await self._session.now_us()  # Keeps the session alive.
            await asyncio.sleep(0.5)
        return True

    async def _cells(self, values: Values) -> dict[int, Cell]:
        return await self._types.cells(values, self._roster.node, len(self._items))

    def _enter(
        self, delivery: publishing.Delivery, values: Values | None, cells: dict[int, Cell]
    ) -> None:
        """Enter a delivery all at once, so that no save can come between its parts."""
        ledger, progress = self._ledger, self._progress
        if delivery.has_loss:
            ledger.add_hole(delivery.last_us, "the server could not send a message again")
        if values:
            ledger.add_samples(values, cells)
            if not values.is_whole:
                ledger.add_hole(delivery.last_us, "part of a message could not be decoded")
            self._look_for_losses(delivery, values)
        progress.next_sequence = delivery.next_sequence
        if not delivery.has_more:
            # A server may end a round with newer values still queued. The next round has those.
            if settled_us := self._last_round_us if delivery.sequences else delivery.last_us:
                progress.covered_us, ledger.cause = settled_us - _MARGIN_US, None
            self._last_round_us, self._backlog = delivery.last_us, None
            ledger.clock_offset_us = delivery.last_us - wire.now_us()

    def _look_for_losses(self, delivery: publishing.Delivery, values: Values) -> None:
        ledger, count = self._ledger, len(self._items)
        self._backlog = self._backlog or Backlog(
            ledger.queues, delivery.first_us, bool(ledger.cause)
        )
        handles, end_us = self._backlog.add(values)
        ledger.flagged.note(values)
        if handles:
            end_us = end_us if end_us > (self._progress.covered_us or 0) else delivery.last_us
            tags = [self._items[handle].tag for handle in handles]
            ledger.add_hole(end_us, "the server's queue was full", tags)
        is_ours = values.handle < count
        unknown = values.handle[is_ours & (values.status == ua.StatusCodes.BadNodeIdUnknown)]
        self._roster.lose(unknown.tolist(), self._progress.covered_us or delivery.first_us)
        delivered = np.bincount(values.handle[is_ours], minlength=count)
        delivered[: len(self._delivered)] += self._delivered
        self._delivered = delivered

    async def _mend(self, hole: Hole) -> None:
        asked = None if hole.tags is None else set(hole.tags)
        handles = [h for h, item in enumerate(self._items) if asked is None or item.tag in asked]
        filled = set()
        try:
            kept = await history.kept_for(self._session, [self._roster.node(h) for h in handles])
            for handle, is_kept in zip(handles, kept, strict=True):
                if is_kept and await self._fill(handle, hole) and not hole.is_server_fault:
                    filled.add(handle)
        except (TimeoutError, ua.UaError):
            pass  # What is left becomes a gap.
        left = [self._items[handle].tag for handle in handles if handle not in filled]
        self._ledger.add_gap(hole.model_copy(update={"tags": left}) if filled else hole)
        self._progress.holes.remove(hole)

    async def _fill(self, handle: int, hole: Hole) -> bool:
        """Spool a tag's history in a hole, and say whether that is all there was."""
        node = self._roster.node(handle)
        try:
            async for values in history.read(
                self._session, node, handle, hole.start_us, hole.end_us
            ):
                self._ledger.flagged.restore(handle, values)
                self._ledger.add_samples(values, await self._cells(values))
                await self._ledger.save()
                while self._ledger.spool.is_full:
                    await asyncio.sleep(0.5)
            return await history.reaches_back(self._session, node, hole.start_us)
        except MALFORMED:
            return False

    async def _is_starved(self, slower_ms: float) -> bool:
        """Audit the busiest and some other tags, of the groups that take every change."""
        before = self._delivered
        handles = [
            handle
            for handle, item in enumerate(self._items[: len(before)])
            if item.id is not None and self._groups[item.group].takes_every_change
        ]
        handles.sort(key=lambda handle: -before[handle])
        half = audit.WATCHED_TAGS // 2
        handles = handles[:half] + random.sample(handles[half:], min(half, len(handles[half:])))
        if not handles:
            return False
        try:
            changes = await audit.count_changes(
                self._session, [self._roster.node(h) for h in handles]
            )
        except MALFORMED:
            return False
        end_us = await self._session.now_us()
        while (self._progress.covered_us or 0) < end_us:
            await asyncio.sleep(0.5)
        # A server that says how slowly it samples has not collapsed. Some just echo this interval.
        stated = [self._items[handle].sampling_ms for handle in handles]
        sampling_ms = [
            slower_ms if ms == self._subscription.publishing_ms else max(slower_ms, ms)
            for ms in stated
        ]
        delivered = self._delivered[handles] - before[handles]
        return audit.has_collapsed(changes, delivered.tolist(), sampling_ms)
