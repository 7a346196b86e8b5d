"""From 1 to 40 OPC UA clients in one collector: throughput, latency and order in Kafka.

With --full it draws docs/images/collector-ramp.svg.
"""

import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.harness import FULL, ROOT, record
from millpond.ingestion import unpack, wire
from tests.support.collector import Collector
from tests.support.kafka import KafkaBroker
from tests.support.node_opcua import NodeServer

TAGS, HZ = 50, 20
CLIENTS = (1, 5, 10, 20, 30, 40) if FULL else (1, 40)
SECONDS = 10 if FULL else 4


@dataclass(frozen=True)
class Step:
    clients: int
    offered: float
    delivered: float
    median_seconds: float
    p99_seconds: float
    order: float
    cpu_share: float


def measure(folder: Path, server: NodeServer, kafka: KafkaBroker, clients: int) -> Step:
    topic = f"ramp{clients}"
    sections = f'[kafka]\nservers = "{kafka.servers}"\ntopic = "{topic}"\n' + "".join(
        f'[[opcua]]\nasset = "m{i}"\nurl = "{server.url}"\nsecurity = "none"\n{server.nodes}\n'
        for i in range(clients)
    )
    with Collector(folder / topic, sections) as collector:
        collector.wait_for_metric("millpond_sent_batches_total", 4 * clients)
        first, cpu = server.count, collector.metric("process_cpu_seconds_total")
        start_us = wire.now_us()
        time.sleep(SECONDS)
        end_us = wire.now_us()
        last, cpu = server.count, collector.metric("process_cpu_seconds_total") - cpu
        time.sleep(1)
        collector.stop()

    latencies, sequences = [], defaultdict(list)
    for stored in kafka.records(topic):
        (row,) = unpack.open_batch(stored.value)
        assert row.kind == "samples"
        sequences[row.stream].append(row.sequence)
        samples = unpack.read_samples([row.payload])
        counts, times = samples["number"].to_numpy(), samples["time"].cast("int64").to_numpy()
        latencies.append(stored.timestamp / 1e3 - times[(counts > first) & (counts <= last)] / 1e6)
    latency, seconds = np.concatenate(latencies), (end_us - start_us) / 1e6
    order = np.abs(np.concatenate([np.diff(one) for one in sequences.values()])).mean()
    offered = (last - first) * TAGS * clients / seconds
    median, p99 = np.percentile(latency, [50, 99])
    return Step(clients, offered, len(latency) / seconds, median, p99, order, cpu / seconds)


def draw(steps: list[Step], file: Path) -> None:
    panels = {
        "Samples a second": {"offered": "offered", "delivered": "in Kafka"},
        "Seconds from source to Kafka": {"median_seconds": "median", "p99_seconds": "99%"},
        "Order": {"order": "1 is in order"},
    }
    figure = Figure(figsize=(10, 3), layout="constrained")
    for axes, (title, lines) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for (field, label), style in zip(lines.items(), ("o-", "x--"), strict=False):
            axes.plot(CLIENTS, [getattr(step, field) for step in steps], style, label=label)
        axes.set(title=title, xlabel="Clients", ylim=(0, 1.3 * axes.get_ylim()[1]))
        axes.legend(frameon=False, loc="upper left")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, metadata={"Date": None, "Creator": None})


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        kafka = KafkaBroker(folder / "kafka", "log.message.timestamp.type=LogAppendTime")
        with kafka, NodeServer(folder / "ua", TAGS, HZ) as server:
            server.resume()
            steps = [measure(folder, server, kafka, clients) for clients in CLIENTS]
    for step in steps:
        print(" ", ", ".join(f"{name} {value:,.5g}" for name, value in vars(step).items()))
    most = steps[-1]
    what = f"Collector with {most.clients} clients"
    record(f"{what}: share of the offered samples in Kafka", most.delivered / most.offered, "")
    record(f"{what}: 99th percentile of latency", most.p99_seconds, "s")
    record(f"{what}: order", most.order, "", goal="1")
    if FULL:
        draw(steps, ROOT / "docs" / "images" / "collector-ramp.svg")


if __name__ == "__main__":
    main()
