"""Folders to gold, on Spark. One lake takes two loads, and the tests look at what came of them."""

import json
import shutil
import signal
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pyarrow as pa
import pytest

from millpond.core.config import load
from millpond.pipelines import files, refine
from millpond.pipelines.lake import Lake
from millpond.pipelines.tables import all_tables, find_table
from millpond.simulation.files import as_csv, die_pictures, press_table, run_file
from tests.support.files import PRESS_HEADER, drop, folder
from tests.support.lakes import configure, rows
from tests.support.machine import run_millpond
from tests.support.s3 import s3_server

STEPS = ("readings", "files.silver", "files.images", "rejects", "kpis", "alerts")
VARIABLES = '{ CMT = ["current", "voltage", "wire_feed"] }'
SECTIONS = (
    folder("press", "press", derived='{ stress = "force / `die area`", half = "stress / 2" }')
    + folder("runs", "run", "acme/robot", variables=VARIABLES, move_to='"done"')
    + folder("dumps", "messages", delete="true")
    + folder("camera", "images", "acme/camera", machine='"acme/caster"')
    + '[kpis]\nshifts = { early = "06:00-14:00" }\nideal_cycle_seconds = { "a/b/c" = 36 }\n'
    + '[[limits]]\nasset = "a/b/c"\ntag = "count"\nupper = 450\n'
)
NOON = datetime(2027, 1, 14, 12)  # On the plant's clock, which is an hour ahead of UTC.


def utc(minutes):
    return (NOON + timedelta(minutes=minutes - 60)).replace(tzinfo=UTC)


def export(*readings, stop=None):
    """Return a press file of (minute, force). `stop` is the minute of the row that has one."""
    lines = []
    for minute, force in readings:
        time = NOON + timedelta(minutes=minute)
        jam = f",L1,Mech,104,Jam,1,{NOON - timedelta(minutes=30)},{time}" * (minute == stop)
        lines.append(f"{time},S1,force,{force},kN,0,100,OK,1{jam}\n")
    return PRESS_HEADER + "".join(lines)


def count_message(minute, **fields):
    payload = {"timestamp_ms": int(utc(minute).timestamp() * 1000), **fields}
    return json.dumps({"topic": "ia/a/b/c/count", "payload": payload}) + "\n"


def first_drop(root):
    area = f"{NOON + timedelta(minutes=1)},S2,die area,4,cm2,,,OK,1\n"
    drop(root / "press/a.csv", export((0, 10), (1, 11), (1, 11), (2, 12), (3, "x"), stop=2) + area)
    drop(root / "press/copy of a.csv", (root / "press/a.csv").read_bytes())
    drop(root / "press/today.csv", export((60, 1), (61, 900), (62, 3), (63, 4), (64, 5), stop=62))
    drop(root / "press/broken.csv", b"\x89PNG\xff\xfe")
    drop(root / "runs/r1.csv", run_file(NOON, samples=20))
    drop(root / "runs/growing.csv", "2;CMT;2027-01-14 13:00:00\n0;1;2;3\n")
    drop(root / "dumps/a.jsonl", count_message(0, count=500, scrap=20) + "oops\n")
    for place, picture in enumerate(die_pictures(9, {7})):
        drop(root / f"camera/{NOON + timedelta(minutes=place):%Y%m%d_%H%M%S}.jpg", picture)


def second_drop(root):
    drop(root / "press/b.csv", export((1, 11), (2, 12), (4, 114), (5, 115), stop=2))
    drop(root / "press/today.csv", export((61, 2), (63, 4)))
    drop(root / "runs/r1.csv", run_file(NOON, samples=10, seed=1))
    drop(
        root / "dumps/b.jsonl", count_message(0, count=500, scrap=20) + count_message(1, count=100)
    )


def load_all(config, spark):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(refine, "STEPS", dict.fromkeys(STEPS, ""))
        return files.ingest(config, Lake(config.lake, spark)) + refine.refine(config, spark)


def snapshot(config):
    derived = (table for table in all_tables().values() if table.derived)
    return {table.name: rows(config, table, *table.names) for table in derived}


@pytest.fixture(scope="module")
def plant(spark, tmp_path_factory):
    root = tmp_path_factory.mktemp("plant [1]")
    config = configure(root, SECTIONS)
    cycle = {"asset": "acme/caster", "start_time": utc(6.5), "end_time": utc(6.9), "part_aid": "H7"}
    Lake(config.lake, spark).append(find_table("silver.cycles"), pa.Table.from_pylist([cycle]))

    def query(table, *columns, **where):
        found = rows(config, find_table(table), *columns, *where)
        return [
            row[: len(columns)] for row in found if row[len(columns) :] == tuple(where.values())
        ]

    first_drop(root)
    counts = load_all(config, spark)
    alerts_before = query("gold.alerts", "message", kind="out_of_tolerance", tag="force")
    second_drop(root)
    load_all(config, spark)
    return SimpleNamespace(
        root=root, config=config, query=query, counts=counts, alerts_before=alerts_before
    )


def forces(plant):
    found = plant.query("silver.readings", "time", "number", tag="force")
    return sorted(((time - utc(0)) // timedelta(minutes=1), force) for time, force in found)


def test_a_copy_and_an_overlap_double_nothing_and_true_repeats_survive(plant):
    assert forces(plant)[:6] == [(0, 10), (1, 11), (1, 11), (2, 12), (4, 114), (5, 115)]
    assert plant.counts["files loaded before"] == 1


def test_a_correction_replaces_rows_only_within_its_own_span(plant):
    assert forces(plant)[6:] == [(60, 1), (61, 2), (63, 4), (64, 5)]
    assert plant.query("silver.interruptions", "start_time", "end_time", "planned") == [
        (utc(-30), utc(2), False)
    ]


def test_bad_rows_and_files_are_rejects_and_block_nothing(plant):
    assert plant.query("silver.rejects", "source", "file", "line") == [
        ("dumps", "a.jsonl", 2),
        ("press", "a.csv", 6),
        ("press", "broken.csv", None),
    ]


def test_variables_are_derived_across_sensors_and_from_each_other(plant):
    assert plant.query("silver.readings", "time", "number", tag="stress") == [(utc(1), 2.75)]
    assert plant.query("silver.readings", "number", tag="half") == [(1.375,)]


def test_a_corrected_run_has_one_row_its_own_readings_and_a_report(plant):
    ((run_id, end, report),) = plant.query("silver.runs", "run_id", "end_time", "report")
    assert (run_id, end) == ("20270114_120000", utc(1 / 60))
    assert len(plant.query("silver.readings", "tag", run_id=run_id)) == 30
    page = (plant.root / "lake" / report).read_text()
    assert page.count("<polyline") == 3
    assert "wire_feed" in page


def test_originals_are_kept_and_sources_go_only_where_the_config_says(plant):
    left = {
        path.relative_to(plant.root).as_posix()
        for name in ("runs", "dumps", "done")
        for path in (plant.root / name).iterdir()
    }
    assert left == {"runs/growing.csv", "done/r1.csv", "done/r1.2.csv"}
    assert plant.query("bronze.files", "content", name="a.csv") == [
        ((plant.root / "press/a.csv").read_bytes(),)
    ]
    assert len(plant.query("bronze.messages", "topic")) == 2


def test_a_picture_is_stored_scored_and_tied_to_its_cycle(plant):
    ((name, location, cycle),) = plant.query(
        "silver.images", "name", "location", "cycle_start_time", part_aid="H7"
    )
    assert (name, cycle) == ("20270114_120700.jpg", utc(6.5))
    assert (plant.root / "lake" / location).read_bytes() == (
        plant.root / "camera" / name
    ).read_bytes()
    assert plant.query("gold.alerts", "start_time", kind="unusual_image") == [(utc(7),)]


def test_alerts_are_one_an_episode_and_follow_a_correction(plant):
    assert plant.alerts_before == [
        ("force was out of tolerance in 1 reading: the worst was 900, above 100",)
    ]
    assert plant.query("gold.alerts", "tag", "start_time", "count", kind="out_of_tolerance") == [
        ("count", utc(0), 1),
        ("force", utc(4), 2),
    ]
    assert plant.query("gold.alerts", "source", "count", kind="rejects") == [
        ("dumps", 1),
        ("press", 2),
    ]


def test_kpis_follow_the_loads(plant):
    figures = ("asset", "unplanned_downtime_seconds", "failures", "count", "oee")
    assert plant.query("gold.machine_kpis", *figures, shift="early") == [
        ("a/b/c", 0, 0, 600, pytest.approx(580 * 36 / 28_800)),
        ("acme/press", 32 * 60, 1, None, None),
    ]
    assert plant.query("gold.downtime_causes", "description", "share", shift="all") == [("Jam", 1)]
    capability = plant.query("gold.capability", "readings", "mean", tag="force", shift="early")
    assert capability == [(10, pytest.approx(28.5))]


def test_a_round_with_nothing_new_needs_no_spark(plant):
    assert load_all(plant.config, spark=object()) == Counter({"files still being written": 1})


@pytest.mark.full
def test_a_rebuild_gives_the_same_tables_as_the_two_loads(plant, spark):
    before = snapshot(plant.config)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(refine, "STEPS", dict.fromkeys(STEPS, ""))
        lake = Lake(plant.config.lake, spark)
        for table in all_tables().values():
            if table.derived and table.name != "silver.cycles":
                lake.delete(table)
        lake.storage.write_state(refine.PROGRESS, {})
        refine.refine(plant.config, spark)
    assert snapshot(plant.config) == before


@pytest.mark.full
def test_a_mended_config_loads_what_was_rejected_and_a_new_finding_alerts(spark, tmp_path):
    drop(tmp_path / "in/a.csv", "dt,param_name,result_value\n01/02/2027 10:00,force,1\n")
    drop(tmp_path / "runs/a.csv", "2;CMT;2027-01-14 13:00:00\n0;1;2;3\n")
    runs = folder("runs", "run", variables=VARIABLES, unfinished_minutes=1e-6, delete="true")
    config = configure(tmp_path, folder("in", "press") + runs)
    load_all(config, spark)
    assert len(rows(config, find_table("silver.rejects"), "file")) == 2
    assert rows(config, find_table("silver.runs"), "finished") == [(False,)]
    assert (tmp_path / "runs/a.csv").exists()

    config = configure(tmp_path, folder("in", "press", day_first="true") + runs)
    finding = {
        "finding_id": "f",
        "verdict": "supported",
        "rule": "seal lot 7",
        "first_found": utc(0),
    }
    Lake(config.lake, spark).append(find_table("gold.causes"), pa.Table.from_pylist([finding]))
    load_all(config, spark)
    readings = rows(config, find_table("silver.readings"), "tag", "time")
    assert ("force", datetime(2027, 2, 1, 9, tzinfo=UTC)) in readings
    assert rows(config, find_table("gold.alerts"), "kind", "source") == [
        ("finding", None),
        ("rejects", "runs"),
    ]


_DYING = """
import os, signal, sys
from millpond.core.config import load
from millpond.pipelines import files, refine
from millpond.pipelines.lake import Lake

def dying(write):
    def write_then_die(lake, table, *arguments, **options):
        write(lake, table, *arguments, **options)
        if table.name == sys.argv[1]:
            os.kill(os.getpid(), signal.SIGKILL)
    return write_then_die

Lake._write, Lake.merge = dying(Lake._write), dying(Lake.merge)
refine.STEPS = dict.fromkeys(sys.argv[2:], "")
config = load()
files.ingest(config, Lake(config.lake))
refine.refine(config)
"""


@pytest.mark.full
@pytest.mark.timeout(1800)
def test_kill_9_after_each_commit_of_a_load_changes_nothing(spark, tmp_path):
    calm, killed = tmp_path / "calm", tmp_path / "killed"
    first_drop(calm)
    load_all(configure(calm, SECTIONS), spark)
    second_drop(calm)
    shutil.copytree(calm, killed)
    load_all(load(calm / "millpond.toml"), spark)
    for table in (
        *("bronze.messages", "bronze.files", "silver.readings", "silver.interruptions"),
        *("silver.runs", "silver.files", "gold.machine_kpis", "silver.excursions", "gold.alerts"),
    ):
        steps = [step for step in STEPS if step != "readings" or table != "silver.readings"]
        died = subprocess.run([sys.executable, "-c", _DYING, table, *steps], cwd=killed)
        assert died.returncode == -signal.SIGKILL, table
    load_all(load(killed / "millpond.toml"), spark)
    assert snapshot(load(killed / "millpond.toml")) == snapshot(load(calm / "millpond.toml"))
    assert not any((killed / "dumps").iterdir())


@pytest.mark.full
@pytest.mark.spark
def test_a_large_file_and_a_run_load_into_a_lake_on_s3(tmp_path, monkeypatch):
    monkeypatch.delenv("SPARK_REMOTE", raising=False)
    drop(tmp_path / "in/a.csv", as_csv(press_table(NOON, 1500)))
    drop(tmp_path / "runs/a.csv", run_file(NOON, samples=10))
    with s3_server() as lake:
        sections = folder("in", "press") + folder("runs", "run", variables=VARIABLES)
        config = load(drop(tmp_path / "millpond.toml", lake.format(prefix="lake") + sections))
        for command in ("ingest", "refine"):
            done = run_millpond(command, cwd=tmp_path)
            assert done.returncode == 0, done.stderr
        assert len(rows(config, find_table("silver.readings"), "tag")) == 6030
        location = rows(config, find_table("bronze.files"), "location")[0][0]
        assert Lake(config.lake).storage.read(location) == (tmp_path / "in/a.csv").read_bytes()
