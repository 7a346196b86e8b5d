"""Filling a hole from the server's history."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta

from asyncua import ua
from asyncua.ua.ua_binary import Primitives

from millpond.ingestion.opcua.decode import Reader, Run, Values, decode
from millpond.ingestion.opcua.session import Session

_ANSWER_SECONDS = 60
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


async def kept_for(session: Session, nodes: list[ua.NodeId]) -> list[bool]:
    """Say for each node whether the server offers its history."""
    levels = await session.read(nodes, ua.AttributeIds.AccessLevel)
    return [bool((level or 0) >> ua.AccessLevel.HistoryRead & 1) for level in levels]


async def read(
    session: Session, node: ua.NodeId, handle: int, start_us: int, end_us: int
) -> AsyncIterator[Values]:
    """Yield a node's values in a span, page by page. Raises UaError if they can't all be had."""
    bookmark = None
    while True:
        run, bookmark = await _page(session, node, _span(start_us, end_us + 1), bookmark)
        yield (values := decode([run], handle))
        if not values.is_whole:
            raise ua.UaError("the history can't be decoded")
        if not bookmark:
            return


async def reaches_back(session: Session, node: ua.NodeId, time_us: int) -> bool:
    """Say whether history has a value from before this time. If not, its oldest may be gone."""
    backwards = _span(time_us, 0)
    backwards.NumValuesPerNode = 1
    run, bookmark = await _page(session, node, backwards, None)
    if bookmark:
        await _page(session, node, backwards, bookmark, release=True)
    return run.count > 0


def _span(start_us: int, end_us: int) -> ua.ReadRawModifiedDetails:
    start, end = (_EPOCH + timedelta(microseconds=time) for time in (start_us, end_us))
    return ua.ReadRawModifiedDetails(False, start, end, NumValuesPerNode=0, ReturnBounds=False)


async def _page(
    session: Session,
    node: ua.NodeId,
    span: ua.ReadRawModifiedDetails,
    bookmark: bytes | None,
    release: bool = False,
) -> tuple[Run, bytes | None]:
    wanted = [ua.HistoryReadValueId(node, ContinuationPoint=bookmark)]
    wish = ua.HistoryReadParameters(span, ua.TimestampsToReturn.Source, release, wanted)
    response = await session.send(ua.HistoryReadRequest(Parameters=wish), _ANSWER_SECONDS)
    if release or not response.count():
        return Run(b"", 0), None
    ua.StatusCode(Primitives.UInt32.unpack(response)).check()
    bookmark = Primitives.Bytes.unpack(response)
    values = Reader(response.extension().Body or bytes(4))
    count = values.count()
    return Run(bytes(values), count), bookmark
