"""The same promises, against a server that shares no code with our client library."""

import math
import tomllib

import pytest

from millpond.ingestion import wire
from tests.support.collector import Collector, opcua_section
from tests.support.machine import run_millpond, wait_until
from tests.support.network import Proxy
from tests.support.node_opcua import NodeServer

TAGS = 150  # More than this server takes in one call.


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with NodeServer(tmp_path_factory.mktemp("node"), TAGS, hz=20) as server:
        yield server


@pytest.fixture
def server(running):
    yield running
    running.pause()


def count_on(server, counts):
    goal = server.count + counts
    server.resume()
    wait_until(lambda: server.count >= goal, "the server to count")
    return server.pause()


def test_probed_config_collects_encrypted_across_a_cut_and_kill_9(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPCUA_PASSWORD", server.password)
    first = server.count
    with Proxy(server.port) as proxy:
        options = "--trust", "--username", "edge", "--seconds", 0
        printed = run_millpond("probe", proxy.url, *options, cwd=tmp_path).stdout
        assert tomllib.loads(printed)["opcua"][0]["security"] == "encrypt"
        with Collector(tmp_path, printed) as collector:
            collector.wait_for_count(first, TAGS)
            proxy.cut()
            count_on(server, 20)
            proxy.mend()
            collector.wait_for_log("working again")
            count_on(server, 5)
            collector.kill()
            count_on(server, 5)
            collector.start()
            collector.wait_for_count(last := count_on(server, 5), TAGS)
            collector.stop()

    delivered = collector.landed()
    numbers = delivered.numbers
    assert all(numbers[f"Machine/c{i}"] == list(range(first, last + 1)) for i in range(TAGS))
    assert delivered.gaps == []
    kinds = {row["tag"].removeprefix("Kinds/"): row for row in delivered.samples}
    assert (kinds["uint64"]["text"], kinds["serial"]["text"]) == (str(2**64 - 1), "000123")
    assert (kinds["curve"]["array"], kinds["temperature"]["unit"]) == ([0.5, 1.5], "°C")
    assert kinds["range"]["text"] == '{"Low":1.0,"High":2.0}'
    assert math.isnan(kinds["nan"]["number"])


def test_the_overflow_bit_is_kept_and_recorded_as_a_gap(server, tmp_path):
    first = server.count
    with Collector(tmp_path, opcua_section(server.url, server.nodes, "queue = 5")) as collector:
        collector.wait_for_count(first, TAGS)
        collector.kill()
        killed_us = wire.now_us()
        last = count_on(server, 30)
        collector.start()
        gaps = collector.wait_for_gaps()
        collector.wait_for_count(last, TAGS)
        collector.stop()

    rows = [row for row in collector.landed().samples if row["tag"] == "c0"]
    (flagged,) = (row for row in rows if row["status"])
    assert (flagged["status"], flagged["number"]) == (0x480, last - 4)
    assert "queue was full" in gaps[0].reason
    assert gaps[0].start_us < killed_us
    assert max(gap.end_us for gap in collector.landed().gaps) == round(
        flagged["time"].timestamp() * 1e6
    )


@pytest.mark.full
def test_history_fills_in_what_a_stop_missed(server, tmp_path):
    server.tell("historize")
    count_on(server, 40)
    first = server.count
    with Collector(tmp_path, opcua_section(server.url, server.nodes)) as collector:
        collector.wait_for_count(first, TAGS)
        collector.stop()
        last = count_on(server, 10)
        collector.start()
        collector.wait_for_count(last - 1, TAGS)
        collector.stop()

    delivered = collector.landed()
    assert all(
        set(range(first, last + 1)) <= set(numbers) for numbers in delivered.numbers.values()
    )
    assert delivered.gaps == []
