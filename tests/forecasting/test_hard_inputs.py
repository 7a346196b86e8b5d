"""Inputs that break other forecasters."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.forecasts import alone, assert_coherent, ledger, months, near, run


@pytest.mark.parametrize("points", range(1, 7))
def test_a_few_points_get_a_simple_forecast_and_a_reason(points):
    rows = alone(near(100, points))
    assert rows.forecast.between(90, 110).all()
    assert rows.status.str.contains("short history").all()
    assert (rows.lower < rows.forecast).all()
    assert rows.period.tolist() == months(6, "2027-06").tolist()


@pytest.mark.parametrize("since", [1, 3, 8, 20])
def test_zeros_before_a_launch_are_ignored(since):
    assert alone([0] * 30 + [*near(100, since)]).forecast.between(88, 112).all()


@pytest.mark.parametrize("values", [[0] * 36, [*near(100, 36)] + [0] * 12])
def test_a_dead_product_stays_at_zero(values):
    rows = alone(values)
    assert not rows[["forecast", "lower", "upper"]].to_numpy().any()
    assert set(rows.model) == {"zero"}


@pytest.mark.parametrize("method", ["mint-robust", "mint", "wls", "ols", "bottom-up", "top-down"])
def test_reconciling_revives_no_dead_product(method):
    table = ledger(
        {"dead": [*near(90, 24)] + [0] * 12, "a": near(9, 36), "b": near(50, 36, seed=1)}
    )
    rows = run(table, hierarchy="item", reconcile=method).to_pandas()
    assert not rows[rows.item == "dead"].forecast.any()
    assert_coherent(rows, ["item"])


@pytest.mark.parametrize("idle", [4, 9])
def test_a_product_that_has_just_stopped_is_near_zero_and_flagged(idle):
    rows = alone([*near(100, 24)] + [0] * idle)
    assert rows.forecast.max() < 10
    assert set(rows.status) == {"zero of late"}


def test_a_constant_stays_that_constant():
    np.testing.assert_allclose(alone([7.25] * 30).forecast, 7.25)


@pytest.mark.parametrize("place", [5, 30, 34, 35])
@pytest.mark.parametrize("kind", ["empty", "absent", "absent from all"])
def test_one_missing_month_leaves_the_level(place, kind):
    table = ledger({"a": near(100, 36), "b": near(100, 36, seed=1)})
    if kind == "empty":
        table.loc[place, "value"] = np.nan
    else:
        table = table.drop([place] if kind == "absent" else [place, 36 + place])
    rows = run(table, hierarchy="item").to_pandas()
    assert rows[rows.item == "a"].forecast.between(94, 106).all()
    assert rows[rows.level == "total"].forecast.between(190, 210).all()


@pytest.mark.parametrize("place", [0, 17, 34, 35])
@pytest.mark.parametrize("factor", [100, 0.01])
def test_a_typing_error_reaches_neither_the_series_nor_its_total(place, factor):
    values = near(100, 36)
    values[place] *= factor
    rows = run(ledger({"a": values, "b": near(9000, 36, 0.01)}), hierarchy="item").to_pandas()
    assert rows[rows.item == "a"].forecast.between(94, 106).all()
    assert set(rows[rows.item == "a"].status) == {"outlier replaced"}
    assert rows[rows.level == "total"].forecast.between(8900, 9300).all()


def test_a_peak_that_comes_every_year_is_no_outlier():
    values = near(10, 48) * np.where(np.arange(48) % 12 == 11, 40, 1)
    rows = alone(values, horizon=12)
    assert rows.forecast.iloc[-1] == pytest.approx(400, rel=0.15)
    assert rows.forecast[:-1].between(7, 13).all()


@pytest.mark.parametrize("seed", range(5))
def test_intermittent_demand_is_forecast_near_its_mean_rate(seed):
    random = np.random.default_rng(seed)
    values = random.integers(1, 51, 60) * (random.random(60) < 0.3)
    rows = alone(values)
    assert rows.forecast.between(values.mean() / 2, values.mean() * 2).all()
    assert "tsb" in rows.model[0]


def test_a_lone_intermittent_series_has_zeros_where_it_has_no_rows():
    dates = months(48)[[0, 3, 7, 8, 13, 17, 22, 25, 29, 34, 38, 41, 47]]
    assert alone([20] * 13, dates).forecast.between(3, 8).all()


def test_only_a_series_that_was_negative_may_become_so():
    falling = np.linspace(400, 10, 40) + near(1, 40, 3) + 10
    rows = run(ledger({"loss": near(-50, 40), "falling": falling}), 12, keys="item").to_pandas()
    assert rows[rows.item == "loss"].forecast.between(-60, -40).all()
    assert rows[rows.item == "falling"][["forecast", "lower"]].min().tolist() == [0, 0]


def test_no_zeros_are_invented_before_a_new_product():
    result = run(ledger({"old": near(500, 48), "new": near(100, 9)}), hierarchy="item")
    assert result.counts["zeros"] == 0
    assert result.to_pandas().query("item == 'new'").forecast.between(90, 110).all()


@pytest.mark.parametrize(
    ("leaves", "nodes"),
    [
        (["A/A", "A/B", "B/A"], 6),  # One label on two levels, and under two parents.
        (["A/x", "A/y"], 4),  # A level with one value.
        (["A/x"], 3),
        (["A/x", "A/y", "B/"], 6),  # Ragged.
    ],
)
def test_odd_trees_keep_their_nodes_apart_and_add_up(leaves, nodes):
    table = ledger({leaf: near(100, 30, seed=n) for n, leaf in enumerate(leaves)}, "top/leaf")
    rows = run(table, hierarchy="top/leaf").to_pandas()
    assert len(rows) == 6 * nodes
    assert set(rows.leaf.dropna()) == {leaf[2:] or "(blank)" for leaf in leaves}
    assert rows[rows.level == "top/leaf"].forecast.between(90, 110).all()
    assert_coherent(rows, ["top", "leaf"])


def test_month_ends_in_give_month_ends_out():
    rows = alone(near(5, 30), pd.date_range(end="2027-12-31", periods=30, freq="ME"), 3)
    assert rows.period.astype(str).tolist() == ["2028-01-31", "2028-02-29", "2028-03-31"]


@pytest.mark.parametrize("scale", [1e12, 1e-6, 1e-25, 1e25])
def test_the_unit_does_not_change_the_shape(scale):
    wave = 1 + 0.3 * np.sin(np.arange(48) * np.pi / 6)
    table = ledger({"a": wave * near(1, 48), "b": near(2, 48, seed=1)})
    plain = run(table, hierarchy="item").to_pandas()
    scaled = run(table.assign(value=table.value * scale), hierarchy="item").to_pandas()
    np.testing.assert_allclose(scaled.forecast / scale, plain.forecast, rtol=1e-4)
    np.testing.assert_allclose(scaled.upper / scale, plain.upper, rtol=1e-4)


def test_keys_are_kept_as_typed(millpond, tmp_path):
    ledger({key: near(5, 12) for key in ("007", "7", "NA", "na", "1e3")}).to_csv(
        tmp_path / "in.csv"
    )
    options = ["--time", "date", "--value", "value", "--keys", "item", "--horizon", 1]
    assert millpond("forecast", tmp_path / "in.csv", *options, "--out", tmp_path).returncode == 0
    rows = pd.read_csv(tmp_path / "forecast.csv", dtype=str, keep_default_na=False)
    assert rows.item.tolist() == ["007", "1e3", "7", "NA", "na"]


amounts = st.sampled_from([0, 0, 1, 2, 50, -3, 1e6, 1e-3, np.nan]) | st.floats(1, 200)


@settings(max_examples=40)
@given(st.lists(st.lists(amounts, min_size=1, max_size=40), min_size=1, max_size=4))
def test_any_history_gives_finite_coherent_forecasts_inside_their_intervals(histories):
    leaves = {f"{n % 2}/{n}": values for n, values in enumerate([[1.0, 2.0], *histories])}
    rows = run(ledger(leaves, "top/leaf"), hierarchy="top/leaf").to_pandas()
    assert np.isfinite(rows[["forecast", "lower", "upper"]].to_numpy()).all()
    assert ((rows.lower <= rows.forecast) & (rows.forecast <= rows.upper)).all()
    assert_coherent(rows, ["top", "leaf"])
    for name, values in leaves.items():
        if not (np.array(values) < 0).any():
            assert (rows[rows.leaf == name[2:]].lower >= 0).all()
