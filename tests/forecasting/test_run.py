"""The Python call: KPIs, companies, users' models, backtests, and both engines."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from millpond import forecasting
from millpond.core.errors import InputError
from millpond.simulation.sales import HIERARCHY, sales
from tests.support.forecasts import alone, assert_coherent, ledger, months, near, run
from tests.support.machine import public_data

SALES = sales(12, 3, 48).to_pandas().rename(columns={"revenue": "value"})
KEYS = ["division", "product", "region"]


def test_the_result_has_the_promised_columns_and_levels():
    rows = run(SALES, hierarchy=HIERARCHY).to_pandas()
    assert list(rows) == [*KEYS, "level", "period", "forecast", "lower", "upper", "model", "status"]
    levels = "total division region division/product division/region division/product/region"
    assert list(rows.level.unique()) == levels.split()
    assert_coherent(rows, KEYS)


def test_a_key_named_like_a_result_column_is_kept():
    table = ledger({"a/b": near(5, 9)}, "model/level")
    rows = run(table, hierarchy="model/level").to_pandas()
    assert rows.iloc[-1, :3].to_dict() == {
        "model_key": "a",
        "level_key": "b",
        "level": "model_key/level_key",
    }


def test_a_column_a_period_gives_the_same_as_a_row_a_period():
    wide = SALES.pivot(index=KEYS, columns="date", values="value")
    wide = wide.fillna(0).where(wide.notna().cummax(axis=1))
    wide = wide.rename(columns=lambda day: f"{day:%b %Y}").assign(Total=1).reset_index()
    ours = forecasting.forecast(wide, hierarchy=HIERARCHY, horizon=6)
    assert ours.table == run(SALES, hierarchy=HIERARCHY).table


def test_each_company_has_its_own_structure_and_total():
    table = pd.concat([SALES.assign(firm="acme"), SALES.assign(firm="beta", value=SALES.value * 2)])
    rows = run(table, by="firm", hierarchy={"acme": HIERARCHY, "beta": "region"}).to_pandas()
    acme, beta = (group for _, group in rows.groupby("firm"))
    assert_coherent(acme, KEYS)
    assert_coherent(beta, ["region"])
    assert len(beta) == 4 * 6
    assert beta.forecast[:6].sum() == pytest.approx(2 * acme.forecast[:6].sum(), rel=0.08)


def test_a_ratio_is_its_numerator_over_its_denominator_at_every_level():
    table = ledger({"big": near(1000, 36), "small": near(10, 36, seed=1)})
    table["good"] = table.value * np.where(table.item == "big", 0.9, 0.5) * near(1, 72, 0.01, 2)
    table.loc[40, "value"] *= 100
    rows = run(table, value="good,value,good/value", hierarchy="item").to_pandas()
    good, total, ratio = (rows[rows.kpi == kpi] for kpi in ("good", "value", "good/value"))
    np.testing.assert_allclose(ratio.forecast, good.forecast.to_numpy() / total.forecast)
    assert set(ratio[ratio.item == "small"].status) == {"outlier replaced"}
    assert ratio.forecast[:6].between(0.88, 0.91).all()
    assert (ratio.upper - ratio.lower).between(0.003, 0.06).all()


def test_a_users_function_gets_one_series_and_its_failure_falls_back():
    def doubled(history, horizon, season):
        assert season == 12
        return [2 * history[-13]] * horizon

    table = ledger({"long": np.arange(1.0, 21), "short": near(50, 10)})
    rows = run(table, 1, keys="item", model=doubled).to_pandas()
    assert rows.loc[0, ["forecast", "model", "status"]].tolist() == [16, "doubled", "ok"]
    assert rows.status[1].startswith("doubled failed: IndexError: index -13")
    assert rows.model[1].startswith("ets")
    assert rows.forecast[1] == pytest.approx(50, rel=0.1)


def test_model_names_only_what_really_ran():
    assert alone(near(9, 30), model="drift,boosting").model[0] == "drift"
    assert alone(near(9, 30), preset="fast").model[0] == "ets+log-theta+arima"
    assert alone([1, 2, 4], model="arima").loc[0, "model"] == "naive"


def test_the_thorough_preset_adds_pooled_models():
    rows = run(SALES, hierarchy=HIERARCHY, preset="thorough").to_pandas()
    assert {"boosting", "neural", "boxcox-stl"} < set(rows.model[0].split("+"))


def test_a_backtest_scores_unseen_periods():
    values = np.arange(1.0, 37)
    scores = run(ledger({"a": values}), keys="item", model="naive", backtest=True).accuracy
    row = scores.to_pylist()[0]
    assert (row["mase"], row["mase_seasonal_naive"]) == pytest.approx((3.5 / 12, 1))


@pytest.mark.parametrize("level", [50, 80, 95])
def test_intervals_hold_their_share_after_reconciliation(level):
    options = {"value": "revenue", "hierarchy": HIERARCHY, "level": level, "backtest": True}
    scores = run(sales(120, 8, 72), 12, **options).accuracy.to_pandas().set_index("level")
    large = scores.coverage[["division/product", "division/region", "division/product/region"]]
    assert large.between(level - 8, level + 8).all()


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (SALES, {"hierarchy": "divison/product"}, "Did you mean 'division'"),
        (SALES, {"hierarchy": "division//product"}, "lacks a name"),
        (SALES, {"hierarchy": "division,product"}, "Nest keys with /"),
        (SALES, {"hierarchy": "region * region"}, "named twice"),
        (SALES, {"hierarchy": "region", "keys": "product"}, "not both"),
        (SALES, {"hierarchy": {"North": "product"}, "by": "region"}, "No hierarchy.*'East'"),
        (SALES, {"hierarchy": {"Nrth": "product", "": "division"}, "by": "region"}, "'North'"),
        (SALES, {"hierarchy": " * ".join("abcdefghij")}, "over 512 levels"),
        (SALES, {"keys": "date"}, "only one of"),
        (SALES, {"horizon": 0}, "horizon"),
        (SALES, {"level": 0.8}, "percentage"),
        (SALES, {"model": "arma"}, "Did you mean 'arima'"),
        (SALES, {"model": lambda history: history}, "function of"),
        (SALES, {"horizon": 40, "backtest": True}, "needs 54"),
        (SALES, {"value": "region"}, "not a number"),
        (
            SALES.assign(region=["north", *SALES.region[1:]]),
            {"keys": "product,region"},
            "also written",
        ),
        (SALES[:0], {}, "no numbers"),
        (SALES.assign(margin=0.3), {"value": "margin", "hierarchy": HIERARCHY}, "ratio"),
        (SALES.assign(margin=0.3), {"value": "margin", "keys": "region"}, "ratio"),
        (ledger({"a": [1, 2], "b": [3, 4], "Total": [4, 6]}), {"hierarchy": "item"}, "count twice"),
    ],
)
def test_a_mistake_is_named(table, options, message):
    with pytest.raises(InputError, match=message):
        run(table, **options)


def test_quarterly_tourism_beats_the_published_table():
    table = pd.read_csv(public_data("tourism_quarterly.csv.gz"))
    scores = run(table, 8, hierarchy="state/region * purpose", backtest=True).accuracy.to_pylist()
    assert (scores[-1]["series"], scores[-1]["rmse"] < 43.2, scores[-1]["mase"] <= 0.98) == (
        425,
        True,
        True,
    )


def test_reconciling_pbs_leaves_the_leaves_no_worse():
    table = pd.read_csv(public_data("pbs.csv.gz"))
    options = {"hierarchy": "atc1/atc2 * concession * type", "backtest": True}
    base, mint = (run(table, 12, reconcile=name, **options) for name in ("none", "mint-robust"))
    assert mint.accuracy["mase"][-2].as_py() <= base.accuracy["mase"][-2].as_py()
    assert mint.to_pandas().query("model == 'zero'").forecast.max() == 0


def test_m3_monthly_is_as_accurate_as_the_best_ensemble():
    from benchmarks.forecast_accuracy import m3, score

    scores = score(m3("monthly"))
    assert scores["MASE"] <= 0.823
    assert scores["sMAPE"] < 13.5
    assert 74 <= scores["coverage"] <= 86


PIN = pd.DataFrame({"region": ["East"], "period": ["2027-02"], "forecast": [1e6], "kpi": "value"})
WIDE = SALES.pivot(index=KEYS, columns="date", values="value").rename(columns=str).reset_index()


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (SALES, {"hierarchy": HIERARCHY, "backtest": True}),
        (
            SALES.assign(date=SALES.date.astype(str), cost=(SALES.value / 2).round().astype(str)),
            {
                "by": "region",
                "hierarchy": "division",
                "value": "value,cost/value",
                "overrides": PIN,
            },
        ),
        (WIDE, {"keys": "product,region", "model": lambda past, steps, _: past[-steps:]}),
        (
            pd.DataFrame({"date": months(20).tz_localize("Asia/Tokyo"), "value": 1.0}),
            {"timezone": "Asia/Tokyo"},
        ),
        (
            SALES.assign(
                year=[day.year for day in SALES.date], month=[day.month for day in SALES.date]
            ),
            {
                "time": "year,month",
                "by": "region",
                "hierarchy": {"East": "division", "": "product * division"},
            },
        ),
    ],
    ids=["crossed", "companies", "wide", "lone", "structures"],
)
def test_both_engines_agree(spark, table, options):
    local = run(table, **options)
    remote = run(spark.createDataFrame(pa.Table.from_pandas(table)), **options)
    pd.testing.assert_frame_equal(remote.to_pandas(), local.to_pandas(), rtol=1e-7)
    assert remote.counts == local.counts
    assert remote.table.count() == len(local.table)
    if local.accuracy:
        pd.testing.assert_frame_equal(remote.accuracy.to_pandas(), local.accuracy.to_pandas())


def test_a_result_too_large_for_one_job_is_fetched_whole_and_in_order(spark, monkeypatch):
    monkeypatch.setattr("millpond.forecasting.engines.spark._FETCH_BYTES", 20_000)
    remote = run(spark.createDataFrame(pa.Table.from_pandas(SALES)), hierarchy=HIERARCHY)
    local = run(SALES, hierarchy=HIERARCHY)
    pd.testing.assert_frame_equal(remote.to_pandas(), local.to_pandas(), rtol=1e-7)


def test_the_result_does_not_depend_on_how_leaves_are_batched(monkeypatch):
    whole = run(SALES, hierarchy=HIERARCHY).to_pandas()
    monkeypatch.setattr("millpond.forecasting.engines.local.batch_rows", lambda _: 1)
    pd.testing.assert_frame_equal(run(SALES, hierarchy=HIERARCHY).to_pandas(), whole, rtol=1e-7)


def test_spark_finds_subtotals_in_a_column_that_is_no_key(spark):
    rows = pa.Table.from_pandas(pd.concat([SALES, SALES.assign(region="Total")]))
    with pytest.raises(InputError, match="region 'Total' hold the sum"):
        run(spark.createDataFrame(rows), hierarchy="division")


def test_a_mistake_found_in_a_spark_task_is_still_a_clear_error(spark):
    frame = spark.createDataFrame(pa.Table.from_pandas(SALES))
    with pytest.raises(InputError, match=r"^These overrides can't all hold"):
        run(frame, hierarchy="region", overrides=PIN.assign(forecast=-1))
