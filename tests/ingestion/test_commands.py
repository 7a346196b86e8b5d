import signal
import subprocess
import sys
import tomllib

import pytest
from asyncua import ua

from millpond.core.config import load
from millpond.ingestion.opcua import audit, nodes
from tests.support.collector import Collector
from tests.support.machine import free_port
from tests.support.opcua import CounterServer

AWKWARD = 'a "b" \\ \x7f\n[[mqtt]]'


async def extend(server, index):
    line = await server.nodes.objects.add_object(index, "Line")
    variable = await line.add_variable(index, AWKWARD, 1.0)
    text = ua.DataValue.from_python(ua.LocalizedText(f"Speed\n{AWKWARD}"))
    await variable.write_attribute(ua.AttributeIds.Description, text)
    await variable.add_property(index, "Limit", 2.0)
    name, value = ua.QualifiedName("Sly", index), ua.Variant(0.0, ua.VariantType.Double)
    await line.add_variable_with_id(ua.NodeId("${HOME}", index), name, value)


@pytest.fixture(scope="module")
def server():
    with CounterServer(3, extend=extend) as server:
        yield server


@pytest.fixture
def probe(millpond, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *options: millpond("probe", server.url, *options)


def test_probe_prints_config_that_loads_whatever_the_server_calls_things(probe, server, tmp_path):
    result = probe("--seconds", 0, "--asset", "acme/x")
    (tmp_path / "millpond.toml").write_text(result.stdout)
    config = load(tmp_path / "millpond.toml")
    (section,) = config.opcua
    assert (section.asset, section.url, section.security) == ("acme/x", server.url, "none")
    assert list(section.nodes) == ["Machine/c0", "Machine/c1", "Machine/c2", f"Line/{AWKWARD}"]
    assert section.nodes["Machine/c0"] == "nsu=urn:plant;i=10000"
    assert not config.mqtt and not server.subscriptions


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("Machine/c1", ["Machine/c1"]),
        ("/M*/*2", ["Machine/c2"]),
        ("**/c0", ["Machine/c0"]),
        ("Line/a*/Limit", [f"Line/{AWKWARD}/Limit"]),
        ("Server/ServerStatus/State", ["Server/ServerStatus/State"]),
    ],
)
def test_browse_patterns(probe, pattern, found):
    printed = tomllib.loads(probe("--seconds", 0, "--browse", pattern).stdout)
    assert list(printed["opcua"][0]["nodes"]) == found


def test_probe_reports_the_rate_delivered_rather_than_the_rate_asked_for(probe, server):
    first = server.count
    server.resume()
    output = probe("--sampling-ms", 1, "--seconds", 1, "--browse", "Machine").stdout
    last = server.pause()
    actual = (last - first - 1) / (server.times[last] - server.times[first + 1]).total_seconds()
    row = output.splitlines()[3].split()
    assert (row[1:3], row[6:8]) == (["1000", "Hz"], ["3", "tags"])
    assert actual / 3 < float(row[8]) < 3 * actual


def test_probe_explains_what_stops_it(millpond, probe, monkeypatch):
    results = {
        "Check the address": millpond("probe", f"opc.tcp://127.0.0.1:{free_port()}"),
        'write it like "opc.tcp://host:4840"': millpond("probe", "127.0.0.1:4840"),
        "No variable matches Nothing": probe("--browse", "Nothing"),
        "no empty segment": probe("--asset", "acme/aachen/"),
        "OPCUA_PASSWORD": probe("--username", "edge"),
    }
    monkeypatch.setenv("OPCUA_PASSWORD", "not for a plain channel")
    results['or set security = "none"'] = probe("--username", "edge")
    monkeypatch.setattr(nodes, "BROWSE_LIMIT", 2)
    results["Narrow its patterns"] = probe()
    for words, result in results.items():
        assert result.returncode == 2 and words in result.stderr


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ("", "nothing to collect"),
        (
            '[lake]\npath = "s3a://b/p"\n[[mqtt]]\nurl = "mqtt://127.0.0.1:1"\ntopics = ["#"]',
            "lake.landing",
        ),
    ],
)
def test_collect_refuses_a_config_that_cannot_work(millpond, tmp_path, sections, words):
    (tmp_path / "millpond.toml").write_text(sections)
    result = millpond("collect", "--config", tmp_path / "millpond.toml")
    assert result.returncode == 2 and words in result.stderr


def test_the_minimal_config_collects_until_ctrl_c(server, tmp_path):
    section = f'[[opcua]]\nasset = "a"\nurl = "{server.url}"\nsecurity = "none"\n{server.nodes}'
    with Collector(tmp_path, section) as collector:
        collector.wait_for_log("subscribed")
        first = server.count
        server.step(3)
        collector.stop(signal.SIGINT)
    assert collector.landed().numbers["c2"] == list(range(first, first + 4))
    assert not server.subscriptions


def test_the_edge_imports_nothing_of_the_lakes_stack():
    modules = "millpond.cli.collect, millpond.cli.probe, millpond.ingestion.collector"
    script = f"import sys, {modules}, millpond.ingestion.opcua.probe; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pyarrow", "pandas", "pyspark", "scipy", "numba", "sqlalchemy"} & set(imported)


@pytest.mark.parametrize(
    ("changes", "delivered", "sampling_ms", "has_collapsed"),
    [
        ([15, 15, 0], [2, 1, 0], 100, True),
        ([15, 15], [300, 2], 100, False),  # One tag is no collapse.
        ([15], [3], 1000, False),  # The server said that it samples once a second.
        ([2, 0], [0, 0], 100, False),  # Too quiet to tell.
    ],
)
def test_what_counts_as_a_collapse(changes, delivered, sampling_ms, has_collapsed):
    assert audit.has_collapsed(changes, delivered, [sampling_ms] * len(changes)) == has_collapsed
