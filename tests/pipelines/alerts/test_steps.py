"""The KPI and alert steps, on Spark, from rows put straight into the tables that they read."""

import pytest

from millpond.pipelines import alerts, kpis
from millpond.pipelines.alerts import silence
from millpond.pipelines.alerts.episodes import Changes
from millpond.pipelines.conditions import Span
from millpond.pipelines.lake import Lake
from millpond.pipelines.load import Load
from millpond.pipelines.tables.alerts import ALERTS
from millpond.pipelines.tables.kpis import MACHINE_KPIS
from millpond.pipelines.tables.parts import PARTS, RESTARTS
from millpond.pipelines.tables.streams import GAPS, MESSAGES, READINGS
from tests.support.lakes import configure, rows
from tests.support.served import minute, write


def micros(minutes):
    return int(minute(minutes).timestamp() * 1e6)


def run(step, config, spark, new):
    load = Load(config, Lake(config.lake, spark), {}, {})
    for table, added in new.items():
        write(config, table.name, [{"asset": "a/b/c", **row} for row in added])
        times = [int(row[table.time].timestamp() * 1e6) for row in added]
        load.touch(table, [Span("a/b/c", min(times), max(times))])
    step.refine(load)


def test_gaps_and_restarts_are_one_alert_an_episode_across_loads(spark, tmp_path):
    def gap(start, end):
        return {"source": "plc", "reason": "cut", "start_time": start, "end_time": minute(end)}

    def restart(at):
        return {"time": minute(at), "missing": "{torque}"}

    config = configure(tmp_path)
    run(alerts, config, spark, {GAPS: [gap(minute(0), 5)], RESTARTS: [restart(1), restart(2)]})
    first_ids = rows(config, ALERTS, "alert_id")
    run(alerts, config, spark, {GAPS: [gap(minute(30), 50), gap(None, 90)]})
    assert set(first_ids) < set(rows(config, ALERTS, "alert_id"))
    assert set(rows(config, ALERTS, "start_time", "end_time", "message")) == {
        (minute(0), minute(50), "Samples from plc are missing in 2 gaps: cut"),
        (minute(90), minute(90), "Samples from plc are missing in 1 gap: cut"),
        (minute(1), minute(2), "2 parts at a/b/c began again early, without: {torque}"),
    }


def test_oee_comes_from_parts_on_a_day_with_no_count_message(spark, tmp_path):
    """100 parts, 10 of them scrap, at an ideal 240 s in a shift of 28,800 s: 90 × 240 / 28,800."""
    shift = 'shifts = { early = "02:00-10:00" }\nideal_cycle_seconds = { "a/b/c" = 240 }'
    config = configure(tmp_path, f"[kpis]\n{shift}")
    parts = [{"begin_time": minute(4 * i), "is_scrap": i < 10} for i in range(100)]
    after_the_shift = {"begin_time": minute(480), "is_scrap": False}
    counter = {"tag": "count", "time": minute(1), "number": 123_456.0, "origin": "opcua"}
    run(kpis, config, spark, {PARTS: [*parts, after_the_shift], READINGS: [counter]})
    assert rows(config, MACHINE_KPIS, "shift", "count", "scrap", "quality", "oee") == [
        (shift, 100, 10, 0.9, pytest.approx(0.75)) for shift in ("all", "early")
    ]


def test_a_silence_has_one_alert_that_closes_when_the_source_is_back(spark, tmp_path):
    config = configure(tmp_path)
    lake, memory = Lake(config.lake, spark), {"silence": {"plc": [micros(0), False]}}

    def refresh(at, batches=None):
        changes = Changes()
        silence.refresh(Load(config, lake, batches or {}, memory), changes, micros(at))
        return changes.rows

    assert refresh(10) == []
    (opened,) = refresh(20)
    assert (opened["source"], opened["end_time"], refresh(30)) == ("plc", None, [])
    heard = [{"source": "plc", "collected_time": minute(at), "batch": 0} for at in (-60, 40)]
    dumped = {"source": "dumps", "received_time": minute(0), "batch": 0}
    write(config, MESSAGES.name, [*heard, dumped])
    (closed,) = refresh(41, {MESSAGES.name: range(1)})
    assert closed["alert_id"] == opened["alert_id"]
    assert closed["message"] == "plc sent nothing for 40 minutes"
