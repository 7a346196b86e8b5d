"""From the landing folder to silver and gold, through the commands."""

import csv
import io
import json
import math
import shutil
from types import SimpleNamespace

import pytest

from millpond.core.config import load
from millpond.core.errors import InputError, SetupError
from millpond.ingestion import wire
from millpond.ingestion.landing import land
from millpond.pipelines.ingest import ingest
from millpond.pipelines.lake import Lake
from millpond.pipelines.reader import LakeReader
from millpond.pipelines.refine import refine
from millpond.pipelines.tables.health import PIPELINE_HEALTH
from millpond.pipelines.tables.streams import GAPS, MESSAGES, READINGS, REJECTS
from millpond.pipelines.upkeep import maintain
from tests.support.lakes import configure, rows

NOON = 1_767_268_800_000_000  # 2026-01-01 12:00 UTC, in microseconds.
ASSET = "acme/aachen/hpdc1"


def collected():
    """What a collector might send: the third batch overtakes the second."""
    server = wire.Stream(wire.describe("server", "opc.tcp://plc", ASSET))
    broker = wire.Stream(wire.describe("broker", "mqtt://broker"))

    def samples(second, name, **columns):
        count = len(next(iter(columns.values())))
        columns = {"tag": [0] * count, "source_time": list(range(count)), **columns}
        return server.samples("shot", NOON + second * 10**6, [name], ["bar"], columns)[0]

    first = samples(0, "pressure", number=[5.0, 5.0, math.nan, math.inf])
    second = samples(1, "serial", number=[2.0**64], text=[str(2**64 - 1)], status=[0x480])
    third = samples(2, "curve", array=[[1.0, 2.0]])
    state = json.dumps({"timestamp_ms": NOON // 1000, "state": 10000}).encode()
    messages = [
        (f"ia/{ASSET}/state", state, NOON),
        (f"ia/{ASSET}/state", state, NOON + 1),
        (f"ia/{ASSET}/processValue", b"\xff{oops", NOON + 2),
        (f"ia/{ASSET}/addOrder", b"{}", NOON + 3),
    ]
    gap = server.gap(None, NOON, NOON + 5, "the server restarted")
    return [first, third, second, gap, *broker.messages(messages), b"not a batch"]


@pytest.fixture(scope="module")
def plant(spark, tmp_path_factory):
    """A lake that was sent everything twice, and lost its checkpoints in between."""
    folder = tmp_path_factory.mktemp("plant")
    config, records = configure(folder), collected()
    for sent in (records, records[:-1]):
        shutil.rmtree(folder / "lake" / "checkpoints", ignore_errors=True)
        land(config.lake.landing_folder, sent)
        ingest(config, spark)
        counts = refine(config, spark)
    return SimpleNamespace(config=config, file=folder / "millpond.toml", counts=counts)


def test_each_message_is_in_bronze_once_and_landing_is_emptied(plant):
    kinds = [kind for (kind,) in rows(plant.config, MESSAGES, "kind")]
    assert kinds == ["gap", "malformed", *["message"] * 4, *["samples"] * 3]
    assert not list(plant.config.lake.landing_folder.glob("*.jsonl"))


def test_values_arrive_exactly_and_once(plant):
    found = rows(plant.config, READINGS, "tag", "number", "text", "array", "status")
    assert repr(found) == repr(
        [
            ("curve", None, None, [1.0, 2.0], 0),
            *(("pressure", number, None, None, 0) for number in (5.0, 5.0, math.inf, math.nan)),
            ("serial", 2.0**64, "18446744073709551615", None, 0x480),
            ("state", 10000.0, None, None, 0),
        ]
    )


def test_malformed_input_keeps_its_bytes_and_gets_a_reason(plant):
    assert (b"\xff{oops",) in rows(plant.config, MESSAGES, "payload")
    reasons = dict(rows(plant.config, REJECTS, "raw", "reason"))
    assert reasons.keys() == {"not a batch", "\ufffd{oops"}
    assert "malformed batch" in reasons["not a batch"]
    assert "not JSON" in reasons["\ufffd{oops"]


def test_gaps_are_recorded_and_unknown_types_counted(plant):
    assert rows(plant.config, GAPS, "asset", "reason") == [(ASSET, "the server restarted")]
    assert plant.counts["messages of unknown type (kept in bronze)"] == 1


def test_health_gives_throughput_and_order(plant):
    health = rows(plant.config, PIPELINE_HEALTH, "source", "samples_per_second", "order", "unknown")
    assert ("server", 0.6, 1.5, 0) in health  # 0, 2, 1 steps by 2 and then by 1.
    assert ("broker", 0.4, 1.0, 1) in health


def test_status_lists_each_source(plant, millpond):
    lines = millpond("status", "--config", plant.file).stdout.splitlines()
    assert [line.split()[0] for line in lines[2:]] == ["broker", "landing", "server"]


def test_sql_prints_csv_with_times_in_utc(plant, millpond):
    query = """select readings.time, array, 'silver.readings' as said, m.payload
        from silver.readings, BRONZE.messages m where tag = 'curve' and topic like '%Order'"""
    (row,) = csv.DictReader(io.StringIO(millpond("sql", query, "--config", plant.file).stdout))
    assert row.pop("time").replace("T", " ").startswith("2026-01-01 12:00:02")
    assert row == {"array": "[1.0,2.0]", "said": "silver.readings", "payload": "{}"}


def test_a_query_that_begins_with_with_keeps_its_order(plant, millpond):
    query = "with t as (select explode(array(2, 3, 1)) as n) select n from t order by n desc;"
    assert millpond("sql", query, "--config", plant.file).stdout.split() == ["n", "3", "2", "1"]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("with t as (select 1) insert overwrite silver.gaps select * from silver.gaps", "yntax"),
        ("select * from silver.reading", "Did you mean 'silver.readings'?"),
        ("select tagg from silver.readings", "tagg"),
        ("delete from bronze.messages", "Only queries"),
    ],
)
def test_a_wrong_query_gets_a_short_message(plant, millpond, query, words):
    result = millpond("sql", query, "--config", plant.file)
    assert result.returncode == 2
    assert words in result.stderr
    assert len(result.stderr) < 400


def test_upkeep_changes_no_data_and_expiry_guards_the_rebuild(plant, spark, tmp_path):
    shutil.copytree(plant.file.parent, tmp_path, dirs_exist_ok=True)
    config = configure(tmp_path, 'keep_days = { "bronze.messages" = 1e-9 }')
    before = rows(config, READINGS, *READINGS.names)
    lake = Lake(config.lake, spark)
    lake.land(MESSAGES, lake.read(MESSAGES).where("kind = 'gap'"))  # Old, but not refined.
    lake.append(READINGS, lake.read(READINGS).repartition(2))

    done = {upkeep.table: upkeep for upkeep in maintain(config, spark)}

    assert done["silver.readings"].files_after == 1 < done["silver.readings"].files_before
    assert repr(rows(config, READINGS, *READINGS.names)) == repr(sorted(before * 2, key=repr))
    assert rows(config, MESSAGES, "kind") == [("gap",)]
    with pytest.raises(InputError, match="would drop that history"):
        refine(config, spark, rebuild=True)
    refine(config, spark, rebuild=True, forget_expired=True)
    assert rows(config, READINGS, "tag") == []


def test_many_small_files_are_merged_by_the_next_write(spark, tmp_path):
    config = configure(tmp_path)
    lake, files = Lake(config.lake, spark), []
    for first, count in ((0, 2), (2, 50), (52, 1), (53, 1)):
        new = spark.range(first, first + count, 1, count).selectExpr("string(id) AS gap_id")
        lake.append(GAPS, new)
        files.append(len(LakeReader(config.lake).open(GAPS).file_uris()))
    assert files == [2, 52, 1, 2]
    assert sorted(int(gap) for (gap,) in rows(config, GAPS, "gap_id")) == list(range(54))


def test_a_lake_in_a_catalog_gives_the_same_readings(plant, spark, tmp_path):
    config = configure(tmp_path, 'catalog = "spark_catalog"')
    for layer in ("bronze", "silver", "gold"):
        spark.sql(f"DROP SCHEMA IF EXISTS {layer} CASCADE")
        spark.sql(f"CREATE SCHEMA {layer} LOCATION '{tmp_path / layer}'")
    land(config.lake.landing_folder, collected()[:3])
    ingest(config, spark)
    refine(config, spark)
    found = spark.table("silver.readings").select("tag", "reading_id").collect()
    expected = rows(plant.config, READINGS, "tag", "reading_id")
    assert set(map(tuple, found)) == {row for row in expected if row[0] != "state"}


def test_a_lake_of_a_later_format_is_refused(plant, tmp_path):
    marker = plant.file.with_name("lake") / "millpond.json"
    assert json.loads(marker.read_text()) == {"format": 1}
    (tmp_path / "lake").mkdir()
    (tmp_path / "lake" / "millpond.json").write_text('{"format": 2}')
    with pytest.raises(SetupError, match="Upgrade Millpond"):
        Lake(load(shutil.copy(plant.file, tmp_path)).lake)
