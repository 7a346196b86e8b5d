"""Asking a server to monitor the tags of a config."""

import math
from collections.abc import Mapping, Sequence

from asyncua import ua

from millpond.core.config.collection import Group, OpcUaConfig
from millpond.ingestion.opcua import nodes
from millpond.ingestion.opcua.session import Session
from millpond.ingestion.opcua.state import Item

# The default queue covers a break this long, if a tag changes no faster than every 10 ms.
_QUEUE_MS = 60_000
_FASTEST_MS = 10
_FASTEST_PUBLISHING_MS = 50


async def wanted(
    session: Session, config: OpcUaConfig, namespaces: Sequence[str], pinned: dict[str, str]
) -> list[Item]:
    """Return the listed tags, then those that browsing finds now and no earlier group has.

    An id given by namespace index is added to `pinned` with that namespace's URI, so that a later
    shift of indexes can't put another node's values under its tag.
    """
    items: dict[str, Item] = {}
    groups = config.all_groups
    for name, group in groups.items():
        for tag, text in group.nodes.items():
            if text.startswith("ns=") and text not in pinned:
                by_uri = nodes.spell(ua.NodeId.from_string(text), namespaces)
                pinned |= {text: by_uri} if by_uri.startswith("nsu=") else {}
            items[tag] = Item(tag=tag, group=name, node=pinned.get(text, text))
    taken = {nodes.resolve(item.node, namespaces) for item in items.values()}
    for name, group in groups.items():
        found = await nodes.browse(session, group.browse) if group.browse else {}
        for path, node in found.items():
            if node not in taken:
                taken.add(node)
                tag = f"{path} ({node.Identifier!s})" if path in items else path
                items[tag] = Item(tag=tag, group=name, node=nodes.spell(node, namespaces))
    return list(items.values())


async def monitor(
    session: Session,
    subscription: int,
    items: Mapping[int, tuple[Item, ua.NodeId]],
    groups: Mapping[str | None, Group],
    default_ms: float,
) -> dict[str, str]:
    """Monitor items under their handles, and note in each what the server granted.

    Returns the reason for each tag that is refused. A server may know no filters, and allows no
    deadband on a string, so a refused item is tried again with less asked of it.
    """

    async def create(
        requests: list[ua.MonitoredItemCreateRequest],
    ) -> list[ua.MonitoredItemCreateResult]:
        both = ua.TimestampsToReturn.Both
        wish = ua.CreateMonitoredItemsParameters(subscription, both, requests)
        return await session.services.create_monitored_items(wish)

    refused: dict[str, str] = {}
    left = list(items)
    for attempt in range(3):
        requests = []
        for handle in left:
            item, node = items[handle]
            wish = _parameters(handle, groups[item.group], default_ms, attempt)
            value = ua.ReadValueId(node, ua.AttributeIds.Value)
            requests.append(ua.MonitoredItemCreateRequest(value, ua.MonitoringMode.Reporting, wish))
        results = await session.in_chunks("MaxMonitoredItemsPerCall", requests, create)
        tried, left = left, []
        for handle, result in zip(tried, results, strict=True):
            item = items[handle][0]
            if result.StatusCode.is_good():
                item.id, item.queue = result.MonitoredItemId, result.RevisedQueueSize
                item.sampling_ms = result.RevisedSamplingInterval
                refused.pop(item.tag, None)
            else:
                refused[item.tag] = result.StatusCode.name
                if result.StatusCode.value != ua.StatusCodes.BadNodeIdUnknown:
                    left.append(handle)
    return refused


def _parameters(
    handle: int, group: Group, default_ms: float, attempt: int
) -> ua.MonitoringParameters:
    sampling_ms = default_ms if group.sampling_ms is None else group.sampling_ms
    queue = group.queue or max(2, math.ceil(_QUEUE_MS / max(sampling_ms, _FASTEST_MS)))
    parameters = ua.MonitoringParameters(handle, sampling_ms, QueueSize=queue, DiscardOldest=True)
    if attempt == 0 and group.deadband:
        trigger, kind = ua.DataChangeTrigger.StatusValue, ua.DeadbandType.Absolute
        parameters.Filter = ua.DataChangeFilter(trigger, kind, group.deadband)
    elif attempt < 2 and group.trigger == "timestamp":
        parameters.Filter = ua.DataChangeFilter(ua.DataChangeTrigger.StatusValueTimestamp)
    return parameters


def safe_publishing_ms(items: Sequence[Item]) -> float:
    """Return the publishing interval at which no queue that the server granted gets half full."""
    spans = (i.queue * max(i.sampling_ms, _FASTEST_MS) for i in items if i.id is not None)
    return max(min(spans, default=math.inf) / 2, _FASTEST_PUBLISHING_MS)
