"""Checking a subscription against plain reads, since a server may collapse without a word."""

import asyncio
from collections.abc import Sequence
from itertools import pairwise

from asyncua import ua

from millpond.ingestion.opcua.session import Session

# Gentle enough for a server that is already struggling.
WATCHED_TAGS = 10
_POLLS, _POLL_MS = 16, 200
_FEWEST_CHANGES = 3


async def count_changes(session: Session, nodes: Sequence[ua.NodeId]) -> list[int]:
    """Read nodes for a few seconds, and return how often each was seen to change."""
    polls = []
    for _ in range(_POLLS):
        polls.append([repr(value) for value in await session.read(nodes)])
        await asyncio.sleep(_POLL_MS / 1000)
    return [sum(a != b for a, b in pairwise(values)) for values in zip(*polls, strict=True)]


def has_collapsed(
    changes: Sequence[int], delivered: Sequence[int], sampling_ms: Sequence[float]
) -> bool:
    """Say whether most busy tags got under half of what this sampling would have given them.

    `delivered` must cover the whole time of the reads, so that a slow network counts for nothing.
    """
    span_ms = (_POLLS - 1) * _POLL_MS
    due = [min(seen, span_ms / ms) for seen, ms in zip(changes, sampling_ms, strict=True)]
    starved = [
        2 * got < owed for got, owed in zip(delivered, due, strict=True) if owed >= _FEWEST_CHANGES
    ]
    return 2 * sum(starved) > len(starved)
