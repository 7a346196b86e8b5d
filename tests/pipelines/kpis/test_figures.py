from datetime import UTC, date, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from millpond.core.config.files import KpiConfig
from millpond.pipelines.kpis.capability import capability_rows
from millpond.pipelines.kpis.days import Calendar
from millpond.pipelines.kpis.downtime import Stop, machine_kpis, pareto
from millpond.pipelines.kpis.series import Readings

MINUTE = 60_000_000
SHIFT = [(0, 480 * MINUTE)]
THREE = {"early": "06:00-14:00", "late": "14:00-22:00", "night": "22:00-06:00"}


def stop(start, end, cause="jam", planned=False):
    return Stop(start * MINUTE, end * MINUTE, planned, (None, None, cause))


def calendar(shifts):
    return Calendar("Europe/Berlin", KpiConfig(shifts=shifts).shift_minutes)


def test_a_shift_worked_on_paper():
    """Breaks take 60 minutes. Two faults overlap (30), and a third has 17 before a break."""
    stops = [stop(120, 150, "break", True), stop(300, 330, "break", True)]
    stops += [stop(10, 30), stop(20, 40, "leak"), stop(283, 310)]
    found = machine_kpis(stops, SHIFT, made=(19_271, 423), ideal_seconds=1)
    assert (found["planned_downtime_seconds"], found["unplanned_downtime_seconds"]) == (3600, 2820)
    assert (found["failures"], found["mtbf_seconds"], found["mttr_seconds"]) == (2, 11_190, 1410)
    factors = [found[name] for name in ("availability", "performance", "quality", "oee")]
    assert factors == pytest.approx([373 / 420, 19_271 / 22_380, 18_848 / 19_271, 0.7479], abs=1e-4)
    causes = [
        (r["description"], r["stops"], r["downtime_seconds"], r["cumulative_share"])
        for r in pareto(stops, SHIFT)
    ]
    assert causes == [("jam", 2, 2220, 37 / 47), ("leak", 1, 600, 1), ("break", 2, 3600, 1)]


def test_a_stop_from_the_shift_before_is_downtime_but_no_new_failure():
    found = machine_kpis([stop(-20, 15)], SHIFT)
    assert (found["unplanned_downtime_seconds"], found["failures"], found["mtbf_seconds"]) == (
        900,
        0,
        None,
    )


@given(
    st.lists(
        st.tuples(st.integers(-50, 500), st.integers(0, 90), st.booleans(), st.sampled_from("abc"))
    )
)
def test_downtime_equals_a_count_of_minutes(drawn):
    stops = [stop(start, start + length, cause, planned) for start, length, planned, cause in drawn]
    scheduled = {*range(200), *range(260, 480)}
    planned, other = (
        {
            m
            for start, length, kind, _ in drawn
            if kind == wanted
            for m in range(start, start + length)
        }
        for wanted in (True, False)
    )
    found = machine_kpis(stops, [(0, 200 * MINUTE), (260 * MINUTE, 480 * MINUTE)])
    assert found["planned_downtime_seconds"] == 60 * len(planned & scheduled)
    assert found["unplanned_downtime_seconds"] == 60 * len(other & scheduled - planned)


def test_the_night_of_a_clock_change_is_longer_and_belongs_to_the_day_before():
    plant = calendar(THREE)
    hours = {
        period.shift: sum(end - start for start, end in period.stretches) / 60 / MINUTE
        for period in plant.periods(date(2026, 10, 24))
    }
    assert hours == {"all": 25, "early": 8, "late": 8, "night": 9}
    six = int(datetime(2026, 10, 25, 5, tzinfo=UTC).timestamp() * 1e6)
    assert [plant.day_of(time).day for time in (six - 1, six)] == [24, 25]


def test_capability_is_kept_apart_by_shift_and_by_tolerances():
    """Early: mean 16, moving ranges 2 and 2, s 2. The last two readings are of another product."""
    plant, day = calendar(THREE), date(2027, 1, 4)
    times = plant.start(day) + MINUTE * np.array([0, 1, 2, 480, 481])
    values, lower, upper = np.array(
        [[14, 16, 18, 5, 9], [8, 8, 8, -np.inf, -np.inf], [20, 20, 20, 8, 8]]
    )
    rows = capability_rows(plant, Readings("a", "force", None, day, times, values, lower, upper))
    by_key = {(row["shift"], row["upper_tolerance"]): row for row in rows}
    assert set(by_key) == {("all", 20), ("early", 20), ("all", 8), ("late", 8)}
    indices = [by_key["early", 20][name] for name in ("cp", "cpk", "pp", "ppk")]
    assert indices == pytest.approx([1.128, 0.752, 1, 2 / 3])
    assert (by_key["late", 8]["cp"], by_key["late", 8]["out_of_tolerance"]) == (None, 1)
