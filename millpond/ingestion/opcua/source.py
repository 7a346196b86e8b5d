"""One OPC UA server, from connection to connection.

After a break it tries, in turn: the same session, a transfer of the subscription to a new one,
and a new subscription. Only the last leaves a hole.
"""

import asyncio
import contextlib

from asyncua import ua

from millpond.core.config.collection import Group, OpcUaConfig
from millpond.ingestion import metrics, wire
from millpond.ingestion.opcua import items, publishing
from millpond.ingestion.opcua.feed import CollapseError, Feed
from millpond.ingestion.opcua.ledger import Ledger
from millpond.ingestion.opcua.roster import Roster, absences
from millpond.ingestion.opcua.session import LoginError, Session, connect
from millpond.ingestion.opcua.state import Subscription
from millpond.ingestion.opcua.trust import Certificates
from millpond.ingestion.retry import Retry, log
from millpond.ingestion.spool import Spool

# Connections in a row that answer requests but never publish. That, too, is a collapse.
_SILENCES = 2
_LOGIN_RETRY_SECONDS = 60  # Quicker tries could lock the account.
_STOP_SECONDS = 8


class OpcUaSource:
    def __init__(self, config: OpcUaConfig, spool: Spool, certificates: Certificates) -> None:
        self._config, self._certificates = config, certificates
        self._ledger = Ledger(config, spool)
        self._setup, self._progress = self._ledger.setup, self._ledger.progress
        self._retry = Retry(config.name)
        self._stop = asyncio.Event()
        self._feed: Feed | None = None
        self._silences = 0
        self._has_signed_off = False
        settings = config.model_dump_json(include={*Group.model_fields, "groups", "publishing_ms"})
        if settings != self._setup.settings:
            self._setup.settings, self._setup.subscription = settings, None
            self._setup.items, self._setup.absent_since_us = [], {}
            self._ledger.index_items()
        if self._setup.subscription is None:
            self._setup.slowed_to_ms = 0
        self._connected = metrics.CONNECTED.labels(config.name)

    async def run(self) -> None:
        """Collect until `stop`, whatever becomes of the server."""
        while not self._stop.is_set():
            try:
                await self._serve()
            except Exception as error:  # One source's trouble must not end the others.
                while isinstance(error, ExceptionGroup):
                    error = error.exceptions[0]
                delay = self._handle(error)
                self._feed = None
                self._connected.set(0)
                await asyncio.sleep(0 if self._stop.is_set() else delay)

    async def stop(self, running: asyncio.Task[None]) -> None:
        """Take a last delivery if connected, and record all that is known to be missing."""
        self._stop.set()
        if self._feed:
            await asyncio.wait([running], timeout=_STOP_SECONDS)
        running.cancel()
        await asyncio.wait([running])
        ledger, setup = self._ledger, self._setup
        now_us = wire.now_us() + ledger.clock_offset_us
        if not self._has_signed_off and self._progress.covered_us:
            ledger.add_hole(now_us, "the collector was stopped before it could catch up")
        for hole in [*self._progress.holes, *absences(setup.absent_since_us, now_us)]:
            ledger.add_gap(hole)
        self._progress.holes.clear()
        if setup.subscription is None:
            setup.items = [item for item in setup.items if item.tag not in setup.absent_since_us]
        setup.absent_since_us = (
            dict.fromkeys(setup.absent_since_us, now_us) if setup.subscription else {}
        )
        await ledger.save(with_setup=True)

    def _handle(self, error: Exception) -> float:
        """Draw the consequences of a failure, and return the seconds until the next attempt."""
        ledger, setup = self._ledger, self._setup
        if self._feed:
            is_silent = isinstance(error, publishing.SilenceError) and not self._feed.has_delivered
            self._silences = self._silences + 1 if is_silent else 0
            ledger.cause = ledger.cause or "the connection was lost"
        if isinstance(error, CollapseError):
            self._progress.covered_us = error.since_us
        if isinstance(error, CollapseError) or self._silences >= _SILENCES:
            self._silences, setup.subscription = 0, None
            ledger.cause = "the server's delivery collapsed"
            setup.slowed_to_ms = setup.next_step_ms or setup.slowed_to_ms
            log.warning(
                "%s: %s. Backing off to a sample every %g ms, where no sampling_ms is set.",
                *(ledger.name, ledger.cause, setup.slowed_to_ms),
            )
            return 0
        if isinstance(error, publishing.SubscriptionLostError):
            setup.subscription = None
        delay = self._retry.failed(error)
        return _LOGIN_RETRY_SECONDS if isinstance(error, LoginError) else delay

    async def _serve(self) -> None:
        config, setup = self._config, self._setup
        async with connect(
            config.url, config.security, config, self._certificates, setup.ticket
        ) as session:
            setup.ticket = session.ticket
            await self._ledger.save(with_setup=True)
            await self._keep_subscription(session)
            if session.is_resumed and setup.subscription is None:
                await self._close(session)  # It may hold a subscription that we have given up.
                return
            roster = Roster(config, session, self._ledger)
            roster.namespaces = await session.namespaces()
            subscription = setup.subscription or await self._subscribe(session, roster)
            self._announce(subscription)
            self._feed = feed = Feed(config, session, self._ledger, roster, subscription)
            async with asyncio.TaskGroup() as group:
                chores = (
                    session.keep_secure(),
                    roster.keep_complete(subscription.id),
                    feed.mend_holes(),
                    feed.watch_delivery(),
                )
                tasks = [group.create_task(chore) for chore in chores]
                await feed.pump(self._stop)
                for task in tasks:
                    task.cancel()
            if self._ledger.cause is None:  # Else the server may hold values for the next start.
                self._has_signed_off = True
                await self._close(session)

    async def _keep_subscription(self, session: Session) -> None:
        """Hold on to the subscription if it is still there, and still ours."""
        setup, start = self._setup, await session.start_time()
        if setup.server_start not in ("", start):
            # The old id may now be that of another client's subscription.
            setup.has_restarted, setup.subscription = True, None
        setup.server_start = start
        if setup.subscription and not session.is_resumed:
            is_ours = await publishing.transfer(session, setup.subscription.id)
            setup.subscription = setup.subscription if is_ours else None

    async def _subscribe(self, session: Session, roster: Roster) -> Subscription:
        ledger, setup = self._ledger, self._setup
        for item in setup.items:
            item.id = None
        subscription = await publishing.subscribe(session, self._config.publishing_ms)
        await roster.complete(subscription.id)
        if (safe_ms := items.safe_publishing_ms(setup.items)) < subscription.publishing_ms:
            with contextlib.suppress(ua.UaStatusCodeError):
                subscription = await publishing.subscribe(session, safe_ms, subscription.id)
        now_us = await session.now_us()
        if self._progress.covered_us:
            effect = "the server restarted" if setup.has_restarted else "a new subscription began"
            ledger.add_hole(now_us, effect, is_server_fault=setup.has_restarted)
        setup.subscription, ledger.cause, setup.has_restarted = subscription, None, False
        self._progress.next_sequence, self._progress.covered_us = 1, now_us
        await ledger.save(with_setup=True)
        return subscription

    def _announce(self, subscription: Subscription) -> None:
        monitored = [item for item in self._setup.items if item.id is not None]
        self._retry.succeeded()
        self._connected.set(1)
        metrics.BACKED_OFF.labels(self._config.name).set(self._setup.slowed_to_ms / 1000)
        log.info(
            "%s: subscribed to %s tags, published every %g ms, with queues of %s.",
            *(self._config.name, f"{len(monitored):,}", subscription.publishing_ms),
            f"{min((item.queue for item in monitored), default=0):,}",
        )

    async def _close(self, session: Session) -> None:
        self._setup.ticket = self._setup.subscription = None
        with contextlib.suppress(ua.UaError, OSError):
            await session.close()
