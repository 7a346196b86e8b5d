"""The parts and visits steps through Spark and Delta, with a contextualiser and a crash."""

import random
from collections import Counter
from zoneinfo import ZoneInfo

import pytest

from millpond.pipelines.lake import Lake
from millpond.pipelines.parts import running
from millpond.pipelines.parts.events import HOMES
from millpond.pipelines.reader import LakeReader
from millpond.pipelines.refine import refine
from millpond.pipelines.tables.parts import (
    PART_LINKS,
    PARTS,
    RESTARTS,
    STATION_COUNTS,
    VISITS,
)
from millpond.pipelines.tables.streams import REJECTS
from tests.support.genealogy import MemoryLake, as_set, at, delivered, made, ms, tangle, topic
from tests.support.lakes import configure, land_messages, rows

RULE = """
[[contextualisers]]
asset = "acme/aachen/screw"
steps = [{ tag = "in", role = "parent" }, { tag = "torque" }, { tag = "out", role = "child" }]
"""


def raw(time, **values):
    kind = "processValue" if "torque" in values else "processValueString"
    return topic("screw", kind), {"timestamp_ms": ms(time), **values}


def container(number):
    time = 100 * number
    return [
        raw(time, **{"in": "LOT"}),
        raw(time + 1, torque=number),
        raw(time + 2, out=f"P{number}"),
    ]


def contents(config):
    reader = LakeReader(config.lake)
    return {table.name: as_set(reader.read(table)) for table in (*HOMES, VISITS, STATION_COUNTS)}


@pytest.fixture(scope="module")
def messages():
    rng = random.Random(1)
    tangles = [message for case in range(25) for message in tangle(rng, f"{case}")]
    return [made("storage", "LOT", 0), *tangles]


@pytest.fixture(scope="module")
def config(spark, tmp_path_factory, messages):
    """A lake of two loads. The second is resolved on Spark, and its refine dies between commits."""
    config = configure(tmp_path_factory.mktemp("lake [1]"), RULE)
    (sent,) = delivered(messages, random.Random(5), loads=1)
    first, second = sent[::2], sent[1::2]
    scans = [message for number in range(5) for message in container(number)]
    late = scans.pop(8)  # The label of P2.
    del scans[9]  # The torque of P3, which never comes.
    land_messages(config, spark, [*first, *scans])
    refine(config, spark)
    assert rows(config, RESTARTS, "time") == [(at(300),), (at(400),)]

    land_messages(config, spark, [*second, late])
    merge = Lake.merge

    def dying(lake, table, *arguments):
        if table == PART_LINKS:
            raise KeyboardInterrupt
        merge(lake, table, *arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Lake, "merge", dying)
        patch.setattr(running, "MOST_EVENTS_IN_PROCESS", 0)
        refine(config, spark)
    refine(config, spark)
    return config


def test_split_loads_and_a_crash_give_the_silver_of_one_clean_load(config, messages):
    clean, reader = MemoryLake().refine(messages), LakeReader(config.lake)
    for table in HOMES:
        names = [name for name in table.names if name != "row_id"]
        found = reader.read(table, names, "origin = 'message'")
        assert as_set(found) == as_set(clean.read(table, names)), table.name
    assert any("no parent" in reason for (reason,) in rows(config, REJECTS, "reason"))


def test_a_late_scan_completes_its_container_and_withdraws_the_restart(config):
    assert rows(config, RESTARTS, "aid", "missing") == [("P3", "torque")]
    visits = rows(config, VISITS, "station", "aid", "numbers", "parents")
    assert [visit[1:] for visit in visits if visit[0] == "screw"] == [
        (f"P{number}", [] if number == 3 else [("torque", number)], ["LOT"]) for number in range(5)
    ]


def test_stations_are_counted_by_the_lakes_own_days(config):
    expected = Counter(
        (time.astimezone(ZoneInfo("Europe/Berlin")).date(), asset, scrap)
        for time, asset, scrap in rows(config, PARTS, "begin_time", "asset", "is_scrap")
        if not asset.endswith("storage")
    )
    counted = Counter()
    for day, asset, good, scrap in rows(config, STATION_COUNTS, "day", "asset", "good", "scrap"):
        counted.update({(day, asset, False): good, (day, asset, True): scrap})
    assert counted == expected
    assert len({day for day, *_ in counted}) == 2


def test_a_rebuild_gives_the_same_tables(config, spark):
    before = contents(config)
    refine(config, spark, rebuild=True)
    assert contents(config) == before
