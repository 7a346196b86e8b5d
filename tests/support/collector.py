"""`millpond collect` in a process of its own, and what it has delivered."""

import signal
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from millpond.ingestion import unpack
from tests.support.machine import MILLPOND, free_port, wait_until
from tests.support.network import is_listening

ASSET = "acme/aachen/hpdc1"


def opcua_section(url, *lines, asset=ASSET, security="none"):
    """Return a section that publishes often, so that tests wait less."""
    head = (
        f'[[opcua]]\npublishing_ms = 100\nasset = "{asset}"\nurl = "{url}"\nsecurity = "{security}"'
    )
    return "\n".join([head, *lines, ""])


@dataclass
class Delivered:
    """Records, opened. Those sent twice count once, as they do in bronze."""

    rows: list

    @classmethod
    def of(cls, records):
        rows = (row for record in records for row in unpack.open_batch(record))
        return cls(list({row.message_id: row for row in rows}.values()))

    def of_kind(self, kind):
        return [row for row in self.rows if row.kind == kind]

    @property
    def table(self):
        return unpack.read_samples(row.payload for row in self.of_kind("samples"))

    @property
    def samples(self):
        return self.table.to_pylist()

    @property
    def gaps(self):
        return [unpack.read_gap(row.payload) for row in self.of_kind("gap")]

    @property
    def numbers(self):
        """Each tag's numbers, in order of arrival."""
        table, numbers = self.table, defaultdict(list)
        for tag, number in zip(table["tag"].to_pylist(), table["number"].to_pylist(), strict=True):
            numbers[tag].append(number)
        return numbers


class Collector:
    """Collects by `folder/millpond.toml`, which is written here if `sections` are given."""

    def __init__(self, folder, sections=None, settings="", env=None):
        self.folder, self.env, self.process = folder, env, None
        self.metrics_port = free_port()
        if sections is not None:
            folder.mkdir(parents=True, exist_ok=True)
            own = f"[collector]\nmetrics_port = {self.metrics_port}\n{settings}\n"
            (folder / "millpond.toml").write_text(own + sections)

    def start(self):
        with (self.folder / "collect.log").open("a") as log:
            self.process = subprocess.Popen(
                [*MILLPOND, "collect"], cwd=self.folder, env=self.env, stdout=log, stderr=log
            )
        return self

    def stop(self, number=signal.SIGTERM):
        """Send a signal, and check that it ends well."""
        self.process.send_signal(number)
        assert self.process.wait(120) == 0, self.log
        assert "Traceback" not in self.log, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    __enter__ = start

    def __exit__(self, failure, *_):
        self.kill()
        if failure:
            print(self.log)

    @property
    def log(self):
        return (self.folder / "collect.log").read_text()

    def wait_until(self, condition, what):
        def holds():
            assert self.process.poll() is None, self.log
            return condition()

        return wait_until(holds, what, 90)

    def wait_for_log(self, words, times=1):
        self.wait_until(lambda: self.log.count(words) >= times, f"'{words}' in the log")

    def landed(self):
        files = sorted((self.folder / "lake" / "landing").glob("*.jsonl"))
        return Delivered.of(line for file in files for line in file.read_bytes().splitlines())

    def wait_for_count(self, count, tags):
        """Wait until this many tags have landed this count."""

        def has_landed():
            return sum(count in numbers for numbers in self.landed().numbers.values()) >= tags

        self.wait_until(has_landed, f"count {count} to land")

    def wait_for_gaps(self, count=1):
        self.wait_until(lambda: len(self.landed().gaps) >= count, "a gap to land")
        return self.landed().gaps

    def wait_for_metric(self, name, value):
        self.wait_until(lambda: is_listening(self.metrics_port), "the metrics")
        self.wait_until(lambda: self.metric(name) >= value, f"{name} to reach {value}")

    def metric(self, name):
        """Return the sum of a metric over its labels."""
        opener = build_opener(ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.metrics_port}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        return sum(s.value for family in families for s in family.samples if s.name == name)
