"""A subscription's messages, each once and in order. Missed ones are asked for again."""

import time
from dataclasses import dataclass, field

from asyncua import ua
from asyncua.ua.ua_binary import Primitives, struct_from_binary

from millpond.ingestion.opcua.decode import MALFORMED, Reader, Run, unix_us
from millpond.ingestion.opcua.session import ANSWER_SECONDS, KEEP_SECONDS, Session
from millpond.ingestion.opcua.state import Subscription

_KEEP_ALIVE_MS = 1000
# A delivery is spooled as one. It ends at this many samples, bytes or unacknowledged messages.
_DELIVERY_SAMPLES = 20_000
_DELIVERY_BYTES = 4_000_000
_DELIVERY_MESSAGES = 20
_REPUBLISH_LIMIT = 1000
_SEQUENCES = 2**32 - 1  # They count from 1, and come round to 1.

_DATA_CHANGE = ua.NodeId(ua.ObjectIds.DataChangeNotification_Encoding_DefaultBinary)
_STATUS_CHANGE = ua.NodeId(ua.ObjectIds.StatusChangeNotification_Encoding_DefaultBinary)
_GONE = (ua.StatusCodes.BadNoSubscription, ua.StatusCodes.BadSubscriptionIdInvalid)


class SubscriptionLostError(Exception):
    """The subscription is of no more use. The message says why."""


class SilenceError(TimeoutError):
    """Not even a keep-alive came."""


@dataclass
class Delivery:
    """Messages in a row. Times are those of the server's first and last answer to Publish."""

    next_sequence: int
    runs: list[Run] = field(default_factory=list)
    first_us: int = 0
    last_us: int = 0
    arrival: float = 0  # Of the first answer, on the monotonic clock.
    has_more: bool = False
    has_loss: bool = False
    sequences: set[int] = field(default_factory=set)

    @property
    def is_large(self) -> bool:
        return (
            sum(run.count for run in self.runs) >= _DELIVERY_SAMPLES
            or sum(len(run.data) for run in self.runs) >= _DELIVERY_BYTES
            or len(self.sequences) >= _DELIVERY_MESSAGES
        )


async def subscribe(session: Session, publishing_ms: float, number: int = 0) -> Subscription:
    """Create a subscription or, given its number, change how often it publishes."""
    lifetime, keep_alive = (
        max(1, round(ms / publishing_ms)) for ms in (KEEP_SECONDS * 1000, _KEEP_ALIVE_MS)
    )
    wish = publishing_ms, lifetime, keep_alive, _DELIVERY_SAMPLES
    result: ua.CreateSubscriptionResult | ua.ModifySubscriptionResult
    if number:
        change = ua.ModifySubscriptionParameters(number, *wish)
        result = await session.services.update_subscription(change)
    else:  # asyncua's own call would start its own publish loop.
        request = ua.CreateSubscriptionRequest(Parameters=ua.CreateSubscriptionParameters(*wish))
        result = struct_from_binary(ua.CreateSubscriptionResult, await session.send(request))
        number = result.SubscriptionId
    interval = result.RevisedPublishingInterval
    keep_alive_ms = interval * result.RevisedMaxKeepAliveCount
    return Subscription(id=number, publishing_ms=interval, keep_alive_ms=keep_alive_ms)


async def transfer(session: Session, number: int) -> bool:
    """Take a subscription over from our last session, if the server has it and lets us."""
    try:
        wish = ua.TransferSubscriptionsParameters([number], SendInitialValues=False)
        return (await session.services.transfer_subscriptions(wish))[0].StatusCode.is_good()
    except ua.UaStatusCodeError:
        return False


async def receive(
    session: Session, subscription: Subscription, next_sequence: int, stored: set[int]
) -> Delivery:
    """Acknowledge the messages that are `stored`, and wait for those from `next_sequence` on."""
    delivery = Delivery(next_sequence)
    await _publish(session, subscription, stored, delivery)
    try:
        while delivery.has_more and not delivery.is_large:
            await _publish(session, subscription, set(), delivery)
    except (OSError, ua.UaError, SubscriptionLostError):
        pass  # Keep what came. The next call meets the same trouble.
    return delivery


async def _publish(
    session: Session, subscription: Subscription, stored: set[int], delivery: Delivery
) -> None:
    receipts = [ua.SubscriptionAcknowledgement(subscription.id, number) for number in stored]
    request = ua.PublishRequest(Parameters=ua.PublishParameters(receipts))
    try:
        response = await session.send(request, subscription.keep_alive_ms / 1000 + ANSWER_SECONDS)
    except (TimeoutError, ua.uaerrors.BadTimeout):
        raise SilenceError from None
    except ua.UaStatusCodeError as error:
        if error.code in _GONE:
            raise SubscriptionLostError("the server ended the subscription") from None
        raise
    response.skip(4)  # The subscription's id. The session has only one.
    unacknowledged = Primitives.UInt32.unpack_array(response, response.count()) or ()
    has_more = Primitives.Boolean.unpack(response)
    head = response.copy()
    sequence, sent_us = Primitives.UInt32.unpack(head), int(unix_us(Primitives.Int64.unpack(head)))
    delivery.last_us = sent_us or session.answered_us
    if not delivery.first_us:
        delivery.first_us, delivery.arrival = delivery.last_us, time.monotonic()
    missed = (sequence - delivery.next_sequence) % _SEQUENCES
    if missed > _SEQUENCES // 2:  # From before: only a keep-alive should be, and it adds nothing.
        _take(response, delivery, counts=False)
    else:
        await _republish(session, subscription, missed, delivery)
        _take(response, delivery, counts=True)
    delivery.has_more = has_more
    # Also those stored before a crash, or the server would hold them for good.
    behind = ((delivery.next_sequence - number) % _SEQUENCES for number in unacknowledged)
    delivery.sequences |= {
        number
        for number, by in zip(unacknowledged, behind, strict=True)
        if 0 < by < _SEQUENCES // 2
    } - stored


async def _republish(
    session: Session, subscription: Subscription, missed: int, delivery: Delivery
) -> None:
    if missed > _REPUBLISH_LIMIT:
        delivery.has_loss = True
        delivery.next_sequence = _advance(delivery.next_sequence, missed - _REPUBLISH_LIMIT)
    for _ in range(min(missed, _REPUBLISH_LIMIT)):
        sequence = delivery.next_sequence
        request = ua.RepublishRequest(Parameters=ua.RepublishParameters(subscription.id, sequence))
        try:
            _take(await session.send(request), delivery, counts=True)
        except ua.UaStatusCodeError:
            delivery.has_loss = True
        delivery.next_sequence = _advance(sequence, 1)


def _take(message: Reader, delivery: Delivery, counts: bool) -> None:
    """Add a NotificationMessage. A keep-alive has no data, and names the number that comes next."""
    sequence = Primitives.UInt32.unpack(message)
    message.skip(8)
    try:
        notifications = [message.extension() for _ in range(message.count())]
        for notification in notifications:
            body = Reader(notification.Body or b"")
            if notification.TypeId == _DATA_CHANGE:
                count = body.count()
                delivery.runs.append(Run(bytes(body), count))
            elif notification.TypeId == _STATUS_CHANGE and not delivery.runs:
                status = ua.StatusCode(Primitives.UInt32.unpack(body))
                raise SubscriptionLostError(f"the server ended the subscription ({status.name})")
        is_keep_alive = not notifications
    except MALFORMED:
        delivery.has_loss, is_keep_alive = True, False
    if counts and not is_keep_alive:
        delivery.sequences.add(sequence)
        delivery.next_sequence = _advance(sequence, 1)


def _advance(sequence: int, steps: int) -> int:
    return (sequence - 1 + steps) % _SEQUENCES + 1
