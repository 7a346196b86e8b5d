"""One run against a server that holds every awkward value."""

import json
import math
import struct
from collections import defaultdict
from datetime import UTC, datetime

import pytest
from asyncua import new_enum, new_struct, new_struct_field, ua
from asyncua.ua.ua_binary import Primitives

from millpond.ingestion import unpack
from tests.support.collector import ASSET, Collector, opcua_section
from tests.support.machine import free_port
from tests.support.opcua import CounterServer

TYPES = ua.VariantType
THEN, LATER = datetime(2027, 1, 4, 8, tzinfo=UTC), datetime(2027, 1, 4, 9, tzinfo=UTC)
SHOT = [0.0, 1.5, 4.0]
CONSTANTS = {
    "int64": (2**53 + 1, TYPES.Int64),
    "uint64": (2**64 - 1, TYPES.UInt64),
    "serial": ("000123", TYPES.String),
    "latin1": (b"Gr\xf6\xdfe".decode(errors="surrogateescape"), TYPES.String),
    "nan": (math.nan, TYPES.Double),
    "infinity": (-math.inf, TYPES.Float),
    "flag": (True, TYPES.Boolean),
    "shot": (SHOT, TYPES.Double),
    "date": (THEN, TYPES.DateTime),
    "label": (ua.LocalizedText("Störung"), TYPES.LocalizedText),
    "range": (ua.Range(1, 2), TYPES.ExtensionObject),
    "bad_range": (ua.ExtensionObject(ua.NodeId(886), b"abc"), TYPES.ExtensionObject),
    "unknown_struct": (ua.ExtensionObject(ua.NodeId(999_999, 2), b"abc"), TYPES.ExtensionObject),
}
TIMES = {
    "good_time": (THEN, LATER),
    "time_1601": (datetime(1601, 1, 1, tzinfo=UTC), LATER),
    "time_9999": (datetime(9999, 12, 31, tzinfo=UTC), LATER),
    "no_source_time": (None, LATER),
    "no_time": (None, None),
}


def put(server, node, value):
    """Store a value as it is. A write would check its type and stamp it."""
    server.iserver.aspace[node.nodeid].attributes[ua.AttributeIds.Value].value = value


async def add_structure(server, index, folder):
    """Add a value of a structure of the server's own, encoded by hand."""
    grade = await new_enum(server, index, "Grade", ["good", "scrap"])
    point, _ = await new_struct(server, index, "Point", [new_struct_field("x", ua.NodeIds.Float)])
    choices = [new_struct_field("n", ua.NodeIds.Int32), new_struct_field("s", ua.NodeIds.String)]
    either, _ = await new_struct(server, index, "Either", choices, is_union=True)
    fields = [
        new_struct_field("serial", ua.NodeIds.UInt64),
        new_struct_field("grade", grade.nodeid),
        new_struct_field("note", ua.NodeIds.String, optional=True),
        new_struct_field("seconds", ua.NodeId(ua.ObjectIds.Duration), optional=True),
        new_struct_field("points", point.nodeid, array=True),
        new_struct_field("either", either.nodeid),
    ]
    data_type, _ = await new_struct(server, index, "Result", fields)
    encoding = (await data_type.read_data_type_definition()).DefaultEncodingId
    body = struct.pack("<IQidiffI", 0b10, 2**64 - 1, 1, 2.5, 2, 0.5, math.nan, 2)
    body += Primitives.String.pack("007")
    for name, content in (("struct", body), ("cut_struct", body[:-2])):
        value = ua.Variant(ua.ExtensionObject(encoding, content), TYPES.ExtensionObject)
        put(server, await folder.add_variable(index, name, 0.0), ua.DataValue(value))


async def extend(server, index):
    kinds = await server.nodes.objects.add_object(index, "Kinds")
    for name, (value, kind) in CONSTANTS.items():
        put(
            server,
            await kinds.add_variable(index, name, 0.0),
            ua.DataValue(ua.Variant(value, kind)),
        )
    for name, times in TIMES.items():
        value = ua.DataValue(ua.Variant(1.0, TYPES.Double), ua.StatusCode(), *times)
        put(server, await kinds.add_variable(index, name, 0.0), value)
    broken = ua.DataValue(StatusCode=ua.StatusCode(ua.StatusCodes.BadSensorFailure | 0x0600))
    put(server, await kinds.add_variable(index, "broken_sensor", 0.0), broken)
    await add_structure(server, index, kinds)

    furnace = await server.nodes.objects.add_object(index, "Furnace")
    zone = await furnace.add_object(index, "Zone[1]")
    temperature = await zone.add_variable(index, "Temperature", 680.0)
    unit = ua.EUInformation(DisplayName=ua.LocalizedText("°C"))
    await temperature.add_property(0, "EngineeringUnits", unit)
    await temperature.add_property(0, "EURange", ua.Range(0, 800))
    await zone.add_reference(furnace.nodeid, ua.NodeId(ua.ObjectIds.Organizes))  # A loop.
    for name in ("Repeats", "Changes"):
        folder = await server.nodes.objects.add_object(index, name)
        await folder.add_variable(index, "shot", SHOT)


async def write(server, path, values, kind=TYPES.Double):
    node = await server.nodes.objects.get_child_from_string("".join(f"/2:{name}" for name in path))
    for minute, value in enumerate(values):
        stamped = ua.DataValue.from_python(value, kind, LATER.replace(minute=minute))
        await node.write_attribute(ua.AttributeIds.Value, stamped)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with CounterServer(1, extend=extend) as server:
        sections = opcua_section(f"opc.tcp://127.0.0.1:{free_port()}", server.nodes, asset="down")
        sections += opcua_section(
            server.url,
            'nodes = { c0 = "nsu=urn:plant;i=10000", typo = "nsu=urn:plant;s=Nope" }',
            'browse = ["Kinds/*", "Rep*/shot", "Machine"]',
            '[opcua.groups.furnace]\nbrowse = ["Furnace/**/Temp*"]\ndeadband = 5',
            '[opcua.groups.changes]\nbrowse = ["Objects/Changes"]\ntrigger = "value"',
        )
        with Collector(tmp_path_factory.mktemp("edge"), sections) as collector:
            collector.wait_for_log("subscribed")
            for folder in ("Repeats", "Changes"):
                server.run(write(server.server, [folder, "shot"], [SHOT, SHOT]))
            path = ["Furnace", "Zone[1]", "Temperature"]
            server.run(write(server.server, path, [681.0, 684.0, 686.0]))
            server.step()
            collector.wait_for_count(1, 1)
            collector.missing = collector.metric("millpond_missing")
            collector.stop()
    return collector


@pytest.fixture(scope="module")
def rows(run):
    by_tag = defaultdict(list)
    for row in run.landed().samples:
        by_tag[row["tag"].removeprefix("Kinds/")].append(row)
    return by_tag


@pytest.mark.parametrize(
    ("tag", "column", "expected"),
    [
        ("int64", "text", "9007199254740993"),
        ("uint64", "text", "18446744073709551615"),
        ("serial", "text", "000123"),
        ("serial", "number", None),
        ("latin1", "text", r"Gr\xf6\xdfe"),
        ("nan", "number", math.nan),
        ("infinity", "number", -math.inf),
        ("flag", "number", 1.0),
        ("shot", "array", SHOT),
        ("date", "text", "2027-01-04T08:00:00+00:00"),
        ("label", "text", "Störung"),
        ("range", "text", '{"Low":1.0,"High":2.0}'),
        ("broken_sensor", "status", 0x808C0600),
        ("broken_sensor", "number", None),
    ],
)
def test_a_value_arrives_exactly(rows, tag, column, expected):
    assert repr([row[column] for row in rows[tag]]) == repr([expected])


def test_a_servers_own_structure_becomes_json(rows):
    assert json.loads(rows["struct"][0]["text"]) == {
        "serial": 2**64 - 1,
        "grade": 1,
        "seconds": 2.5,
        "points": [{"x": 0.5}, {"x": "NaN"}],
        "either": {"s": "007"},
    }


@pytest.mark.parametrize("tag", ["bad_range", "unknown_struct", "cut_struct"])
def test_a_bad_structure_keeps_its_bytes_and_spares_its_batch(rows, tag):
    assert set(json.loads(rows[tag][0]["text"])) == {"type_id", "base64"}


def test_a_source_time_of_1601_9999_or_none_gives_way_to_server_then_receive_time(rows):
    chosen = {tag: (rows[tag][0]["time_origin"], rows[tag][0]["time"]) for tag in TIMES}
    origin, time = chosen.pop("no_time")
    assert origin == "received"
    assert abs(datetime.now(UTC) - time).total_seconds() < 600
    assert chosen.pop("good_time") == ("source", THEN)
    assert set(chosen.values()) == {("server", LATER)}


def test_two_identical_shots_are_both_kept_unless_only_changes_are_asked_for(rows):
    assert [row["array"] for row in rows["Repeats/shot"]] == [SHOT] * 3
    assert [row["array"] for row in rows["Changes/shot"]] == [SHOT]


def test_a_group_has_its_own_deadband_and_its_tags_their_units(run, rows):
    furnace = rows["Furnace/Zone[1]/Temperature"]
    assert [row["number"] for row in furnace] == [680, 686]
    assert {(row["asset"], row["subsystem"], row["unit"]) for row in furnace} == {
        (ASSET, "furnace", "°C")
    }
    (batch,) = (unpack.read_tags(row.payload) for row in run.landed().of_kind("tags"))
    assert (batch.source.site, batch.source.cell, batch.source.group) == (
        "aachen",
        "hpdc1",
        "furnace",
    )
    assert [(tag.unit, tag.low, tag.high) for tag in batch.tags] == [("°C", 0, 800)]


def test_a_node_both_listed_and_browsed_is_collected_once_under_its_listed_name(rows):
    assert [row["number"] for row in rows["c0"]] == [0, 1]
    assert "Machine/c0" not in rows


def test_an_unknown_node_and_a_server_that_is_down_are_reported_and_stop_nothing(run):
    assert "typo (BadNodeIdUnknown)" in run.log
    assert run.log.count("WARNING down@127.0.0.1") == 1
    assert run.missing == 1
    assert [(gap.asset, gap.tag) for gap in run.landed().gaps] == [(ASSET, "typo")]
