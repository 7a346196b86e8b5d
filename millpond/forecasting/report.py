"""The HTML report. It shows a bounded number of series, however many there are."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from markupsafe import Markup

from millpond.core import pages
from millpond.forecasting import totals
from millpond.forecasting.arrays import Floats, Integers
from millpond.forecasting.charts import forecast_chart
from millpond.forecasting.hierarchy import TOTAL
from millpond.forecasting.packing import unpack
from millpond.forecasting.stages.finish import OK

if TYPE_CHECKING:
    from millpond.forecasting.result import Forecast
    from millpond.forecasting.stages.plan import Plan

_CHARTS, _ROWS, _TOP_LEVELS, _KPIS = 6, 12, 3, 8


@dataclass(frozen=True)
class Line:
    """One series as the report shows it."""

    name: str
    status: str
    before: float
    coming: float
    years: list[float]
    chart: Markup | None


@dataclass(frozen=True)
class _Kpi:
    """One KPI's series, with the totals that rank them. `sizes` are a ratio's denominators."""

    series: pa.Table
    plan: Plan
    compared: Floats
    sizes: Floats

    def lines(self, rows: Integers, charts: int = 0, height: int = 190) -> list[Line]:
        picked = [self.series.slice(row, 1) for row in rows]
        spans = totals.fiscal_years(self.plan)
        return [
            Line(
                totals.names(one, self.plan)[0],
                one["status"][0].as_py(),
                self.compared[row, 0],
                self.compared[row, 1],
                totals.total(one, spans)[0].tolist(),
                _chart(one, self.plan, height) if place < charts else None,
            )
            for place, (row, one) in enumerate(zip(rows, picked, strict=True))
        ]

    def largest(self, rows: Integers, scores: Floats | None = None) -> Integers:
        scores = np.nan_to_num(self.sizes if scores is None else scores)
        return rows[np.argsort(-scores[rows], kind="stable")[:_ROWS]]

    def at(self, levels: Iterable[str]) -> Integers:
        wanted = pa.array(list(levels), pa.string())
        return np.flatnonzero(pc.is_in(self.series["level"], wanted).to_numpy())


def render(result: Forecast) -> str:
    plan = result.plan
    kpis = list(totals.by_kpi(result.series).items())
    return pages.render(
        "millpond.forecasting",
        "forecast.html",
        plan=plan,
        kpis=[_section(name, series, plan) for name, series in kpis[:_KPIS]],
        hidden=[name for name, _ in kpis[_KPIS:]],
        compared=totals.comparison(plan),
        years=totals.fiscal_years(plan),
        notes=result.notes(),
        models=_tally(result.series["model"]),
        accuracy=[] if result.accuracy is None else result.accuracy.to_pylist(),
        amount=amount,
    )


def _section(name: str, series: pa.Table, plan: Plan) -> dict[str, Any]:
    layout, spans = plan.layout, totals.comparison(plan)
    compared = totals.total(series, spans)
    ratio = not series["weights"].null_count
    sizes = np.abs(
        unpack(series["weights"])[:, plan.recent :].sum(axis=1) if ratio else compared[:, 1]
    )
    kpi = _Kpi(series, plan, compared, sizes)

    structures = layout.structures.values()
    tops = dict.fromkeys(
        layout.level_name(keys)
        for each in structures
        for keys in each.levels
        if len(keys) == 1 or (keys and not each.totals)
    )
    leaves = kpi.at(layout.level_name(each.levels[-1]) for each in structures)
    levels = [(level, rows) for level in list(tops)[:_TOP_LEVELS] if len(rows := kpi.at([level]))]
    moves = np.abs(compared[:, 1] - compared[:, 0]) * (sizes if ratio else 1)
    flagged = np.flatnonzero(pc.not_equal(series["status"], OK).to_numpy())
    roots = kpi.at([TOTAL])
    return {
        "name": name,
        "ratio": ratio,
        "totals": kpi.lines(kpi.largest(roots), _CHARTS, 340 if len(roots) == 1 else 190),
        "levels": [
            (level, len(rows), kpi.lines(kpi.largest(rows), _CHARTS)) for level, rows in levels
        ],
        "changes": kpi.lines(kpi.largest(leaves[moves[leaves] > 0], moves))
        if len(leaves) > 1
        else [],
        "flagged": kpi.lines(
            kpi.largest(flagged, sizes if ratio else np.abs(compared).max(axis=1))
        ),
        "statuses": [each for each in _tally(series["status"]) if each[0] != OK],
        "flagged_count": len(flagged),
        "count": len(series),
    }


def _tally(column: pa.ChunkedArray) -> list[tuple[str, int]]:
    counted = pc.value_counts(column).sort("descending", by="counts")[:6].to_pylist()
    return [(each["values"], each["counts"]) for each in counted]


def _chart(one: pa.Table, plan: Plan, height: int) -> Markup:
    calendar = plan.calendar
    shown = min(plan.recent, max(6 * calendar.horizon, 110))
    return forecast_chart(
        calendar.dates[calendar.length - shown : calendar.length],
        unpack(one["actuals"])[0, -shown:].tolist(),
        calendar.dates[calendar.length :],
        *(unpack(one[name])[0].tolist() for name in ("forecast", "lower", "upper")),
        coverage=plan.coverage,
        height=height,
        legend=height > 200,
    )


def amount(number: float | None, signed: bool = False) -> str:
    """Write a number with at least four digits of meaning, and no decimals from 1,000 up."""
    if number is None or np.isnan(number):
        return "–"
    sign = "+" if signed and number else ""
    digits = 0 if number == 0 else int(np.clip(3 - np.floor(np.log10(abs(number))), 0, 10))
    return f"{number:{sign},.{digits}f}".replace("-", "−")
