"""A whole plant on loopback, from OPC UA and MQTT through Kafka to gold, with ways to break it."""

import json
import signal
import subprocess
import time
from collections import Counter, defaultdict
from contextlib import ExitStack

from millpond.core.config import load
from millpond.pipelines.reader import LakeReader
from millpond.pipelines.tables import find_table
from tests.support.collector import ASSET, Collector, opcua_section
from tests.support.kafka import KafkaBroker
from tests.support.machine import MILLPOND, run_millpond, wait_until
from tests.support.mqtt import Mosquitto
from tests.support.network import Proxy
from tests.support.opcua import CounterServer

STATION = "ia/acme/aachen/assembly"


class Rig(ExitStack):
    """The servers keep their files in `servers`; the spool and the lake are in `folder`."""

    def __init__(self, servers, folder, tags, hz):
        super().__init__()
        self.folder, self.logs, self.rounds, self.followers = folder, servers, 0, {}
        self.start_ms = time.time_ns() // 10**6
        self.kafka = self.enter_context(KafkaBroker(servers / "kafka"))
        self.mqtt = self.enter_context(Mosquitto(servers / "mqtt"))
        self.server = self.enter_context(CounterServer(tags, hz))
        self.network = self.enter_context(Proxy(self.server.port))
        sections = (
            f'[kafka]\nservers = "{self.kafka.servers}"\n'
            f'[[mqtt]]\nurl = "{self.mqtt.url}"\ntopics = ["ia/#"]\n'
            + opcua_section(self.network.url, self.server.nodes)
        )
        self.collector = self.enter_context(Collector(folder, sections))
        self.collector.wait_until(lambda: len(self._senders()) > 0, "the first samples")
        self.collector.wait_for_log("subscribed to ia/#")
        self.reader = LakeReader(load(folder / "millpond.toml").lake)
        self.callback(lambda: [self.kill(name) for name in list(self.followers)])
        self.revive()
        self.server.resume()

    def _senders(self):
        return [record for record in self.kafka.records() if b'"samples"' in record.value]

    def revive(self):
        """Start whatever isn't running, as systemd would."""
        if self.collector.process.poll() is not None:
            self.collector.start()
        for name in ("ingest", "refine"):
            if name not in self.followers or self.followers[name].poll() is not None:
                with (self.logs / f"{name}.log").open("a") as log:
                    self.followers[name] = subprocess.Popen(
                        [*MILLPOND, name, "--follow"], cwd=self.folder, stdout=log, stderr=log
                    )

    def kill(self, name):
        process = self.collector.process if name == "collect" else self.followers[name]
        process.kill()
        process.wait()

    def wait_until_busy(self, name):
        """Return while `ingest` or `refine` is in the middle of a load."""
        scratch = self.folder / "lake" / "scratch" / name
        wait_until(lambda: any(scratch.glob("*/*.parquet")), f"{name} to be at work", 600)

    def publish(self):
        """Send one message for each fate: a reading, a part, a tag that waits, and a reject."""
        number, at_ms = self.rounds, self.start_ms + self.rounds
        part = {"begin_timestamp_ms": at_ms, "product_id": "pump"}
        payloads = {
            "processValue": {"timestamp_ms": at_ms, "round": number},
            "uniqueProduct": part | {"uniqueProductAlternativeID": f"P{number}"},
            "productTag": {"timestamp_ms": at_ms, "AID": f"X{number}", "name": "n", "value": 1},
            "state": f"broken {number}",
        }
        self.mqtt.publish([(f"{STATION}/{kind}", json.dumps(p)) for kind, p in payloads.items()])
        self.rounds += 1

    def finish(self):
        """Stop the sources, and let everything that is on its way reach the lake."""
        self.revive()
        last = self.server.pause()
        self.publish()

        def has_arrived():
            self.revive()
            found = self.read("silver.readings", "tag", where=f"number = {last} AND tag != 'round'")
            rounds = self.read("silver.readings", "number", where="tag = 'round'")
            time.sleep(1)
            return len(found) >= self.server.tags and (self.rounds - 1,) in rounds

        wait_until(has_arrived, "the last values to reach silver", 900)
        for process in (self.collector.process, *self.followers.values()):
            process.send_signal(signal.SIGTERM)
            process.wait(600)
        for name in ("ingest", "refine"):
            result = run_millpond(name, cwd=self.folder)
            assert result.returncode == 0, result.stderr

    def read(self, table, *columns, where=None):
        found = self.reader.read(find_table(table), columns, where)
        return list(zip(*found.to_pydict().values(), strict=True))

    def audit(self):
        """Count what became of all that was sent. `lost` and `doubled` must be zero."""
        fates, seen = Counter(lost=0, doubled=0, gap=0), defaultdict(Counter)
        for tag, number in self.read(
            "silver.readings", "tag", "number", where=f"asset = '{ASSET}'"
        ):
            seen[tag][number] += 1
        gaps = self.read("silver.gaps", "tag", "start_time", "end_time", where=f"asset = '{ASSET}'")
        for tag in (f"c{number}" for number in range(self.server.tags)):
            for count, at in enumerate(self.server.times):
                if times := seen[tag][count]:
                    fates["data" if times == 1 else "doubled"] += 1
                else:
                    is_known = any(of in (tag, None) and a <= at <= b for of, a, b in gaps)
                    fates["gap" if is_known else "lost"] += 1
        messages = [
            ("data", float, self.read("silver.readings", "number", where="tag = 'round'")),
            ("data", "P{}".format, self.read("silver.parts", "aid")),
            ("pending", "X{}".format, self.read("silver.pending", "aid")),
            ("reject", '"broken {}"'.format, self.read("silver.rejects", "raw")),
        ]
        for fate, expected, rows in messages:
            found = Counter(value for (value,) in rows)
            for number in range(self.rounds):
                fates[{0: "lost", 1: fate}.get(found[expected(number)], "doubled")] += 1
        return fates
