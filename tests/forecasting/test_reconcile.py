import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from millpond.core.errors import InputError
from millpond.forecasting.hierarchy import parse_structure, summing_matrix
from millpond.forecasting.reconcile import reconcile
from tests.support.forecasts import assert_coherent, ledger, near, run


def problem(seed, leaves=30):
    """Return the sums of a random crossed hierarchy of unequal series, forecasts and errors."""
    random = np.random.default_rng(seed)
    keys = np.unique(random.integers(0, 4, (leaves, 4)), axis=0)
    levels = parse_structure("a/b * c/d" if seed % 2 else "a * b * c * d").levels
    sums = summing_matrix(dict(zip("abcd", keys.T, strict=True)), levels[:-1], len(keys))
    summing = np.vstack([sums.toarray(), np.eye(len(keys))])
    sizes = np.exp(random.normal(0, 2, (len(keys), 1)))
    errors = summing @ (sizes * (random.normal(size=(len(keys), 24)) + random.normal(size=24)))
    errors *= random.uniform(0.7, 1.3, errors.shape)
    return sums, summing, summing @ sizes * random.uniform(8, 12, (len(summing), 3)), errors


def dense_covariance(errors, least=0):
    """Schäfer and Strimmer (2005), target D, written out for every pair."""
    count = errors.shape[1]
    standard = (errors - errors.mean(axis=1, keepdims=True)) / errors.std(axis=1, keepdims=True)
    products = standard[:, None] * standard[None]
    apart = ~np.eye(len(errors), dtype=bool)
    noise = products.var(axis=2, ddof=1)[apart].sum() / count
    intensity = min(noise / (products.mean(axis=2)[apart] ** 2).sum(), 1)
    return np.cov(errors) * (1 - max(intensity, least) * apart)


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from(["mint-robust", "mint", "wls", "ols"]))
def test_the_sparse_solver_matches_the_textbook_formula(seed, method):
    sums, summing, base, errors = problem(seed, 5 + seed % 40)
    weights = {
        "mint": np.linalg.inv(dense_covariance(errors)),
        "mint-robust": np.linalg.inv(
            dense_covariance(errors * errors.std(axis=1, keepdims=True) ** -0.1, 0.7)
        ),
        "wls": np.diag(1 / errors.var(axis=1)),
        "ols": np.eye(len(base)),
    }[method]
    expected = np.linalg.solve(summing.T @ weights @ summing, summing.T @ weights @ base)
    ours = reconcile(method, sums, base, np.ones_like(base), errors)
    np.testing.assert_allclose(ours, expected, rtol=1e-6)


@pytest.mark.parametrize("method", ["mint", "wls", "ols", "bottom-up", "top-down"])
def test_coherent_forecasts_come_back_unchanged(method):
    sums, summing, base, errors = problem(1)
    leaves = base[sums.shape[0] :]
    ours = reconcile(method, sums, summing @ leaves, np.ones_like(base), errors)
    np.testing.assert_allclose(ours, leaves, rtol=1e-9)


def test_top_down_keeps_the_total_and_the_shares():
    sums, _, base, errors = problem(2)
    leaves = base[sums.shape[0] :]
    ours = reconcile("top-down", sums, base, np.ones_like(base), errors)
    np.testing.assert_allclose(ours, leaves / leaves.sum(axis=0) * base[0])


SIZES = {"A/x": 100, "A/y": 300, "B/x": 50, "B/y": 150}
TABLE = ledger({name: [size] * 20 for name, size in SIZES.items()}, "firm/item")


def pinned(*pins, table=TABLE):
    overrides = pd.DataFrame(pins, columns=["firm", "item", "forecast"]).assign(period="2027-02-01")
    rows = run(table, 3, hierarchy="firm * item", overrides=overrides).to_pandas()
    assert_coherent(rows, ["firm", "item"])
    return rows


def leaves_of(rows, period="2027-02-01"):
    return rows[(rows.level == "firm/item") & (rows.period == period)].forecast.tolist()


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        ([(None, None, 1200)], [200, 600, 100, 300]),
        ([("A", None, 200)], [50, 150, 50, 150]),
        ([("A", "x", 0)], [0, 300, 50, 150]),
        ([(None, None, 600), ("A", None, 500)], [125, 375, 25, 75]),
        ([(None, None, 300), ("A", None, 300), ("B", None, 0)], [75, 225, 0, 0]),
        ([("A", None, 10), (None, "x", 5)], None),
        ([(None, None, 6e9)], [1e9, 3e9, 5e8, 1.5e9]),
    ],
)
def test_pins_hold_and_the_rest_moves_in_proportion(pins, expected):
    rows = pinned(*pins)
    held = rows[rows.status.str.contains("pinned") & (rows.period == "2027-02-01")]
    assert held.forecast.tolist() == [pin[2] for pin in pins]
    assert rows.forecast.min() >= 0
    assert expected is None or leaves_of(rows) == pytest.approx(expected, rel=1e-9)
    assert leaves_of(rows, "2027-01-01") == pytest.approx(list(SIZES.values()))


def test_a_dead_product_moves_only_if_it_is_pinned_itself():
    table = ledger({"A/x": near(9, 20), "A/y": [0] * 20}, "firm/item")
    assert leaves_of(pinned(("A", None, 50), table=table)) == [pytest.approx(50), 0]
    assert leaves_of(pinned(("A", "y", 50), table=table))[1] == pytest.approx(50)


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ([(None, None, 100), ("A", None, 70), ("B", None, 70)], "can't all hold: total on 2027"),
        ([(None, None, 100), ("A", "x", 170)], "can't all hold.*A / x"),
        ([("A", None, 1), ("A", None, 2)], "can't all hold"),
        ([("A", None, -5)], "never negative"),
        ([("C", None, 5)], "C on 2027-02-01 matches no series"),
        ([("A", None, 0.05)], "looks like a percentage"),
        ([("A", None, None)], "has no value"),
    ],
)
def test_impossible_pins_are_refused(pins, message):
    with pytest.raises(InputError, match=message):
        pinned(*pins)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"period": ["2026-12-01"]}, "outside 2027-01-01 to 2027-06-01"),
        ({"period": ["2027"]}, "'2027' is longer.*single month"),
        ({"period": ["Q1 2027"]}, "single month"),
        ({"firm": ["A"], "kpi": ["cost"]}, "'cost' can't be pinned"),
        ({"frim": ["A"]}, "'frim', which is no key"),
        ({"firm": ["C"]}, "firm that is empty or not in the data"),
    ],
)
def test_a_pin_is_never_silently_dropped(columns, message):
    overrides = pd.DataFrame({"period": ["2027-01-01"], "forecast": [1]} | columns)
    with pytest.raises(InputError, match=message):
        run(TABLE, by="firm", hierarchy="item", overrides=overrides)
