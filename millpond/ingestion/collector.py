"""`millpond collect`: every source into the spool, and the spool to its destination."""

import asyncio
import signal
import threading
import time
from collections.abc import Callable, Sequence

from prometheus_client import start_http_server

from millpond.core.config import Config
from millpond.core.errors import ConfigError
from millpond.ingestion import metrics
from millpond.ingestion.mqtt import MqttSource
from millpond.ingestion.opcua.source import OpcUaSource
from millpond.ingestion.opcua.trust import Certificates
from millpond.ingestion.retry import log, silence_libraries
from millpond.ingestion.sending import Destination, Kafka, Landing, Sender
from millpond.ingestion.spool import Spool

# At a stop, how long sources get to hand in their last delivery and to sign off.
_STOP_SECONDS = 15


def collect(config: Config, report: Callable[[str], None]) -> None:
    """Collect until SIGTERM or SIGINT, then drain the spool if the destination takes it."""
    if not config.opcua and not config.mqtt:
        raise ConfigError("There is nothing to collect. Add an [[opcua]] or [[mqtt]] section.")
    destination = _destination(config)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    silence_libraries()

    folder = config.collector.path
    spool = Spool(folder, int(config.collector.spool_mb * 1e6))
    certificates = Certificates(folder / "pki")
    servers = [OpcUaSource(server, spool, certificates) for server in config.opcua]
    brokers = [MqttSource(broker, spool) for broker in config.mqtt]
    _serve_metrics(config.collector.metrics_port)
    log.info("Collecting into %s.", destination.name)

    sender = Sender(spool, destination)
    threads = [threading.Thread(target=one.run, args=[stop], daemon=True) for one in brokers]
    threads.append(threading.Thread(target=asyncio.run, args=[_run(servers, stop)], daemon=True))
    for thread in threads:
        thread.start()
    while not stop.is_set():
        report(
            f"{metrics.total(metrics.CONNECTED):.0f} of {len(servers) + len(brokers)} sources "
            f"connected, {metrics.total(metrics.SAMPLES):,.0f} samples, "
            f"{spool.stored_bytes / 1e6:,.1f} MB in the spool"
        )
        time.sleep(0.5)

    report("Stopping")
    deadline = time.monotonic() + _STOP_SECONDS
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    sender.drain()
    spool.close()
    log.info("Stopped after %s samples.", f"{metrics.total(metrics.SAMPLES):,.0f}")
    if spool.stored_bytes:
        log.warning("%s bytes wait in %s for the next start.", f"{spool.stored_bytes:,}", folder)


async def _run(servers: Sequence[OpcUaSource], stop: threading.Event) -> None:
    tasks = [asyncio.create_task(server.run()) for server in servers]
    while not stop.is_set():
        await asyncio.sleep(0.25)
    await asyncio.gather(*(server.stop(task) for server, task in zip(servers, tasks, strict=True)))


def _destination(config: Config) -> Destination:
    if config.kafka:
        return Kafka(config.kafka, config.collector.path / "refused")
    if config.lake.landing_folder is None:
        raise ConfigError(
            "A lake on S3 has no landing folder of its own. Add a [kafka] section, "
            "or name a local folder in lake.landing."
        )
    return Landing(config.lake.landing_folder)


def _serve_metrics(port: int) -> None:
    try:
        if port:
            start_http_server(port, "127.0.0.1")
    except OSError as error:
        log.warning("No metrics on port %d: %s. Change collector.metrics_port.", port, error)
