import numpy as np
import pyarrow as pa
import pytest

from millpond import rca
from millpond.core.tables import read_table
from millpond.simulation.line import simulate_line
from millpond.simulation.traps import FAIL, NO_CAUSE, TARGET, TRAPS, is_found, simulate_trap
from tests.support.machine import public_data


@pytest.mark.parametrize("name", TRAPS)
def test_the_planted_cause_is_ranked_first(name):
    trap = simulate_trap(name, seed=1, features=50)
    findings = rca.analyze(trap.table, TARGET, FAIL)
    assert is_found(trap, [each.feature for each in findings.ranked])
    assert findings.reported


@pytest.mark.parametrize("name", NO_CAUSE)
def test_with_no_cause_hardly_any_run_reports_one(name):
    tables = (simulate_trap(name, seed, parts=5000, features=40).table for seed in range(15))
    assert sum(bool(rca.analyze(table, TARGET, FAIL).reported) for table in tables) <= 2


def test_twins_form_one_finding():
    trap = simulate_trap("twins hide a second cause", seed=2, features=50)
    first, second = rca.analyze(trap.table, TARGET, FAIL).reported
    assert {first.feature, *first.twins} == {trap.causes[0], *trap.twins}
    assert second.feature == trap.causes[1]


def test_a_setpoint_only_coincides_and_has_a_start_and_an_end():
    trap = simulate_trap("setpoint changed for a while", seed=2, features=50)
    (finding,) = rca.analyze(trap.table, TARGET, FAIL).reported
    assert finding.verdict == "coincides"
    planted_seconds = 0.15 * 10_000 * 30
    assert (finding.until - finding.onset).total_seconds() == pytest.approx(
        planted_seconds, rel=0.2
    )


def test_an_innocent_correlate_is_only_a_lead():
    trap = simulate_trap("innocent upstream correlate", seed=2, features=50)
    cause, lead, *_ = rca.analyze(trap.table, TARGET, FAIL).ranked
    assert (cause.feature, lead.verdict) == (trap.causes[0], "lead")
    assert f"comes before {cause.feature}" in lead.note


def test_every_fault_of_the_line_is_found_and_nothing_else():
    line = simulate_line(extra_sensors=3)
    findings = rca.analyze(line.visits, line.target, line.fail)
    rules = {each.feature: each.definition.conditions[0] for each in findings.reported}

    assert set(rules) == {each.feature for each in line.planted}
    assert rules["casting.die_temperature"].high == pytest.approx(198, abs=0.3)
    assert rules["assembly.parent[SEAL]"].levels == ("SEAL-011",)
    assert findings.symptoms[0].feature == "leak_test.leak_rate"
    assert [stop.name for stop in findings.line if stop.is_feeder] == ["winding", "balancing"]
    assert "after the test" in findings.set_aside["repair"]


def test_thread_wear_explains_the_screw_runs():
    findings = rca.analyze(read_table(public_data("screw_runs.csv.gz")), "workpiece_result")
    assert [each.feature for each in findings.reported] == ["workpiece_usage"]
    assert findings.set_aside["file_name"] == "an identifier"


def test_drift_in_secom_is_not_taken_for_a_cause():
    findings = rca.analyze(read_table(public_data("secom.csv.gz")), "result")
    assert (findings.failures, findings.reported) == (104, [])
    assert findings.answer.startswith("No cause was found")


def test_a_cause_whose_extremes_come_in_runs_is_still_first():
    signals = read_table(public_data("secom.csv.gz")).drop_columns("result")
    random, first = np.random.default_rng(0), 0
    for name in ["signal_17", "signal_46", "signal_65", "signal_118"] * 3:
        values = signals[name].to_numpy()
        low, high = np.nanquantile(values, [0.05, 0.95])
        failed = random.random(len(values)) < np.where((values < low) | (values > high), 0.3, 0.05)
        table = signals.append_column(TARGET, pa.array(np.where(failed, FAIL, "OK")))
        first += rca.analyze(table, TARGET, FAIL).ranked[0].feature == name
    assert first >= 11


def test_a_drifting_sensor_that_matters_only_when_missing_gets_that_rule():
    random, time = np.random.default_rng(0), np.linspace(-1, 1, 10_000)
    skipped = random.random(len(time)) < 0.02
    failed = random.random(len(time)) < 0.03 * np.exp(1.5 * time + 1.5 * skipped)
    sensor = pa.array(time + 0.02 * random.standard_normal(len(time)), mask=skipped)
    table = pa.table({"sensor": sensor, "result": np.where(failed, FAIL, "OK")})
    assert rca.analyze(table, "result", FAIL).ranked[0].rule == "sensor is missing"
