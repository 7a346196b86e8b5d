"""The cycle and catalogue steps on Spark and Delta, fed through the collector's wire format."""

import json
import shutil
from datetime import UTC, datetime

import numpy as np
import pytest

from millpond.core.errors import InputError
from millpond.ingestion import wire
from millpond.ingestion.landing import land
from millpond.pipelines import refine as refining
from millpond.pipelines.catalogue.selection import find_signals, read_concept
from millpond.pipelines.cycles import matrices
from millpond.pipelines.ingest import ingest
from millpond.pipelines.reader import LakeReader
from millpond.pipelines.tables.cycles import CYCLE_DRIFT, CYCLE_MATRICES, CYCLES, FINGERPRINTS
from millpond.pipelines.tables.parts import VISITS
from millpond.pipelines.tables.signals import SIGNALS
from millpond.simulation import cell
from tests.support.cycles import us
from tests.support.lakes import configure, land_messages

RULE = """
[[cycles]]
asset = "acme/aachen/hpdc1"
counter = "cycle_counter"
die = "die_id"
usual_cycles = 12
grid_points = 12
longest_seconds = 120
sources = [{ asset = "acme/aachen/furnace1", offset_seconds = 4 }]
shot = { path = "shot_s", velocity = "shot_v", pressure = "shot_p", step_seconds = 0.004 }
phases = { dosing = { tag = "step", value = 1 }, spraying = { tag = "step", value = 5 } }

[[signals]]
tag = "TC1_*"
concept = "melt_temperature"
"""
TABLES = CYCLES, CYCLE_MATRICES, FINGERPRINTS, CYCLE_DRIFT, SIGNALS
# Twenty cycles across the top of an hour, and twenty a day later.
STARTS = [us(day * 86_400 + minute * 60) for day in (0, 1) for minute in range(-10, 10)]
CASTINGS = [cell.Casting(start, f"H{n}", stumbles=n == 30) for n, start in enumerate(STARTS)]
SAMPLES = cell.run_cell(CASTINGS, np.random.default_rng(0))
GAP = wire.Stream(wire.describe("furnace1", "opc.tcp://furnace", cell.FURNACE)).gap(
    None, STARTS[25], STARTS[25] + 10_000_000, "the server was down"
)
[BAD] = wire.Stream(wire.describe("hpdc1", "opc.tcp://hpdc1", cell.MACHINE)).samples(
    None,
    STARTS[20] + 7_000_000,
    ["cycle_counter", "die_temperature"],
    [None, "°C"],
    {"tag": [0, 1], "source_time": [0, 0], "number": [0, 9999], "status": [0x808C0000] * 2},
)


@pytest.fixture(scope="module", autouse=True)
def only_these_steps():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(refining, "STEPS", dict.fromkeys(["readings", "catalogue", "cycles"], ""))
        yield


def load(config, spark, records):
    land(config.lake.landing_folder, records)
    ingest(config, spark)
    return refining.refine(config, spark)


def contents(config):
    reader = LakeReader(config.lake)
    order = {table: [(name, "ascending") for name in table.key] for table in TABLES}
    return {
        table.name: json.dumps(reader.read(table).sort_by(keys).to_pylist(), default=str)
        for table, keys in order.items()
    }


@pytest.fixture(scope="module")
def clean(spark, tmp_path_factory):
    config = configure(tmp_path_factory.mktemp("clean"), RULE)
    load(config, spark, [*cell.as_records(SAMPLES), GAP, BAD])
    return config


def test_cycles_are_cut_scored_and_marked(clean):
    cycles = matrices.read_features(LakeReader(clean.lake), cell.MACHINE).slice(1).to_pydict()
    assert cycles["counter"] == list(range(40_001, 40_041))
    assert set(cycles["die"]) == {"D-417"}
    assert [n for n, complete in enumerate(cycles["complete"]) if not complete] == [25]
    assert np.argmax(cycles["shot_velocity_distance"]) == 30
    assert cycles["dosing_seconds"] == pytest.approx([9] * 40, rel=0.06)
    assert max(cycles["cycle_die_temperature_max"]) < 300


def test_a_cycle_reads_as_matrices_with_the_furnace_on_the_machines_clock(clean):
    reader, start = LakeReader(clean.lake), datetime.fromtimestamp(STARTS[10] / 1e6, UTC)
    cycle = matrices.read_cycle(reader, cell.MACHINE, start)
    sent = [sample for sample in SAMPLES if -4e6 <= sample.time_us - STARTS[10] < 56e6]
    assert cycle.shot.shape == (4, cell.SHOT_SAMPLES)
    assert [cycle.shot[2].tolist()] == [s.value for s in sent if s.tag == "shot_v"]
    first, second = (sample.value for sample in sent if sample.asset == cell.FURNACE)
    melt = cycle.grid[cycle.signals.index("furnace1/melt_temperature")]
    assert melt.tolist() == [first] * 6 + [second] * 6
    assert cycle.seconds.tolist() == list(range(0, 60, 5))
    assert len(matrices.shot_curves(reader, cell.MACHINE, start=start)) == 30
    assert matrices.read_fingerprint(reader, cell.MACHINE, "D-417").usual.shape == (3, 400)


def test_a_concept_is_read_from_every_machine_in_one_unit(clean):
    signals = find_signals(clean, "melt_temperature", "acme/aachen")
    assert signals.select(["unit", "lower_limit", "scale"]).to_pylist() == [
        {"unit": "°C", "lower_limit": 660, "scale": 1},
        {"unit": "°F", "lower_limit": 1250, "scale": pytest.approx(5 / 9)},
    ]
    readings = read_concept(clean, "melt_temperature", "K").to_pydict()
    expected = [s.value + 273.15 for s in SAMPLES if s.asset == cell.FURNACE]
    expected += [(s.value + 459.67) * 5 / 9 for s in SAMPLES if s.asset == cell.MELTER]
    assert readings["number"] == pytest.approx(expected)
    with pytest.raises(InputError, match="is in '°C', which can't be converted to give 'bar'"):
        read_concept(clean, "melt_temperature", "bar")


def test_a_refine_with_nothing_new_needs_no_spark(clean):
    assert not +refining.refine(clean, spark=object())


@pytest.mark.full
def test_loading_the_later_day_first_gives_the_same_tables(clean, spark, tmp_path):
    config = configure(tmp_path, RULE)
    later = [s for s in SAMPLES if s.time_us > STARTS[15] or s.tag == "die_id"]
    load(config, spark, cell.as_records(later))
    load(
        config, spark, [GAP, BAD, *cell.as_records([s for s in SAMPLES if s.time_us <= STARTS[17]])]
    )
    assert contents(config) == contents(clean)


@pytest.mark.full
def test_loading_in_order_changing_the_rule_and_rebuilding_give_the_same_tables(
    clean, spark, tmp_path
):
    config = configure(tmp_path, RULE.replace("usual_cycles = 12", "usual_cycles = 10"))
    load(config, spark, cell.as_records([s for s in SAMPLES if s.time_us < STARTS[35] + 9]))
    config = configure(tmp_path, RULE)
    refining.refine(config, spark)
    counts = load(config, spark, cell.as_records([s for s in SAMPLES if s.time_us > STARTS[35]]))
    assert counts["cycles"] < 10
    load(config, spark, [GAP, BAD])
    assert contents(config) == contents(clean)
    refining.refine(config, spark, rebuild=True)
    assert contents(config) == contents(clean)


@pytest.mark.full
def test_a_mistyped_counter_is_named_and_a_removed_rule_takes_its_cycles(clean, spark, tmp_path):
    shutil.copytree(clean.lake.path, tmp_path / "lake")
    config = configure(tmp_path, RULE)
    mistyped = configure(tmp_path, RULE.replace('"cycle_counter"', '"counter"'))
    assert "no readings (acme/aachen/hpdc1: counter)" in str(refining.refine(mistyped, spark))
    assert len(LakeReader(config.lake).read(FINGERPRINTS)) == 0
    refining.refine(configure(tmp_path, RULE), spark)
    assert contents(config) == contents(clean)
    refining.refine(configure(tmp_path), spark)
    assert len(LakeReader(config.lake).read(CYCLES)) == 0


@pytest.mark.full
def test_a_part_that_is_announced_late_gets_its_cycle_and_the_features(
    spark, tmp_path, monkeypatch
):
    steps = ["readings", "parts", "catalogue", "cycles", "visits"]
    monkeypatch.setattr(refining, "STEPS", dict.fromkeys(steps, ""))
    rule = RULE.replace(
        "grid_points", 'parts = { asset = "acme/aachen/mes", offset_seconds = -600 }\ngrid_points'
    )
    config = configure(tmp_path, rule)
    load(config, spark, cell.as_records(SAMPLES))
    made = {"uniqueProductAlternativeID": "H30", "product_id": "housing", "is_scrap": False}
    made["begin_timestamp_ms"] = STARTS[30] // 1000 + 610_000
    land_messages(config, spark, [("ia/acme/aachen/mes/uniqueProduct", made)])
    refining.refine(config, spark)

    reader = LakeReader(config.lake)
    [cycle] = reader.read(CYCLES, where="part_aid = 'H30'").to_pylist()
    [visit] = reader.read(VISITS).to_pylist()
    assert (cycle["counter"], cycle["part_uid"]) == (40_031, visit["uid"])
    assert dict(visit["numbers"])["shot_distance"] == cycle["distance"]
