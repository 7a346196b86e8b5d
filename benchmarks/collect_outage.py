"""The collector's memory while Kafka is down, and while it catches up."""

import re
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import FULL, record
from tests.support.collector import Collector, Delivered
from tests.support.kafka import KafkaBroker
from tests.support.node_opcua import NodeServer

TAGS, HZ = 1000, 20
OUTAGE_SECONDS = 120 if FULL else 15


def peak_megabytes(collector: Collector) -> float:
    status = Path(f"/proc/{collector.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with KafkaBroker(folder / "kafka") as kafka, NodeServer(folder / "ua", TAGS, HZ) as server:
            sections = (
                f'[kafka]\nservers = "{kafka.servers}"\n'
                f'[[opcua]]\nasset = "a"\nurl = "{server.url}"\nsecurity = "none"\n{server.nodes}'
            )
            with Collector(folder / "edge", sections) as collector:
                collector.wait_for_log("subscribed")
                server.resume()
                collector.wait_for_metric("millpond_sent_batches_total", 6)
                before = peak_megabytes(collector)
                kafka.stop()
                time.sleep(OUTAGE_SECONDS / 2)
                half = [collector.metric(f"millpond_{n}") for n in ("spool_bytes", "samples_total")]
                time.sleep(OUTAGE_SECONDS / 2)
                end = [collector.metric(f"millpond_{n}") for n in ("spool_bytes", "samples_total")]
                kafka.start()
                last = server.pause()
                collector.wait_for_metric("millpond_samples_total", (last + 1) * TAGS)
                collector.wait_until(lambda: not collector.metric("millpond_spool_bytes"), "Kafka")
                peak = peak_megabytes(collector)
                collector.stop()
            delivered = Delivered.of(one.value for one in kafka.records())
    counts = delivered.table["number"].to_numpy().astype(int)
    assert not delivered.gaps and np.array_equal(np.bincount(counts), np.full(last + 1, TAGS))
    print(f"  {len(counts):,} samples, none lost or doubled; {before:.0f} MB before the outage")
    record(f"Collector's peak memory, Kafka down {OUTAGE_SECONDS} s", peak, "MB", goal="under 200")
    record("Spool a sample, late in the outage", (end[0] - half[0]) / (end[1] - half[1]), "bytes")


if __name__ == "__main__":
    main()
