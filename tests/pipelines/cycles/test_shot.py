import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from millpond.pipelines.cycles.shot import clean_shot, shot_features

TIME = np.arange(3000) / 1000
# 0.5 m/s, then 4 m/s from 1 s to 1.1 s; 200 bar, then up to 800 bar in 50 ms.
VELOCITY = [0, 0.99, 1.01, 1.1, 1.102], [0.5, 0.5, 4, 4, 0]
PRESSURE = [0, 0.99, 1, 1.11, 1.16], [10, 10, 200, 200, 800]


def features(time=TIME, velocity=None, pressure=None, *counter_pressure):
    velocity = np.interp(time, *VELOCITY) if velocity is None else velocity
    pressure = np.interp(time, *PRESSURE) if pressure is None else pressure
    path = np.interp(time, [0, 1, 1.1], [0, 500, 900])
    found = shot_features(clean_shot(time, path, velocity, pressure, *counter_pressure))
    return {name.removeprefix("shot_"): value for name, value in found.items()}


@pytest.mark.parametrize("time", [TIME, np.delete(TIME, np.s_[1200:2990])])
def test_a_shot_drawn_on_paper_gives_its_own_numbers_at_even_or_uneven_steps(time):
    found = features(time)
    assert found.pop("second_phase_velocity_variation") < 0.015
    assert found == pytest.approx(
        {
            "peak_pressure": 800,
            "peak_velocity": 4,
            "stroke": 900,
            "first_phase_velocity_mean": 0.5,
            "switch_over_seconds": 0.99 + 0.02 * 1.5 / 3.5,
            "switch_over_path": 499,
            "second_phase_velocity_mean": 4,
            "counter_pressure": 200,
            "intensification_pressure": 800,
            "intensification_rise_seconds": 0.8 * 0.05,
        },
        rel=0.015,
    )


def test_spikes_and_the_release_of_pressure_move_neither_phases_nor_rise_time():
    velocity, pressure = np.interp(TIME, *VELOCITY), np.interp(TIME, *PRESSURE)
    velocity[300], pressure[1103:1106], pressure[2400:] = 9, 1100, 0
    found, clean = features(TIME, velocity, pressure), features()
    assert found["peak_pressure"] == 1100
    for name in ("switch_over_path", "second_phase_velocity_mean", "intensification_rise_seconds"):
        assert found[name] == pytest.approx(clean[name])


def test_variation_is_the_second_phases_ripple_over_its_mean():
    velocity = np.interp(TIME, *VELOCITY)
    velocity[1010:1100] += 0.3 * np.sin(np.arange(90) * 2 * np.pi / 15)
    variation = features(TIME, velocity)["second_phase_velocity_variation"]
    assert variation == pytest.approx(0.3 / np.sqrt(2) / 4, rel=0.05)


def test_a_counter_pressure_tag_is_used_where_there_is_one():
    assert features(TIME, None, None, np.full(len(TIME), 35.0))["counter_pressure"] == 35


SAMPLE = st.sampled_from([0.0, 1.0, -1.0, 0.1, 1e9, np.nan, np.inf]) | st.floats(-1e6, 1e6)


@pytest.mark.filterwarnings("error")
@given(st.lists(st.tuples(SAMPLE, SAMPLE, SAMPLE), min_size=8, max_size=40))
def test_no_curve_however_odd_raises(samples):
    if shot := clean_shot(np.arange(len(samples)) / 100, *np.array(samples).T):
        assert shot_features(shot)["shot_peak_pressure"] == shot.pressure.max()
