"""Draining the spool, into Kafka or the landing folder."""

import contextlib
import gc
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from kafka import KafkaAdminClient, KafkaProducer
from kafka import errors as kafka_errors
from kafka.net.compat import KafkaNetClient

from millpond.core.config.collection import KafkaConfig
from millpond.ingestion import metrics, wire
from millpond.ingestion.landing import land
from millpond.ingestion.retry import Retry, log
from millpond.ingestion.security import explaining_kafka, kafka_options
from millpond.ingestion.spool import Spool, Spooled

# All that is in memory at a time. kafka-python itself would buffer without limit.
_WINDOW_BYTES = 4_000_000
_LARGEST_RECORD_BYTES = 16_000_000
CONNECT_MS = 5000
# At a stop, draining is given up after this long without progress.
_PATIENCE_SECONDS = 10


class Destination(Protocol):
    name: str
    pause_seconds: float

    def send(self, entries: Sequence[Spooled]) -> None:
        """Return once all are stored for good, or raise."""


class Landing:
    pause_seconds = 1.0  # Fewer, larger files.

    def __init__(self, folder: Path) -> None:
        self.name = str(folder)
        self._folder = folder

    def send(self, entries: Sequence[Spooled]) -> None:
        land(self._folder, [entry.record for entry in entries])


class Kafka:
    """A source's records share a key, so they stay in order on one partition."""

    pause_seconds = 0.05

    def __init__(self, config: KafkaConfig, refused_folder: Path) -> None:
        self.name = f"Kafka at {config.servers}"
        self._topic = config.topic
        self._refused_folder = refused_folder
        self._options = kafka_options(config) | {
            "client_id": "millpond",
            "bootstrap_timeout_ms": CONNECT_MS,
        }
        self._producer: Any = None

    def send(self, entries: Sequence[Spooled]) -> None:
        self._producer = self._producer or self._connect()
        try:
            sent = [(entry, self._start(entry.source, entry.record)) for entry in entries]
            for entry, receipt in sent:
                if not _is_taken(receipt):
                    self._set_aside(entry)
        except Exception:
            producer, self._producer = self._producer, None
            with contextlib.suppress(kafka_errors.KafkaError):
                producer.close(0)
            raise

    def _connect(self) -> Any:
        # A client that fails to start leaves its thread and sockets behind, each time we try.
        with explaining_kafka(), contextlib.ExitStack() as unless_connected:

            def open_network(**settings: Any) -> Any:
                network = KafkaNetClient(**settings)
                unless_connected.callback(network.close)
                return network

            producer = self._start_producer(self._options | {"kafka_client": open_network})
            unless_connected.pop_all()
        return producer

    def _start_producer(self, options: dict[str, Any]) -> Any:
        admin = KafkaAdminClient(**options)
        settings = {"max.message.bytes": str(_LARGEST_RECORD_BYTES), "compression.type": "zstd"}
        try:  # The topic may exist, or be an administrator's to make.
            admin.create_topics({self._topic: {"configs": settings}}, raise_errors=False)
        finally:
            admin.close()
        return KafkaProducer(
            **options,
            acks="all",
            # Once one record is too large, an idempotent producer says the same of every other.
            # The batches' own ids tell a repeat, and one request at a time keeps their order.
            enable_idempotence=False,
            max_in_flight_requests_per_connection=1,
            batch_size=wire.RECORD_BYTES,
            max_request_size=_LARGEST_RECORD_BYTES,
            max_block_ms=10_000,
            request_timeout_ms=20_000,
            delivery_timeout_ms=30_000,
            reconnect_backoff_max_ms=1000,
            metrics_enabled=False,
        )

    def _start(self, source: str, record: bytes) -> Any:
        try:
            return self._producer.send(self._topic, record, key=source.encode())
        except kafka_errors.MessageSizeTooLargeError:
            return None

    def _set_aside(self, entry: Spooled) -> None:
        """Keep a record that Kafka will never take, so that it holds up no other."""
        reason = f"a batch of {len(entry.record):,} bytes is too large for Kafka's topic"
        try:
            batch = wire.parse(entry.record)
            source, at_us = batch.source, batch.collected_us
        except ValueError:  # It was damaged in the spool.
            source, at_us = wire.describe(entry.source, entry.source), wire.now_us()
        gap = wire.Stream(source).gap(None, at_us, at_us, reason)
        land(self._refused_folder, [entry.record])
        log.error(
            "ALARM: %s: %s. It is in %s: copy it to the lake's landing folder.",
            *(entry.source, reason, self._refused_folder),
        )
        _is_taken(self._start(entry.source, gap))
        metrics.GAPS.labels(entry.source).inc()


def _is_taken(receipt: Any) -> bool:
    try:
        return receipt is not None and receipt.get(35) is not None
    except (kafka_errors.MessageSizeTooLargeError, kafka_errors.RecordListTooLargeError):
        return False


class Sender:
    """Moves records from the spool to a destination, on a thread of its own."""

    def __init__(self, spool: Spool, destination: Destination) -> None:
        self._spool, self._destination = spool, destination
        self._is_draining = threading.Event()
        threading.Thread(target=self._send_forever, name="sender", daemon=True).start()

    def drain(self) -> None:
        """Wait for the spool to empty, for as long as it shrinks."""
        self._is_draining.set()
        left, since = self._spool.stored_bytes, time.monotonic()
        while left and time.monotonic() - since < _PATIENCE_SECONDS:
            time.sleep(0.02)
            if self._spool.stored_bytes < left:
                left, since = self._spool.stored_bytes, time.monotonic()

    def _send_forever(self) -> None:
        retry = Retry(f"Can't deliver to {self._destination.name}, so batches wait in the spool")
        sent: list[Spooled] = []  # A full disk can keep them in the spool. Once is enough.
        while True:
            try:
                if entries := sent or self._spool.oldest(_WINDOW_BYTES, wait_seconds=60):
                    if not sent:
                        self._destination.send(entries)
                        sent = entries
                    self._spool.remove(entries)
                    sent = []
                    metrics.SENT.inc(len(entries))
                    retry.succeeded()
            except Exception as error:  # Whatever it was, the records are still in the spool.
                metrics.SEND_FAILURES.inc()
                time.sleep(retry.failed(error))
                gc.collect()  # Each failure leaves a window of records in a reference cycle.
                continue
            if sum(len(entry.record) for entry in entries) < _WINDOW_BYTES:
                self._is_draining.wait(self._destination.pause_seconds)
