"""The kernels beside statsmodels at the same parameters, and each model on a planted signal."""

import numpy as np
import pytest
from statsmodels.tsa.api import SARIMAX, ETSModel, SimpleExpSmoothing

from millpond.forecasting.batch import Batch
from millpond.forecasting.models import MODELS, POOLED, arima, ets, find_model, theta, transforms
from millpond.forecasting.models.pooled import train

SEASONAL = ["ets", "theta", "optimised_theta", "ces", "arima", "airline", "stl", "regression"]
TIME = np.arange(84)
SIGNAL = (1 + 0.01 * TIME) * (1 + 0.2 * np.sin(TIME * np.pi / 6))
SERIES = SIGNAL[:72] * (1 + 0.03 * np.random.default_rng(0).standard_normal(72))


def batch(values, season=12, horizon=12):
    values = np.atleast_2d(np.array(values, float))
    return Batch(values, np.zeros(len(values), np.int64), season, horizon)


@pytest.mark.parametrize("phi", [0, 0.9, 1])
@pytest.mark.parametrize("mode", [ets.NONE, ets.ADDITIVE, ets.MULTIPLICATIVE])
def test_ets_matches_statsmodels(phi, mode):
    seasons = [[0.0], SIGNAL[:12] - 1, SIGNAL[:12]][mode]
    # statsmodels divides a multiplicative season's error by the new level, not the forecast one.
    gamma = 0.2 * (mode == ets.ADDITIVE)
    start = {ets.ALPHA: 0.3, ets.BETA: 0.1 * bool(phi), ets.PHI: phi, ets.GAMMA: gamma}
    start |= {ets.LEVEL: 1, ets.SLOPE: 0.01}
    start |= {ets.SEASONS + n * ets.LANES: value for n, value in enumerate(seasons)}
    work = np.ones(ets.SEASONS + 12 * ets.LANES, np.float32)
    for row, value in start.items():
        work[row : row + ets.LANES] = value
    errors, ahead = np.empty((72, ets.LANES), np.float32), np.empty((11, ets.LANES), np.float32)
    ets.run(SERIES.astype(np.float32), 0, 72, len(seasons), mode, work, errors)
    ets.project(72, len(seasons), mode, work, ahead)

    reference = ETSModel(
        SERIES,
        trend="add" if phi else None,
        damped_trend=phi == 0.9,
        seasonal=[None, "add", "mul"][mode],
        seasonal_periods=12,
        initialization_method="known",
        initial_level=1,
        initial_trend=0.01 if phi else None,
        initial_seasonal=seasons if mode else None,
    ).smooth([0.3] + [0.1] * bool(phi) + [gamma] * bool(mode) + [phi] * (phi == 0.9))
    np.testing.assert_allclose(SERIES - errors[:, 5], reference.fittedvalues, rtol=1e-4)
    np.testing.assert_allclose(ahead[:, 5], reference.forecast(11), rtol=1e-4)


@pytest.mark.parametrize(
    ("ordinary", "seasonal", "tolerance"),
    [
        ((0.5, -0.3, 0.4, 0.2), (0, 0), 1e-5),
        ((0, 0, -0.8, 0), (0, 0), 1e-5),
        ((0, 0, 0, 0), (0.4, -0.7), 1e-5),
        ((0, 0, -0.6, 0), (0, -0.6), 3e-3),  # Two exact filters in a row are nearly exact.
    ],
)
def test_arima_matches_statsmodels(ordinary, seasonal, tolerance):
    grids = arima.make_grid([ordinary]), arima.make_grid([(seasonal[0], 0, seasonal[1], 0)])
    ours = arima.search(batch(SERIES), np.ones(1, np.int64), np.ones(1, np.int64), *grids)[0]
    changes = np.diff(SERIES[12:] - SERIES[:-12])
    model = SARIMAX(changes, order=(2, 0, 2), seasonal_order=(1, 0, 1, 12))
    ahead = model.filter([*ordinary, *seasonal, 1]).forecast(12)
    expected = SERIES[-12:] + SERIES[-1] - SERIES[-13] + ahead.cumsum()
    np.testing.assert_allclose(ours, expected, rtol=tolerance)


def test_the_order_search_finds_a_second_order_cycle():
    values = np.random.default_rng(1).standard_normal((40, 403))
    values[:, 400:] = 0
    for t in range(2, 403):
        values[:, t] += values[:, t - 1] - 0.45 * values[:, t - 2]
    never = np.zeros(40, np.int64)
    ours = arima.search(batch(values[:, :400], 1, 3), never, never, *arima.grids())
    assert np.abs(ours - values[:, 400:]).mean() < np.abs(values[:, 400:]).mean() / 4


def test_theta_is_simple_smoothing_plus_half_the_slope():
    ours = np.empty((1, 12))
    grid = theta.theta_grid([(0.3, 0.5)] * theta.LANES)
    theta.filter_lanes(SERIES[None], np.zeros(1, np.int64), grid, ours)
    smoothed = SimpleExpSmoothing(SERIES, initialization_method="estimated").fit(0.3)
    slope = np.polyfit(TIME[:72], SERIES, 1)[0]
    expected = smoothed.forecast(12) + slope / 2 * (np.arange(12) + 1 / 0.3)
    np.testing.assert_allclose(ours[0], expected, rtol=1e-4)


def test_ces_follows_its_recursion_in_complex_numbers():
    a, state = 1.3 + 1.01j, SERIES[0] * (1 + 1j)
    ours = np.empty((1, 12))
    grid = theta.ces_grid([(a.real, a.imag)] * theta.LANES)
    theta.filter_lanes(SERIES[None], np.zeros(1, np.int64), grid, ours)
    expected = []
    for actual in [*SERIES, *[None] * 12]:
        expected.append(state.real)
        error = 0 if actual is None else actual - state.real
        state = a * (state.real + error + 1j * error) + (1 - a + 1j) * state
    np.testing.assert_allclose(ours[0], expected[72:], rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("naive", [6, 6, 6]),
        ("seasonal_naive", [2, 6, 2]),
        ("mean", [3, 3, 3]),
        ("drift", [8, 10, 12]),
        # Size 4 → 4 → 3.8 → 4.02; interval 4/3 → 1.4 → 1.36 → 1.324.
        ("croston", [4.02 / 1.324] * 3),
        ("sba", [0.95 * 4.02 / 1.324] * 3),
        # Chance 0.75 → 0.675 → 0.7075 → 0.73675 → 0.763075.
        ("tsb", [4.02 * 0.763075] * 3),
        # Buckets of one: 3 → 2.7 → 2.83 → 2.747 → 3.0723.
        ("adida", [3.0723] * 3),
    ],
)
def test_simple_models_match_a_calculation_on_paper(name, expected):
    np.testing.assert_allclose(MODELS[name](batch([0, 4, 2, 6], 2, 3))[0], expected)


@pytest.mark.parametrize(
    "name",
    [*SEASONAL, "log-theta", "sqrt-airline", "boxcox-stl", "adjusted-arima"],
)
def test_each_model_recovers_a_planted_trend_and_season(name):
    assert np.abs(find_model(name)(batch(SERIES))[0] / SIGNAL[72:] - 1).mean() < 0.05


@pytest.mark.parametrize("name", POOLED)
def test_a_pooled_model_learns_dynamics_that_the_series_share(name):
    random = np.random.default_rng(2)
    cycles = 5 + np.sin(np.arange(46) * 0.7 + random.uniform(0, 7, (60, 1)))
    history = batch(cycles[:, :40] + random.normal(0, 0.1, (60, 40)), 1, 6)
    assert np.abs(train(POOLED[name], history)(history) - cycles[:, 40:]).mean() < 0.15


def test_box_cox_takes_logs_only_where_swings_grow_with_the_level():
    level, wave = np.exp(TIME / 30), np.sin(TIME * np.pi / 6) / 4
    assert transforms.box_cox_powers(
        batch([level * (1 + wave), 2 + TIME / 30 + wave])
    ).tolist() == [0, 1]


def test_noise_and_random_walks_get_little_seasonal_pattern():
    noise = np.random.default_rng(3).normal(0, 0.05, (200, 60))
    for values in (5 + noise, 5 + noise.cumsum(axis=1)):
        assert np.abs(batch(values).pattern.effects * 5).mean() < 0.05 / 10
