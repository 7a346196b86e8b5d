"""CPU a sample: the collector all the way into Kafka, beside clients that only count."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness import FULL, record
from tests.support.collector import Collector, Delivered
from tests.support.kafka import KafkaBroker
from tests.support.machine import run_millpond
from tests.support.mqtt import Mosquitto
from tests.support.node_opcua import NodeServer, npm_packages

TAGS, HZ = 1000, 20
WARM_UP_SECONDS, SECONDS = (8, 20) if FULL else (4, 6)
MESSAGES = 30_000 if FULL else 10_000
PEERS = Path(__file__).with_name("peers")


def microseconds_each(name: str, read: Callable[[], tuple[float, float]]) -> float:
    """Time a client by `read`, which gives its samples and its CPU seconds so far."""
    while read()[0] < 5 * TAGS:
        time.sleep(0.25)
    time.sleep(WARM_UP_SECONDS)
    (count_before, cpu_before), start = read(), time.monotonic()
    time.sleep(SECONDS)
    count, cpu = read()
    print(f"  {name} took {(count - count_before) / (time.monotonic() - start):,.0f} samples/s")
    return 1e6 * (cpu - cpu_before) / (count - count_before)


def usage(collector: Collector) -> tuple[float, float]:
    return collector.metric("millpond_samples_total"), collector.metric("process_cpu_seconds_total")


def ours(folder: Path, server: NodeServer, kafka: KafkaBroker, security: str) -> float:
    sections = (
        f'[kafka]\nservers = "{kafka.servers}"\ntopic = "{security}"\n'
        f'[[opcua]]\nasset = "a"\nurl = "{server.url}"\nsecurity = "{security}"\n{server.nodes}'
    )
    collector = Collector(folder / security, sections)
    if security != "none":
        run_millpond("probe", server.url, "--trust", "--seconds", 0, cwd=collector.folder)
    with collector:
        collector.wait_for_metric("millpond_sent_batches_total", 1)
        cost = microseconds_each(f"Millpond ({security})", lambda: usage(collector))
        collector.stop()
    delivered = Delivered.of(one.value for one in kafka.records(security))
    assert not delivered.gaps
    for counts in delivered.numbers.values():
        assert counts == list(range(int(counts[0]), int(counts[-1]) + 1))
    return cost


def peer(name: str, folder: Path, *command: object) -> float:
    """Time a program that keeps printing `counted SAMPLES CPU_SECONDS`."""
    log, environment = folder / f"{name}.log", {**os.environ, "HOME": str(folder)}

    def read() -> tuple[float, float]:
        assert process.poll() is None, log.read_text()
        lines = [line for line in log.read_text().split("\n")[:-1] if "counted " in line]
        count, cpu = lines[-1].split()[-2:] if lines else (0, 0)
        return float(count), float(cpu)

    with log.open("w") as output:
        words = [str(word) for word in command]
        process = subprocess.Popen(words, stdout=output, stderr=output, env=environment)
    try:
        return microseconds_each(name, read)
    finally:
        process.kill()
        process.wait()


def node_red(folder: Path, url: str) -> float:
    """Inject, list the nodes, subscribe, count. It serves no editor and writes nowhere."""
    packages = npm_packages("node-red", "node-red-contrib-opcua")
    subscribe = (
        f"for (let i = 0; i < {TAGS}; i++) "
        "node.send({topic: `ns=2;i=${10000 + i}`, queueSize: 6000});"
    )
    chain = [
        {"type": "inject", "once": True, "onceDelay": 2, "props": []},
        {"type": "function", "func": subscribe, "outputs": 1},
        {"type": "OpcUa-Client", "endpoint": "server", "action": "subscribe", "name": "peer"}
        | {"time": 1000 // HZ, "timeUnit": "ms", "certificate": "n"},
        {"type": "function", "func": "global.get('tally').count++;", "outputs": 0},
    ]
    flow = [
        {"id": "tab", "type": "tab"},
        {"id": "server", "type": "OpcUa-Endpoint", "endpoint": url, "none": True}
        | {"secpol": "None", "secmode": "None", "login": False},
        *({"id": f"n{i}", "z": "tab", "wires": [[f"n{i + 1}"]]} | n for i, n in enumerate(chain)),
    ]
    (folder / "flows.json").write_text(json.dumps(flow))
    (folder / "node_modules").symlink_to(packages / "node_modules")
    (folder / "settings.js").write_text(
        "const tally = {count: 0};\n"
        "const seconds = ({user, system}) => (user + system) / 1e6;\n"
        "const report = () => console.log('counted', tally.count, seconds(process.cpuUsage()));\n"
        "setInterval(report, 250);\n"
        "module.exports = {flowFile: 'flows.json', uiHost: '127.0.0.1', httpAdminRoot: false,\n"
        "  httpNodeRoot: false, telemetry: {enabled: false}, functionGlobalContext: {tally}};\n"
    )
    program = packages / "node_modules" / "node-red" / "red.js"
    return peer("Node-RED", folder, "node", program, "-u", folder, "-s", folder / "settings.js")


def mqtt(folder: Path, kafka: KafkaBroker) -> float:
    message = "ia/acme/aachen/hpdc1/processValue", b'{"timestamp_ms": 1800000000000, "bar": 1.5}'
    with Mosquitto(folder / "mosquitto") as broker:
        sections = f'[kafka]\nservers = "{kafka.servers}"\n[[mqtt]]\nurl = "{broker.url}"\n'
        with Collector(folder / "mqtt", f'{sections}topics = ["ia/#"]') as collector:
            collector.wait_for_log("subscribed")
            broker.publish([message])
            collector.wait_for_metric("millpond_sent_batches_total", 1)
            _, before = usage(collector)
            broker.publish([message] * MESSAGES)
            while usage(collector)[0] <= MESSAGES or collector.metric("millpond_spool_bytes"):
                time.sleep(0.5)
            return 1e6 * (usage(collector)[1] - before) / MESSAGES


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with KafkaBroker(folder / "kafka") as kafka, NodeServer(folder / "ua", TAGS, HZ) as server:
            per_message = mqtt(folder, kafka)
            server.resume()
            plain, encrypted = (ours(folder, server, kafka, one) for one in ("none", "encrypt"))
            server.stop()
            programs = {
                "asyncua": [sys.executable, PEERS / "asyncua_client.py"],
                "node-opcua": ["node", PEERS / "node_opcua_client.mjs", npm_packages("node-opcua")],
            }
            costs = {}
            for name in (*programs, "Node-RED"):
                server.start().resume()  # Afresh, without the last client's subscription.
                if name in programs:
                    costs[name] = peer(name, folder, *programs[name], server.url, TAGS)
                else:
                    costs[name] = node_red(folder, server.url)
                server.stop()
    what = "Collector CPU a sample, into Kafka"
    record(what, plain, "µs", "Node-RED, counting", costs["Node-RED"], "a twentieth")
    record(what, plain, "µs", "asyncua handler, counting", costs["asyncua"], "a quarter")
    record(what, plain, "µs", "node-opcua, counting", costs["node-opcua"])
    record(f"{what}, encrypted", encrypted, "µs")
    record("Collector CPU an MQTT message, into Kafka", per_message, "µs")


if __name__ == "__main__":
    main()
