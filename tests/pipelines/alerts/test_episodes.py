from datetime import date

import numpy as np
from scipy.signal import lfilter

from millpond.core.config.files import AlertConfig
from millpond.pipelines.alerts.episodes import Event, Subject, episodes
from millpond.pipelines.alerts.excursions import Baseline, excursion_rows
from millpond.pipelines.kpis.series import Readings

MINUTE = 60_000_000


def day_of(values, minutes=1, limit=np.inf):
    values = np.array(values, float)
    times, upper = np.arange(len(values)) * minutes * MINUTE, np.full(len(values), limit)
    return Readings("a", "force", None, date(2027, 1, 5), times, values, -upper, upper)


def excursions(day, yesterday=None):
    series_id = next(day.by_tolerances()).series_id
    baselines = {series_id: {date(2027, 1, 4): yesterday}} if yesterday else {}
    rows = excursion_rows(AlertConfig(), baselines, day)
    return [(row["kind"], row["start_time"] // MINUTE, row["count"]) for row in rows]


def test_values_out_of_tolerance_are_one_episode_until_half_an_hour_is_quiet():
    values = [0] * 5 + [9, 0, 9, -9] + [0] * 40 + [5, 9]
    assert excursions(day_of(values, limit=5)) == [
        ("out_of_tolerance", 5, 3),
        ("out_of_tolerance", 50, 1),
    ]


def test_rare_readings_with_no_good_one_between_them_are_one_episode():
    assert excursions(day_of([9, 9, 9], minutes=120, limit=5)) == [("out_of_tolerance", 0, 3)]


def test_a_shift_of_the_mean_is_one_excursion_soon_after_it_began():
    values = np.random.default_rng(1).normal(size=1000) + 2 * (np.arange(1000) >= 600)
    ((kind, start, _),) = excursions(day_of(values), Baseline(0, 1, 1))
    assert kind == "control_chart"
    assert 590 <= start <= 605


def test_chance_alone_seldom_raises_an_excursion():
    values = np.random.default_rng(2).normal(size=200_000)
    assert len(excursions(day_of(values), Baseline(0, 1, 1))) <= 4


def test_a_wandering_signal_is_judged_by_its_overall_spread():
    yesterday, today = lfilter([1], [1, -0.9], np.random.default_rng(4).normal(size=(2, 2000)))
    assert excursions(day_of(today), Baseline.of(yesterday)) == []
    today[1500:] += 15
    assert [start for _, start, _ in excursions(day_of(today), Baseline.of(yesterday))] == [1500]


def test_a_first_day_is_judged_by_its_own_first_readings():
    values = np.random.default_rng(3).normal(size=150)
    values[120] = 12
    assert [start for _, start, _ in excursions(day_of(values))] == [120]


def test_events_join_by_subject_and_across_midnight():
    force, stroke = Subject("kind", "a", "force"), Subject("kind", "a", "stroke")
    events = [
        Event(force, 0, 100 * MINUTE, 1, "long"),
        Event(force, 5 * MINUTE, 6 * MINUTE, 1, "inside it"),
        Event(stroke, 110 * MINUTE, 110 * MINUTE, 1, "another tag"),
        Event(force, 120 * MINUTE, 120 * MINUTE, 1, "evening", closes_day=True),
        Event(force, 600 * MINUTE, 600 * MINUTE, 1, "morning", opens_day=True),
        Event(force, 700 * MINUTE, 700 * MINUTE, 1, "later"),
    ]
    found = [[event.detail for event in episode] for episode in episodes(events, 30 * MINUTE)]
    assert found == [["long", "inside it", "evening", "morning"], ["later"], ["another tag"]]
