"""The step that keeps gold.alerts: one row for each episode, however many rows it is made of."""

import time

import pyarrow as pa

from millpond.pipelines.alerts import events, silence
from millpond.pipelines.alerts.episodes import Changes
from millpond.pipelines.kpis.days import scope_of_readings
from millpond.pipelines.load import Load
from millpond.pipelines.tables.alerts import ALERTS


def refine(load: Load) -> None:
    settings = load.config.alerts
    on_readings = (settings.quiet_minutes, settings.rules, settings.min_breaks)
    changes = Changes()
    if scope := scope_of_readings(load, "excursions", *on_readings):
        from millpond.pipelines.alerts import excursions

        excursions.refresh(load, scope, changes)
    events.refresh(load, changes)
    silence.refresh(load, changes, now_us=time.time_ns() // 1000)
    if changes.rows or changes.gone:
        rows = pa.Table.from_pylist(changes.rows, ALERTS.arrow_schema)
        gone = pa.table({"alert_id": pa.array(sorted(changes.gone), pa.string())})
        remove = load.lake.spark.createDataFrame(gone) if changes.gone else None
        load.lake.merge(ALERTS, rows, remove)
        load.counts["alerts"] += changes.new
