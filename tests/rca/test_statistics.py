import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import StratifiedTable
from statsmodels.stats.proportion import proportion_confint

from millpond.rca.columns import Column
from millpond.rca.evidence import wilson
from millpond.rca.stats import lots
from millpond.rca.stats.background import Response, block_length, fit, log_p, split_gain
from millpond.rca.stats.bins import bin_columns
from millpond.rca.stats.rules import Condition, Rule, round_between, sharpen

PARTS = 4000


@pytest.fixture
def random():
    return np.random.default_rng(3)


def outcomes(random, chance):
    return Response((random.random(PARTS) < chance).astype(float), True)


def test_a_fit_with_blocks_matches_statsmodels(random):
    x = random.standard_normal((2, PARTS))
    response = outcomes(random, 1 / (1 + np.exp(2 - x[0] + np.linspace(-1, 1, PARTS))))
    blocks = np.repeat(np.eye(8), PARTS // 8, axis=0)
    expected = sm.GLM(response.y, np.column_stack([blocks, x.T]), sm.families.Binomial()).fit()

    found = fit(response, list(x), PARTS // 8)

    assert found.deviance == pytest.approx(expected.deviance, abs=0.05)
    assert found.mean == pytest.approx(expected.fittedvalues, abs=0.005)


def test_a_numeric_fit_matches_least_squares(random):
    x = random.standard_normal(PARTS)
    y = 0.3 * x + random.standard_normal(PARTS)
    expected = sm.OLS(y, sm.add_constant(x)).fit().fittedvalues
    assert fit(Response(y, False), [x], PARTS).mean == pytest.approx(expected, abs=1e-4)


def test_the_test_within_blocks_matches_mantel_haenszel(random):
    exposed = random.random(PARTS) < 0.5
    response = outcomes(random, 0.2 + 0.04 * exposed)
    tables = [
        stats.contingency.crosstab(x, y).count
        for x, y in zip(np.split(exposed, 20), np.split(response.y, 20), strict=True)
    ]
    expected = np.sqrt(StratifiedTable(tables).test_null_odds().statistic)
    assert fit(response, [], PARTS // 20).test(exposed * 1.0) == pytest.approx(expected, rel=0.03)


def test_a_few_failures_get_a_p_value_near_the_exact_one():
    y, exposed = np.zeros(PARTS), np.zeros(PARTS)
    exposed[::100], y[50::100], y[:3000:500] = 1, 1, 1  # 6 of 40 fail inside, and 40 outside.
    exact = stats.fisher_exact([[6, 34], [40, 3920]]).pvalue
    z = fit(Response(y, True), [], PARTS).test(exposed)
    assert 0.2 < np.exp(log_p(z)) / exact < 2


def test_split_gain_is_the_g_statistic():
    table = np.array([[30, 70], [20, 380]])
    expected = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood")
    failures = expected.expected_freq[:, 0]
    found = split_gain(table[:, 0] - failures, failures, table.sum(axis=1), True)
    assert found.sum() == pytest.approx(expected.statistic)


def test_wilson_matches_statsmodels():
    found = np.ravel(wilson(np.array([0.1]), np.array([70.0])))
    assert found == pytest.approx(proportion_confint(7, 70, method="wilson"), abs=1e-4)


def test_blocks_shorten_when_failures_come_in_bursts(random):
    y = np.zeros(PARTS)
    for start in random.integers(0, PARTS, 8):
        y[start : start + 8] = 1
    bursts, steady = (Response(each, True) for each in (y, random.permutation(y)))
    assert block_length(fit(bursts, [], PARTS)) < 32
    assert block_length(fit(steady, [], PARTS)) == steady.period > 150


def test_a_bad_lot_is_judged_by_how_much_the_others_differ(random):
    lot = np.arange(PARTS) // 100
    column = lots.as_lots(Column("x", "", lot * 1.0, tuple(f"L{n}" for n in range(40))))

    def p_value(others):
        response = outcomes(random, np.where(lot == 17, 0.3, others))
        return np.exp(lots.outliers(column, fit(response, [], PARTS)).log_p)

    assert p_value(0.04) < 1e-3
    assert p_value(random.choice([0.005, 0.04, 0.2], 40)[lot]) > 0.05


def test_machines_are_not_taken_for_lots(random):
    names = tuple("ABCDEFGH")
    assert lots.as_lots(Column("x", "", random.integers(0, 8, PARTS) * 1.0, names)) is None
    assert lots.as_lots(Column("x", "", np.arange(PARTS) // 500 * 1.0, names)).in_runs


@pytest.mark.parametrize(
    "condition",
    [
        Condition("x", low=7.5),
        Condition("x", high=1.25),
        Condition("x", 2, 3),
        Condition("x", 1, 9, negated=True),
        Condition("x", missing=True),
    ],
    ids=str,
)
def test_the_exact_condition_is_recovered(random, condition):
    column = Column(
        "x", "", np.where(random.random(PARTS) < 0.1, np.nan, random.uniform(0, 10, PARTS))
    )
    response = Response(condition.holds(column) * 1.0, True)
    assert sharpen(column, fit(response, [], PARTS)) == condition


def test_a_missing_value_is_on_neither_side_of_a_rule():
    columns = {
        name: Column(name, "", np.array(v))
        for name, v in {"a": [1, 1, 0.0], "b": [0, np.nan, 0]}.items()
    }
    rule = Rule((Condition("a", low=0.5), Condition("b", low=0.5)), exclusive=True)
    assert rule.holds(columns).tolist() == [True, False, False]


@given(st.floats(-1e12, 1e12), st.floats(1e-6, 1e6))
def test_a_rounded_threshold_stays_between_its_neighbours(low, gap):
    high = max(low + gap, np.nextafter(low, np.inf))
    assert low <= round_between(low, high) < high


@given(
    st.lists(
        st.lists(st.integers(0, 60) | st.none(), min_size=50, max_size=50), min_size=1, max_size=3
    )
)
def test_bins_keep_the_order_and_count_every_part(rows):
    columns = [Column("x", "", np.array(row, dtype=float)) for row in rows]
    binned = bin_columns(columns, 50)
    for column, codes, counts in zip(columns, binned.codes, binned.counts, strict=True):
        assert (np.diff(codes[np.argsort(column.values)].astype(int)) >= 0).all()
        assert counts.tolist() == np.bincount(codes, minlength=len(counts)).tolist()
