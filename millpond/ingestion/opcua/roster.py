"""Keeping every tag of the config monitored, including those that turn up late."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Iterable, Mapping

from asyncua import ua

from millpond.core.config.collection import OpcUaConfig
from millpond.ingestion import metrics
from millpond.ingestion.opcua import items, nodes
from millpond.ingestion.opcua.ledger import Ledger
from millpond.ingestion.opcua.session import Session
from millpond.ingestion.opcua.state import Hole, Item
from millpond.ingestion.retry import log

# The longest waits between looks: for a tag that is missing, and for new matches of a pattern.
_MISSING_SECONDS = 20
_BROWSE_SECONDS = 300


class Roster:
    def __init__(self, config: OpcUaConfig, session: Session, ledger: Ledger) -> None:
        self._config, self._session, self._ledger = config, session, ledger
        self._setup = ledger.setup
        self._groups = config.all_groups
        self._dead_ids: list[int] = []
        self._nodes: dict[int, ua.NodeId] = {}
        self._complaint = ""
        self.namespaces: list[str] = []

    def node(self, handle: int) -> ua.NodeId:
        if handle not in self._nodes:
            node = nodes.resolve(self._setup.items[handle].node, self.namespaces)
            self._nodes[handle] = node or ua.NodeId()
        return self._nodes[handle]

    async def keep_complete(self, subscription: int) -> None:
        """Look again, ever more rarely. A server may still be building its address space."""
        browses = any(group.browse for group in self._groups.values())
        wait, last = 1.0, time.monotonic()
        while True:
            await asyncio.sleep(1)
            is_short = self._setup.absent_since_us or not self._setup.items
            longest = _MISSING_SECONDS if is_short else _BROWSE_SECONDS
            if (is_short or browses) and time.monotonic() - last >= min(wait, longest):
                with contextlib.suppress(ua.UaStatusCodeError):  # Publishing goes on regardless.
                    await self.complete(subscription)
                wait, last = min(2 * wait, _BROWSE_SECONDS), time.monotonic()

    async def complete(self, subscription: int) -> None:
        """Monitor each wanted tag that is not monitored yet."""
        if dead := self._dead_ids:
            self._dead_ids = []
            wish = ua.DeleteMonitoredItemsParameters(subscription, dead)
            await self._session.services.delete_monitored_items(wish)
        self.namespaces = await self._session.namespaces()
        wanted = await items.wanted(
            self._session, self._config, self.namespaces, self._setup.pinned
        )
        todo, refused = self._enter(wanted)
        self._nodes.clear()
        if todo:
            await self._describe(todo.values())
            # Saved first, so that no crash leaves the server with a handle that we don't know.
            await self._ledger.save(with_setup=True)
            arguments = subscription, todo, self._groups, self._setup.slowed_to_ms
            refused |= await items.monitor(self._session, *arguments)
        self._account(refused, await self._session.now_us())
        self._ledger.index_items()
        await self._ledger.save(with_setup=True)

    def lose(self, handles: Iterable[int], since_us: int) -> None:
        """Note that the server has dropped these nodes. It won't resume them by itself."""
        for item in (self._setup.items[handle] for handle in handles):
            if item.id is not None:
                self._dead_ids.append(item.id)
                self._setup.absent_since_us[item.tag], item.id = since_us, None

    def _enter(
        self, wanted: list[Item]
    ) -> tuple[dict[int, tuple[Item, ua.NodeId]], dict[str, str]]:
        """Give new tags a handle. Return those to be monitored, and why the others can't be."""
        known = self._setup.items
        handles = {item.tag: handle for handle, item in enumerate(known)}
        reasons = {item.tag: "browsing no longer finds it" for item in known if item.id is None}
        todo = {}
        for item in wanted:
            handle = handles.setdefault(item.tag, len(known))
            if handle < len(known) and known[handle].id is not None:
                continue
            known[handle : handle + 1] = [item]
            reasons[item.tag] = "the server has no such namespace"
            if (node := nodes.resolve(item.node, self.namespaces)) is not None:
                todo[handle] = item, node
                del reasons[item.tag]
        return todo, reasons

    async def _describe(self, todo: Iterable[tuple[Item, ua.NodeId]]) -> None:
        for group, members in itertools.groupby(todo, lambda pair: pair[0].group):
            pairs = list(members)
            by_tag = {item.tag: node for item, node in pairs}
            described = await nodes.describe(self._session, by_tag, self.namespaces)
            for (item, _), description in zip(pairs, described, strict=True):
                item.unit = description.unit
            if told := [
                one
                for one in described
                if one.model_dump(exclude={"tag", "node"}, exclude_none=True)
            ]:
                self._ledger.add_tags(group, told)
        self._ledger.index_items()

    def _account(self, refused: Mapping[str, str], now_us: int) -> None:
        """Open an absence for each refused tag, and make a hole of each absence that has ended."""
        absent = self._setup.absent_since_us
        back = {
            i.tag: absent.pop(i.tag)
            for i in self._setup.items
            if i.id is not None and i.tag in absent
        }
        self._ledger.progress.holes += absences(back, now_us)
        for tag in refused:
            absent.setdefault(tag, self._ledger.progress.covered_us or now_us)
        metrics.MISSING.labels(self._config.name).set(len(absent))

        some = ", ".join(f"{tag} ({why})" for tag, why in itertools.islice(refused.items(), 10))
        complaint = f"{len(refused):,} of its nodes can't be collected: {some}" if refused else ""
        filled = {item.group for item in self._setup.items}
        if empty := [p for name, g in self._groups.items() if name not in filled for p in g.browse]:
            complaint = f"{complaint}; " * bool(complaint) + f"nothing matches {', '.join(empty)}"
        if complaint and complaint != self._complaint:
            log.warning("%s: %s. Trying again.", self._config.name, complaint)
        if back:
            log.info("%s: %d missing nodes are back.", self._config.name, len(back))
        self._complaint = complaint


def absences(since_us: Mapping[str, int], end_us: int) -> list[Hole]:
    """Return a hole for each set of tags that went missing together."""
    by_start = itertools.groupby(sorted(since_us, key=since_us.__getitem__), since_us.__getitem__)
    reason = "the server did not have the node, or refused it"
    return [
        Hole(start_us=start, end_us=end_us, reason=reason, tags=list(tags), is_server_fault=True)
        for start, tags in by_start
    ]
