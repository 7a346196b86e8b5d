import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.cycles import T0, cut_all, reading, rule_of, series, us

COUNTER = series("n", (-30, 6), (0, 7), (60, 8), (130, 9))
STEPS = {"fill": {"tag": "step", "value": 1}, "cool": {"tag": "step", "value": 2}}
ARRAYS = {"path": "s", "velocity": "v", "pressure": "p"}


def seconds(time):
    return time.timestamp() - T0 / 1e6


def outline(cycles):
    return [(seconds(c["start_time"]), seconds(c["end_time"]), c["problem"]) for c in cycles]


def part(aid, begin, end=None):
    times = {"time_us": us(begin), "end_us": end and us(end)}
    return {"kind": "part", "signal": aid, "text": f"uid-{aid}-{begin}", **times}


def test_a_counter_cuts_where_it_changes_and_marks_both_open_ends():
    resent = reading("n", 20, 7)
    cycles = cut_all(rule_of(counter="n"), [*COUNTER, resent, reading("force", 140, 1)])
    assert outline(cycles) == [
        (-30, 0, "its start was not seen"),
        (0, 60, None),
        (60, 130, None),
        (130, 140, "its end was not seen"),
    ]
    assert [cycle["counter"] for cycle in cycles] == [6, 7, 8, 9]
    assert [cycle["complete"] for cycle in cycles] == [False, True, True, False]


def test_a_counter_that_skips_marks_the_cycle_but_one_that_wraps_does_not():
    events = series("n", (0, 65533), (10, 65534), (20, 65535), (30, 0), (40, 3), (50, 4))
    problems = [cycle["problem"] for cycle in cut_all(rule_of(counter="n"), events)]
    assert problems[1:-1] == [None, None, "the counter skips", None]


def test_a_label_serves_as_a_counter():
    events = series("n", (0, "A"), (10, "007"), (15, "007"), (20, "7"), (30, "B"))
    assert outline(cut_all(rule_of(counter="n"), events))[1:3] == [(10, 20, None), (20, 30, None)]


@pytest.mark.parametrize(
    ("trigger", "off", "on"),
    [
        ("go", 0, 1),
        ({"tag": "go", "value": 3}, 5, 3),
        ({"tag": "go", "value": "RUN"}, "IDLE", "RUN"),
    ],
)
def test_a_trigger_cuts_where_it_begins_to_hold(trigger, off, on):
    events = series("go", (0, off), (5, on), (6, on), (9, off), (50, on), (55, off))
    cycles = cut_all(rule_of(trigger=trigger), events)
    assert outline(cycles) == [(5, 50, None), (50, 55, "its end was not seen")]
    assert cycles[0]["counter"] is None


def test_the_last_cycle_before_a_break_ends_with_its_last_phase():
    steps = series("step", (0, 1), (10, 2), (45, 0), (5000, 1), (5010, 2))
    events = [*series("n", (-700, 6), (0, 7), (5000, 8)), *steps]
    cycles = cut_all(rule_of(counter="n", phases=STEPS), events)
    assert outline(cycles)[1:] == [
        (0, 45, None),
        (5000, 5010, "its end was not seen; no cool phase"),
    ]
    assert cycles[2]["features"] == {"fill_seconds": 10}


def test_a_phase_that_starts_just_before_the_counter_moves_belongs_to_the_new_cycle():
    steps = series("step", (-0.02, 1), (10, 2), (45, 0), (59.98, 1), (72, 2), (100, 0))
    cycles = cut_all(rule_of(counter="n", phases=STEPS), COUNTER + steps)
    assert [cycle["features"]["fill_seconds"] for cycle in cycles[1:3]] == [10, 12]
    assert [phase["name"] for phase in cycles[1]["phases"]] == ["fill", "cool"]


def test_features_weigh_a_value_by_how_long_it_held_and_pass_over_unknown_ones():
    heat = series("heat", (-900, 100), (5, 200), (10, math.nan), (20, 400), (30, math.inf), (60, 9))
    steps = series("step", (0, 1), (10, 2), (20, 0))
    cycle = cut_all(rule_of(counter="n", phases=STEPS, grid_points=6), COUNTER + heat + steps)[1]
    assert cycle["features"] == {
        "cycle_seconds": 60,
        "cycle_heat_mean": (5 * 100 + 5 * 200 + 10 * 400) / 20,
        "cycle_heat_min": 100,
        "cycle_heat_max": 400,
        "fill_seconds": 10,
        "fill_heat_mean": 150,
        "fill_heat_min": 100,
        "fill_heat_max": 200,
        "cool_seconds": 10,
    }
    assert cycle["signals"] == ["heat"]
    np.testing.assert_array_equal(cycle["grid"], [[100, np.nan, 400, np.nan, np.nan, np.nan]])


@given(st.dictionaries(st.integers(-40, 140), st.integers(-99, 99), min_size=1))
def test_features_agree_with_the_value_at_each_second(values):
    cycle = cut_all(rule_of(counter="n"), COUNTER + series("x", *values.items()))[2]
    sent = [[at for at in values if at <= second] for second in range(60, 130)]
    held = [values[max(times)] for times in sent if times]
    expected = {"mean": np.mean(held), "min": min(held), "max": max(held)} if held else {}
    expected = {f"cycle_x_{name}": value for name, value in expected.items()}
    assert cycle["features"] == pytest.approx({"cycle_seconds": 70, **expected})


def test_signals_chooses_what_is_measured():
    events = [*COUNTER, reading("Die/T[1]", 0, 1), reading("other", 0, 1), reading("note", 0, "x")]
    cycles = cut_all(rule_of(counter="n", signals=["Die/T[?]", "note"]), events)
    assert cycles[1]["signals"] == ["Die/T[1]"]


def test_a_gap_marks_the_cycles_that_it_overlaps():
    gap = {"kind": "gap", "time_us": us(60), "end_us": us(70)}
    cycles = cut_all(rule_of(counter="n"), [*COUNTER, gap])
    assert [cycle["problem"] for cycle in cycles[1:3]] == [None, "samples are missing"]


def test_parts_belong_to_the_cycle_that_they_begin_in_even_if_stamped_a_moment_early():
    parts = [part("A", -0.3, 50), part("B", 95), part("C", 95)]
    cycles = cut_all(rule_of(counter="n"), COUNTER + parts)
    assert [cycle["part_aid"] for cycle in cycles] == [None, "A", "B", None]
    assert cycles[2]["part_uids"] == ["uid-B-95", "uid-C-95"]


def test_a_label_tag_names_the_part_however_late_it_is_announced_and_is_never_carried_over():
    events = [*COUNTER, reading("code", 40, 123456), part("123456", 200), part("123456", -500)]
    cycles = cut_all(rule_of(counter="n", parts={"label": "code"}), events)
    made = [(cycle["part_aid"], cycle["part_uid"]) for cycle in cycles[1:3]]
    assert made == [("123456", "uid-123456-200"), (None, None)]


def test_a_padded_shot_is_trimmed_and_a_cleared_or_absent_one_is_passed_over():
    ramp = [float(value) for value in range(1, 11)]
    sent = [reading(tag, 20, [*ramp, 0.0, 0.0]) for tag in "tsvp"]
    cleared = [reading(tag, 59, [0.0] * 12) for tag in "tsvp"]
    rule = rule_of(counter="n", shot={**ARRAYS, "time": "t", "time_unit": "ms"})
    cycles = cut_all(rule, COUNTER + sent + cleared)
    assert cycles[1]["shot_time"] == pytest.approx(np.arange(10) / 1000)
    assert cycles[1]["shot_velocity"] == ramp
    assert (cycles[2]["shot_time"], cycles[2]["problem"]) == (None, "no shot curve")


def test_a_shot_can_be_made_of_single_values_sampled_during_a_phase():
    sampled = [reading(tag, at, at * by) for at in range(12) for tag, by in (("s", 10), ("v", 1))]
    events = [*COUNTER, *sampled, reading("p", -5, 7), *series("step", (0, 1), (10, 2))]
    cycle = cut_all(rule_of(counter="n", phases=STEPS, shot={**ARRAYS, "phase": "fill"}), events)[1]
    assert cycle["shot_path"][:10] == list(range(0, 100, 10))
    assert set(cycle["shot_pressure"]) == {7}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "one of `counter` and `trigger`"),
        ({"counter": "n", "shot": ARRAYS}, "give one of `time`"),
        ({"counter": "n", "shot": {**ARRAYS, "time": "t"}}, "go together"),
        ({"counter": "n", "shot": {**ARRAYS, "phase": "shot"}}, "doesn't name"),
        ({"counter": "n", "sources": [{"asset": "a/x"}, {"asset": "b/x"}]}, "same name"),
        ({"counter": "x/n", "sources": [{"asset": "a/x"}]}, "a source's tag"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(keys, words):
    with pytest.raises(ValueError, match=words):
        rule_of(**keys)
