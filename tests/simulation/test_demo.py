import csv
import shlex
from collections import Counter

import pytest

from millpond.core.config import load
from millpond.core.errors import InputError
from millpond.pipelines.reader import LakeReader
from millpond.pipelines.tables import all_tables
from millpond.pipelines.tables.causes import CAUSES
from millpond.pipelines.tables.cycles import CYCLES
from millpond.pipelines.tables.streams import MESSAGES, READINGS
from millpond.simulation import cell, demo_folder
from millpond.simulation.plant import simulate_plant
from tests.support.demo import run_demo_once
from tests.support.lakes import land_messages


@pytest.fixture(scope="module")
def truth():
    return simulate_plant()


@pytest.fixture(scope="module")
def folder(spark):
    folder, status, printed = run_demo_once()
    assert status == 0, printed
    return folder


@pytest.fixture
def reader(folder):
    return LakeReader(load(folder / "millpond.toml").lake)


def test_both_planted_faults_are_found_and_nothing_else(reader, folder, truth):
    causes = reader.read(CAUSES, where="verdict <> 'lead'").sort_by("feature").to_pylist()
    shape, lot = causes
    assert shape["feature"].startswith("hpdc1.shot_") and shape["feature"].endswith("_distance")
    assert (lot["feature"], lot["parts"]) == ("valve_assembly.seal_lot", len(truth.recall))
    assert truth.bad_lot in lot["rule"]
    assert truth.bad_lot in (folder / "report.html").read_text(encoding="utf-8")


def test_the_recall_list_is_exact(folder, truth):
    with (folder / "recall.csv").open(encoding="utf-8") as file:
        assert sorted(row["aid"] for row in csv.DictReader(file)) == sorted(truth.recall)


def test_every_sample_arrives_once_and_some_came_through_the_collector(reader, truth):
    readings = reader.read(READINGS, ["asset", "tag"], "origin = 'opcua'").to_pydict()
    sent = Counter((sample.asset, sample.tag) for sample in truth.samples)
    assert Counter(zip(*readings.values(), strict=True)) == sent
    assert len(reader.read(MESSAGES, ["kind"], "kind = 'samples' AND source LIKE '%127.0.0.1%'"))


def test_each_cycle_is_tied_to_its_housing_and_stumbles_lie_furthest_out(reader, truth):
    cycles = reader.read(CYCLES, where=f"asset = '{cell.MACHINE}' AND complete")
    assert cycles["part_uid"].null_count == 0
    assert len(set(cycles["part_aid"].to_pylist())) == len(truth.pumps)
    furthest = cycles.sort_by([("distance", "descending")])["part_aid"][: len(truth.stumbled)]
    assert len(truth.stumbled & set(furthest.to_pylist())) > 0.85 * len(truth.stumbled)


@pytest.mark.parametrize(
    "table",
    ["silver.runs", "silver.images", "gold.downtime_causes", "gold.alerts", "gold.forecasts"],
)
def test_no_page_is_left_without_data(reader, table):
    assert len(reader.read(all_tables()[table]))


def test_the_commands_that_it_suggests_work(folder, millpond, monkeypatch):
    lines = [line.strip() for line in run_demo_once()[2].splitlines()]
    suggested = [shlex.split(line, comments=True) for line in lines if line.startswith("millpond ")]
    monkeypatch.chdir(folder)
    reading = [command[1:] for command in suggested if command[1] not in ("serve", "rca")]
    assert len(reading) >= 3
    for command in reading:
        ran = millpond(*command)
        assert (ran.returncode, bool(ran.stdout)) == (0, True), ran


def earlier_demo(folder):
    config = demo_folder.prepare(folder)
    for name in ("drop/press/1.csv", "lake/millpond.json", "report.html", "notes.txt"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("{}")
    demo_folder.seal(folder, config)
    return config


def test_a_second_run_clears_the_first_and_leaves_other_files(tmp_path):
    earlier_demo(tmp_path)
    demo_folder.prepare(tmp_path)
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["millpond.toml", "notes.txt"]


@pytest.mark.parametrize("name", ["millpond.toml", "lake", "report.html"])
def test_a_users_own_file_stops_the_demo_and_is_kept(tmp_path, millpond, name):
    (tmp_path / name).write_text("mine")
    ran = millpond("demo", "--out", tmp_path)
    assert ran.returncode == 2 and "was not made by the demo" in ran.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("name", ["millpond.toml", "drop/press/mine.csv"])
def test_an_earlier_demo_that_a_user_has_built_on_is_kept(tmp_path, name):
    earlier_demo(tmp_path)
    (tmp_path / name).write_text("# mine")
    with pytest.raises(InputError, match="--out"):
        demo_folder.prepare(tmp_path)
    assert (tmp_path / "lake").exists() and (tmp_path / name).read_text() == "# mine"


def test_a_demo_lake_with_a_users_data_in_it_is_kept(tmp_path, spark):
    land_messages(earlier_demo(tmp_path), spark, [("ia/my/own/press/state", {"state": 1})])
    with pytest.raises(InputError, match="holds data that the demo did not load"):
        demo_folder.prepare(tmp_path)


def test_a_file_in_the_place_of_the_folder_is_a_clear_error(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(InputError, match="can't write"):
        demo_folder.prepare(tmp_path / "taken")
