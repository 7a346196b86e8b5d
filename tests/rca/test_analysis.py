from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

from millpond import rca
from millpond.core.errors import InputError
from millpond.rca import analysis, screening
from tests.support.parts_tables import MINUTE, as_long, as_visits, visit, visits, wide_columns

TARGET = "eol.result"


@pytest.fixture
def columns():
    return wide_columns()


@pytest.fixture
def random():
    return np.random.default_rng(5)


def causes(findings):
    return [each.feature for each in findings.reported]


def analyze(columns, *arguments, **options):
    return rca.analyze(pa.table(columns), *(arguments or [TARGET]), **options)


@pytest.mark.parametrize("shape", [pa.table, pd.DataFrame, as_long, as_visits])
def test_every_shape_gives_the_planted_rule_with_exact_counts(columns, shape):
    (finding,) = rca.analyze(shape(columns), TARGET, "NOK").reported
    inside = columns["press.force"] > finding.definition.conditions[0].low
    failed = columns[TARGET] == "NOK"

    assert (finding.station, finding.verdict) == ("press", "supported")
    assert finding.definition.conditions[0].low == pytest.approx(12, abs=0.1)
    assert finding.affected["part_id"].to_pylist() == columns["part_id"][inside].tolist()
    assert finding.fail_rate_in == pytest.approx(failed[inside].mean())
    assert finding.fail_rate_out == pytest.approx(failed[~inside].mean())
    assert finding.excess_low < 0.27 * inside.sum() < finding.excess_high


def test_visits_in_pandas_give_the_same_as_in_arrow(columns):
    table = as_visits(columns)
    frame = table.to_pandas(maps_as_pydicts="strict")
    assert rca.analyze(frame, TARGET).table() == rca.analyze(table, TARGET).table()


def test_the_order_of_rows_does_not_matter(columns, random):
    table = as_visits(columns)
    shuffled = table.take(random.permutation(len(table)))
    assert rca.analyze(shuffled, TARGET).table() == rca.analyze(table, TARGET).table()


def test_what_cannot_be_a_cause_is_set_aside_with_the_reason(columns):
    failed = columns[TARGET] == "NOK"
    columns |= {
        "press.serial": np.arange(len(failed)) + 7000,
        "press.recipe": np.where(np.arange(len(failed)) == 9, np.nan, 4.0),
        "scrapped": failed * 1,
        "press.defect": pa.array(np.where(failed, "crack", None)),
        "leak": np.where(failed, 9, 1) + columns["press.force"] / 10,
    }
    findings = analyze(columns, ignore=["oven"])

    assert causes(findings) == ["press.force"]
    assert findings.set_aside == {
        "part_id": "an identifier",
        "time": "a time",
        "press.serial": "an identifier",
        "press.recipe": "constant",
        **dict.fromkeys(["scrapped", "press.defect", "leak"], "a copy of the target"),
        **{f"oven.zone_{n}": "ignored" for n in range(4)},
    }


def test_an_upstream_value_that_settles_the_result_is_a_cause(columns):
    columns[TARGET] = np.where(columns["press.force"] > 13, "NOK", "OK")
    assert [each.rule for each in analyze(columns).reported] == ["press.force is above 13"]


def test_at_the_test_a_fixture_is_a_cause_and_a_measurement_a_symptom(columns, random):
    fixture = random.integers(1, 5, 2000)
    failed = (columns[TARGET] == "NOK") | (fixture == 2) & (random.random(2000) < 0.2)
    columns |= {"eol.fixture": fixture, "eol.noise": random.normal(60, 2, 2000) + 3 * failed}
    findings = analyze(columns | {TARGET: np.where(failed, "NOK", "OK")})

    assert {each.rule for each in findings.reported} >= {"eol.fixture is 2"}
    assert [each.feature for each in findings.symptoms] == ["eol.noise"]
    assert "eol.noise" not in findings.causes["feature"].tolist()


def test_the_only_station_has_no_symptoms(columns):
    table = {"eol.force": columns["press.force"], TARGET: columns[TARGET]}
    assert causes(analyze(table)) == ["eol.force"]


def test_a_later_column_is_marked_and_only_stations_or_times_exclude_it(columns, random):
    columns["pack.delay"] = random.normal(5, 1, 2000) + 2 * (columns[TARGET] == "NOK")
    cause, later = analyze(columns).reported
    dated = {"eol.time": columns["time"], "pack.time": columns["time"] + 10 * MINUTE}

    assert cause.feature == "press.force"
    assert later.rule.endswith("(may follow the test)")
    assert causes(analyze(columns, stations=["press", "eol", "pack"])) == ["press.force"]
    assert causes(analyze(columns | dated)) == ["press.force"]


def test_a_numeric_result_is_explained_as_a_number_or_by_a_limit(columns, random):
    columns["eol.gap"] = random.normal(5, 1, 2000) + (columns["press.force"] > 12)
    (finding,) = analyze(columns, "eol.gap").reported

    assert (finding.feature, finding.fail_rate_in) == ("press.force", None)
    assert finding.mean_in - finding.mean_out == pytest.approx(1, abs=0.15)
    for limit in (">6.5", "> 6,5"):
        assert analyze(columns, "eol.gap", limit).failures == (columns["eol.gap"] > 6.5).sum()


@pytest.mark.parametrize("passed", ["OK", None])
def test_each_failure_mode_has_its_own_cause(columns, random, passed):
    noisy = (columns["press.machine"] == "B") & (random.random(2000) < 0.15)
    modes = np.where(columns.pop(TARGET) == "NOK", "leak", np.where(noisy, "noise", passed))
    table = pa.table(columns | {"eol.defect": pa.array(modes.tolist())})
    leak, noise = rca.analyze_many(table, [rca.Target("eol.defect", f) for f in ("leak", "noise")])
    assert (causes(leak), noise.reported[0].rule) == (["press.force"], "press.machine is B")


def test_the_overall_result_is_no_cause_of_a_failure_mode(columns, random):
    failed = columns.pop(TARGET) == "NOK"
    reason = np.where(failed, random.choice(["leak", "noise"], 2000), None)
    columns |= {"result": np.where(failed, "NOK", "OK"), "scrap cost": failed * random.random(2000)}
    findings = analyze(columns | {"reason": pa.array(reason.tolist())}, "reason", "leak")

    assert causes(findings) == ["press.force"]
    assert findings.set_aside["result"] == "a verdict that includes the target"


def test_product_types_are_analysed_apart_and_a_rare_one_is_skipped(columns):
    columns["product"] = np.where(np.arange(2000) < 15, "sample", np.tile(["pump", "valve"], 1000))
    skipped = []
    found = rca.analyze_many(
        pa.table(columns), [TARGET], by_product=True, skipped=lambda t, _: skipped.append(t.product)
    )
    assert {each.product: causes(each) for each in found} == {
        "pump": ["press.force"],
        "valve": ["press.force"],
    }
    assert skipped == ["sample"]


def test_a_window_bounds_the_test_and_not_the_earlier_visits(columns):
    start = datetime(2027, 1, 4, 16, 2, tzinfo=UTC)  # The test of part 600.
    findings = rca.analyze(as_visits(columns), TARGET, start=start)
    assert findings.parts == 1400
    assert not np.isnan(findings.study.columns["press.force"].values).any()


def test_the_onset_of_a_machine_that_goes_bad_is_found(columns, random):
    bad = (columns["press.machine"] == "C") & (np.arange(2000) >= 1200)
    columns[TARGET] = np.where(random.random(2000) < 0.02 + 0.4 * bad, "NOK", "OK")
    (finding,) = analyze(columns).reported
    planted = datetime(2027, 1, 5, 2, tzinfo=UTC)
    assert abs((finding.onset - planted).total_seconds()) < 3600
    assert (finding.rule, finding.until) == ("press.machine is C", None)


def test_days_sorted_by_result_still_show_the_cause(columns):
    columns["time"] = columns["time"].astype("datetime64[D]")
    table = pa.table(columns).sort_by([("time", "ascending"), (TARGET, "ascending")])
    assert causes(rca.analyze(table, TARGET)) == ["press.force"]


@pytest.mark.parametrize("shape", [pa.table, as_visits])
def test_a_sampled_and_screened_table_still_gets_exact_counts(monkeypatch, shape):
    columns = wide_columns(4000, noise=12)
    monkeypatch.setattr(analysis, "SAMPLE_PARTS", 1500)
    monkeypatch.setattr(screening, "BUDGET", 6000)
    findings = rca.analyze(shape(columns), TARGET)
    (finding,) = findings.reported

    assert findings.study.parts < 1700
    assert len(findings.study.columns) < findings.candidates
    assert finding.parts == (columns["press.force"] > finding.definition.conditions[0].low).sum()


def test_a_cause_from_the_whole_journey_is_counted_exactly_too(monkeypatch, random):
    waited = random.random(3000) < 0.1
    failed = random.random(3000) < 0.02 + 0.3 * waited
    rows = [visit(f"P{n}", "glue", n - 50 * int(waited[n])) for n in range(3000)]
    rows += [visit(f"P{n}", "eol", n + 5, {"result": str(failed[n])}) for n in range(3000)]
    monkeypatch.setattr(analysis, "SAMPLE_PARTS", 1500)
    (finding,) = rca.analyze(visits(*rows), TARGET).reported
    assert (finding.feature, finding.parts) == ("eol.waiting_time", waited.sum())


def test_a_pair_is_found_though_the_screen_left_both_behind(monkeypatch, random):
    columns = wide_columns(3000, noise=40)
    apart = (columns["oven.zone_7"] > 200) != (columns["press.force"] > 10)
    columns[TARGET] = np.where(random.random(3000) < 0.02 + 0.15 * apart, "NOK", "OK")
    monkeypatch.setattr(screening, "BUDGET", 6000)
    assert causes(analyze(columns)) == ["press.force & oven.zone_7"]


def test_an_estimator_is_scored_on_later_parts(columns):
    findings = analyze(columns, estimator=LogisticRegression())
    assert next(iter(findings.model.importances)) == "press.force"
    assert 0.65 < findings.model.score < 0.9
    assert "LogisticRegression" in findings.report()
    with pytest.raises(InputError, match="must be a classifier"):
        analyze(columns, estimator=LinearRegression())


def test_the_odds_ratio_covers_the_planted_one(columns):
    (effect,) = analyze(columns).effects().itertuples()
    assert effect.low < (0.3 / 0.7) / (0.03 / 0.97) < effect.high < 3 * effect.low


def test_a_table_with_no_candidates_finds_nothing(columns):
    findings = analyze({TARGET: columns[TARGET]})
    assert (findings.ranked, findings.candidates, len(findings.causes)) == ([], 0, 0)
    assert "No cause was found" in findings.report()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"target": "eol.reslt"}, "Did you mean 'eol.result'"),
        ({}, {"fail": "BAD"}, "is never 'BAD'"),
        ({}, {"ignore": ["press.forse"]}, "Did you mean 'press.force'"),
        ({}, {"stations": ["pres"]}, "Did you mean 'press'"),
        ({}, {"start": datetime(2030, 1, 1)}, "No part has a first result"),
        ({TARGET: ["OK"] * 2000}, {}, "only one value, 'OK'"),
        ({TARGET: ["OK"] * 1997 + ["NOK"] * 3}, {}, "Too few failures"),
        ({TARGET: ["a", "b", "c", "d"] * 500}, {}, "Say which is the failure"),
        ({"part_id": ["P1", "P2"] * 1000}, {}, "duplicate part ids: 'P1' is on 1000 rows"),
        ({"time": [1] * 2000, TARGET: ["OK"] * 1900 + ["NOK"] * 100}, {}, "sorted by result"),
        ({"time": ["01/02/2027", "03/02/2027"] * 1000}, {}, "(?i)day"),
    ],
)
def test_bad_input_gets_a_message_that_names_the_cause(columns, change, options, message):
    with pytest.raises(InputError, match=message):
        rca.analyze(pa.table(columns | change), **{"target": TARGET} | options)


@pytest.mark.parametrize("shape", [as_long, as_visits])
def test_an_unknown_target_among_visits_gets_the_nearest(columns, shape):
    with pytest.raises(InputError, match=r"Did you mean 'eol\.result'"):
        rca.analyze(shape(columns), "eol.reslt")
    with pytest.raises(InputError, match="Did you mean 'eol'"):
        rca.analyze(shape(columns), "eoll.result")


def test_parts_outside_the_sample_count_however_their_level_is_spelled(monkeypatch, random):
    columns = wide_columns(4000)
    bad = random.random(4000) < 0.2
    columns[TARGET] = np.where(random.random(4000) < 0.02 + 0.3 * bad, "NOK", "OK")
    columns["press.tool"] = np.where(bad, "worn", "new")
    monkeypatch.setattr(analysis, "SAMPLE_PARTS", 1500)
    unsampled = np.setdiff1d(np.flatnonzero(bad), analyze(columns).outcome.sample)
    columns["press.tool"][unsampled[0]] = "WORN"
    assert analyze(columns).reported[0].parts == bad.sum()
