"""One MQTT broker. A message is acknowledged only once it is in the spool."""

import select
import threading
import time
import uuid
from typing import Any
from urllib.parse import urlsplit

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions
from pydantic import BaseModel, Field

from millpond.core.config.collection import MqttConfig
from millpond.ingestion import metrics, wire
from millpond.ingestion.retry import Retry, log
from millpond.ingestion.security import tls_context
from millpond.ingestion.spool import Spool

_KEEP_ALIVE_SECONDS = 15
_IDLE_SECONDS = 0.25
_STOP_SECONDS = 3
_SESSION_SECONDS = 7 * 86_400
# Messages wait this long for others to share a disk flush, unless there are so many that a broker
# could be holding the rest back: some allow only 20 unacknowledged.
_LINGER_SECONDS = 0.05
_FEW_MESSAGES = 10
_BATCH_MESSAGES = 2000
# What Mosquitto, by default, queues for an absent client. It drops the rest without a word.
_USUAL_QUEUE = 1000


class _UnwelcomeError(ConnectionError):
    """The broker may not speak this version of MQTT. Some say so, and some just hang up."""


class _Note(BaseModel):
    """What a restart must know. The broker keeps our session under the client id."""

    client_id: str = Field(default_factory=lambda: f"millpond{uuid.uuid4().hex[:15]}")
    topics: tuple[str, ...] = ()
    covered_us: int | None = None
    has_unqueued: bool = False  # QoS 0 messages came, which a broker keeps for nobody.


class MqttSource:
    def __init__(self, config: MqttConfig, spool: Spool) -> None:
        self._config, self._spool = config, spool
        self._name, self._key = config.name, f"mqtt {config.name}"
        self._tls = tls_context(config, config.ca_file) if config.uses_tls else None
        self._stream = wire.Stream(wire.describe(config.name, config.url))
        self._note = _Note.model_validate_json(spool.recall(self._key) or "{}")
        self._retry = Retry(config.name)
        self._cause = "the collector was not running"
        self._waiting: list[tuple[paho.MQTTMessage, int]] = []
        self._waiting_bytes = 0
        self._absence: tuple[int, int] | None = None
        self._backlog = 0

    def run(self, stop: threading.Event) -> None:
        """Collect until `stop` is set, whatever becomes of the broker."""
        metrics.CONNECTED.labels(self._name).set(0)
        self._save([])
        while not stop.is_set():
            if self._spool.is_full:
                self._cause = "the spool was full"
                stop.wait(0.2)
                continue
            started_us = wire.now_us()
            try:
                self._serve(stop)
            except Exception as error:  # One source's trouble must not end the others.
                if self._note.covered_us and self._note.covered_us > started_us:
                    self._cause = "the connection was lost"
                stop.wait(self._retry.failed(error))

    def _serve(self, stop: threading.Event) -> None:
        try:
            client = self._connect(MQTTProtocolVersion.MQTTv5)
        except _UnwelcomeError:
            client = self._connect(MQTTProtocolVersion.MQTTv311)
        try:
            while not stop.is_set() and not self._spool.is_full:
                self._receive(client)
                self._flush(client)
            # Take what is on its way, which also lets our last acknowledgements arrive.
            deadline = time.monotonic() + _STOP_SECONDS
            while time.monotonic() < deadline and not self._spool.is_full and self._receive(client):
                self._flush(client)
            self._note.covered_us = wire.now_us()
            self._save([])
        finally:
            metrics.CONNECTED.labels(self._name).set(0)
            self._flush(client)
            client.disconnect()

    def _connect(self, protocol: MQTTProtocolVersion) -> paho.Client:
        is_v5 = protocol is MQTTProtocolVersion.MQTTv5
        client = paho.Client(
            CallbackAPIVersion.VERSION2,
            self._config.client_id or self._note.client_id,
            clean_session=None if is_v5 else False,
            protocol=protocol,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message = self._on_message
        client.username_pw_set(self._config.username, self._config.plain_password)
        if self._tls:
            client.tls_set_context(self._tls)
        options: dict[str, Any] = {}
        if is_v5:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval = _SESSION_SECONDS
            properties.ReceiveMaximum = 65_535  # Or a burst overflows the broker's queue.
            options = {"clean_start": False, "properties": properties}
        address = urlsplit(self._config.url)
        client.connect(address.hostname or "", address.port or 0, _KEEP_ALIVE_SECONDS, **options)
        deadline = time.monotonic() + _KEEP_ALIVE_SECONDS
        while not client.is_connected():
            if client.loop(_IDLE_SECONDS) or time.monotonic() > deadline:
                raise _UnwelcomeError("the broker did not accept the connection")
        return client

    def _on_connect(
        self, client: paho.Client, _: Any, flags: paho.ConnectFlags, reason: ReasonCode, __: Any
    ) -> None:
        if reason.is_failure:
            kind = _UnwelcomeError if reason == "Unsupported protocol version" else ConnectionError
            raise kind(f"the broker refused the connection: {reason}")
        self._account_for_absence(flags.session_present)
        if dropped := sorted(set(self._note.topics) - set(self._config.topics)):
            client.unsubscribe(dropped)
        if client.protocol is MQTTProtocolVersion.MQTTv5:
            once = SubscribeOptions(1, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
            client.subscribe([(topic, once) for topic in self._config.topics])
        else:
            client.subscribe([(topic, 1) for topic in self._config.topics])

    def _on_subscribe(
        self, _: Any, __: Any, ___: int, reasons: list[ReasonCode], ____: Any
    ) -> None:
        for topic, reason in zip(self._config.topics, reasons, strict=True):
            if reason.is_failure:
                log.error("%s: the broker refuses the topic %s: %s.", self._name, topic, reason)
        metrics.MISSING.labels(self._name).set(sum(reason.is_failure for reason in reasons))
        metrics.CONNECTED.labels(self._name).set(1)
        self._note.topics = self._config.topics
        self._save([])
        self._retry.succeeded()
        log.info("%s: subscribed to %s.", self._name, ", ".join(self._config.topics))

    def _on_message(self, _: Any, __: Any, message: paho.MQTTMessage) -> None:
        self._waiting.append((message, wire.now_us()))
        self._waiting_bytes += len(message.payload)
        self._note.has_unqueued |= message.qos == 0 and not message.retain

    def _account_for_absence(self, has_session: bool) -> None:
        since, self._note.covered_us = self._note.covered_us, wire.now_us()
        if since is None:
            return
        self._absence, self._backlog = (since, self._note.covered_us), 0
        if not has_session:
            self._record_absence("the broker did not keep the session")
        elif self._note.has_unqueued:
            self._record_absence("a broker keeps no QoS 0 messages")

    def _record_absence(self, effect: str) -> None:
        if self._absence:
            reason = f"{self._cause}; {effect}"
            log.warning("%s: gap recorded: %s.", self._name, reason)
            metrics.GAPS.labels(self._name).inc()
            self._save([self._stream.gap(None, *self._absence, reason)])
            self._absence = None

    def _receive(self, client: paho.Client) -> bool:
        """Read until a batch is worth writing, and say whether anything came."""
        if not self._waiting and not _has_input(client, _IDLE_SECONDS):
            self._absence = None  # The backlog, if any, has come.
            _check(client.loop(0))
            return bool(self._waiting)
        deadline = time.monotonic() + _LINGER_SECONDS
        while len(self._waiting) < _BATCH_MESSAGES and self._waiting_bytes < wire.RECORD_BYTES:
            left = deadline - time.monotonic()
            if left < 0 or not _has_input(client, left * (len(self._waiting) < _FEW_MESSAGES)):
                break
            _check(client.loop_read())
        return True

    def _flush(self, client: paho.Client) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if waiting:
            self._store(waiting)
        for message, _ in waiting:
            client.ack(message.mid, message.qos)
        if client.want_write():
            client.loop_write()
        client.loop_misc()

    def _store(self, waiting: list[tuple[paho.MQTTMessage, int]]) -> None:
        self._note.covered_us = waiting[-1][1]
        self._save(
            self._stream.messages([(m.topic, bytes(m.payload), at_us) for m, at_us in waiting])
        )
        metrics.SAMPLES.labels(self._name).inc(len(waiting))
        self._backlog += len(waiting)
        if self._backlog >= _USUAL_QUEUE:
            self._record_absence("the broker's queue may have overflowed")

    def _save(self, records: list[bytes]) -> None:
        self._spool.write(self._name, records, {self._key: self._note.model_dump_json()}).result()


def _has_input(client: paho.Client, seconds: float) -> bool:
    connection: Any = client.socket()
    if connection is None:
        raise ConnectionError("the connection was lost")
    is_buffered = hasattr(connection, "pending") and connection.pending()
    return bool(is_buffered or select.select([connection], [], [], seconds)[0])


def _check(code: MQTTErrorCode) -> None:
    if code:
        raise ConnectionError(paho.error_string(code))
