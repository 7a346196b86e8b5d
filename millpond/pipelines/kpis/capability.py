"""gold.capability: Cp, Cpk, Pp and Ppk of each parameter, by day and shift."""

from functools import partial
from typing import Any

from millpond.core.control_charts import capability, control_limits
from millpond.pipelines.kpis.days import WHOLE_DAY, Calendar, Scope
from millpond.pipelines.kpis.series import Readings, map_readings
from millpond.pipelines.load import Load
from millpond.pipelines.tables.kpis import CAPABILITY


def refresh(load: Load, scope: Scope) -> None:
    rows = map_readings(load, scope, CAPABILITY, partial(capability_rows, scope.calendar))
    load.lake.replace(CAPABILITY, rows, scope.condition("start_time"))


def capability_rows(calendar: Calendar, day: Readings) -> list[dict[str, Any]]:
    """Return a row for each pair of tolerances and each period that has two readings or more."""
    rows = []
    periods = calendar.periods(day.day)
    for series in day.by_tolerances():
        for period in periods:
            readings = series.readings
            if period.shift != WHOLE_DAY:
                readings = readings.only(slice(*readings.times.searchsorted(period.stretches[0])))
            if (limits := control_limits(readings.values)) is None:
                continue
            overall = float(readings.values.std(ddof=1)) if limits.sigma else 0.0
            cp, cpk = capability(limits.centre, limits.sigma, series.lower, series.upper)
            pp, ppk = capability(limits.centre, overall, series.lower, series.upper)
            rows.append(
                period.columns(day.asset)
                | {"series_id": series.series_id, "tag": day.tag, "sensor": day.sensor}
                | {"lower_tolerance": series.lower, "upper_tolerance": series.upper}
                | {
                    "readings": len(readings.values),
                    "out_of_tolerance": int(readings.outside.sum()),
                }
                | {"mean": limits.centre, "sigma_within": limits.sigma, "sigma_overall": overall}
                | {"cp": cp, "cpk": cpk, "pp": pp, "ppk": ppk}
            )
    return rows
