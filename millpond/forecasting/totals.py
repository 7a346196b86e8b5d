"""Totals over spans of periods, as a controller compares them. A ratio's total is weighted."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.forecasting.arrays import Flags, Floats
from millpond.forecasting.hierarchy import TOTAL
from millpond.forecasting.packing import unpack
from millpond.forecasting.stages.plan import Plan

_ROWS = 50_000


@dataclass(frozen=True)
class Span:
    """Some of the recent actuals and the forecasts, which lie on one axis in that order."""

    title: str
    basis: str
    periods: Flags


def comparison(plan: Plan) -> tuple[Span, Span]:
    """Return the coming year, or as much as was forecast, and the same periods a year earlier."""
    calendar, axis = plan.calendar, np.arange(-plan.recent, plan.calendar.horizon)
    year = calendar.frequency.per_year - (calendar.frequency.days == 1)  # 364 days keep weekdays.
    count = min(calendar.horizon, year, plan.recent)
    back = year if year <= plan.recent else count
    noun = calendar.frequency.noun if count == 1 else f"{count} {calendar.frequency.noun}s"
    earlier = f"Last {noun}" if back == count else "A year earlier"
    return (
        Span(earlier, "actual", (axis >= -back) & (axis < count - back)),
        Span(f"Next {noun}", "forecast", (axis >= 0) & (axis < count)),
    )


def fiscal_years(plan: Plan) -> list[Span]:
    """Return the last fiscal year that has ended, and those that the forecast reaches into."""
    calendar = plan.calendar
    before, *years, after = calendar.fiscal_years()
    first = calendar.length - plan.recent
    before, years = [before, *years][first], years[first:]
    ahead = np.arange(len(years)) >= plan.recent
    spans = []
    for year in range(max(years[plan.recent] - 1, years[0]), years[-1] + 1):
        inside = np.equal(years, year)
        counts = {"actual": (inside & ~ahead).sum(), "forecast": (inside & ahead).sum()}
        parts = {basis: count for basis, count in counts.items() if count}
        partial = year in (before, after)
        basis = " + ".join(f"{count} {basis}" for basis, count in parts.items())
        basis = f"part: {basis}" if partial else basis if len(parts) > 1 else next(iter(parts))
        title = str(year) if calendar.fiscal_start == 1 else f"FY {year - 1}/{year % 100:02}"
        spans.append(Span(title, basis, inside))
    return spans


def total(series: pa.Table, spans: list[Span] | tuple[Span, ...]) -> Floats:
    """Return a column for each span, for series of one KPI."""
    chosen = np.array([span.periods for span in spans], float).T
    parts = []
    for first in range(0, len(series), _ROWS):
        rows = series.slice(first, _ROWS)
        values = np.nan_to_num(np.hstack([unpack(rows["actuals"]), unpack(rows["forecast"])]))
        if rows["weights"].null_count:
            parts.append(values @ chosen)
        else:
            weights = np.nan_to_num(unpack(rows["weights"]))
            sums = weights @ chosen
            parts.append((values * weights) @ chosen / np.where(sums == 0, np.nan, sums))
    return np.vstack(parts)


def by_kpi(series: pa.Table) -> dict[str, pa.Table]:
    kpis = series["kpi"].unique().to_pylist()
    if len(kpis) == 1:
        return {kpis[0]: series}
    return {kpi: series.filter(pc.field("kpi") == kpi) for kpi in kpis}


def names(series: pa.Table, plan: Plan) -> list[str]:
    """Name each series by its keys."""
    keys = [series[slot].to_pylist() for slot in plan.layout.slots]
    rows = zip(*keys, strict=True) if keys else [()] * len(series)
    return [" / ".join(key for key in row if key is not None) or TOTAL.title() for row in rows]
