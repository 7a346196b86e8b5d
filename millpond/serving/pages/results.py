"""Findings and forecasts."""

from itertools import groupby
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from markupsafe import Markup

from millpond.forecasting.charts import forecast_chart
from millpond.serving.pages.rendering import Offset, page, paged
from millpond.serving.parameters import MAX_COUNT, Seen, Text
from millpond.serving.queries import findings, forecasts
from millpond.serving.view import NotFoundError, Row

LISTED_SERIES = 50  # In each breakdown.
# A report carries its scripts inline, so it runs apart from this site and can't call out.
_REPORT_POLICY = (
    "sandbox allow-scripts allow-downloads; default-src 'none'; img-src data:; "
    "script-src 'unsafe-inline'; style-src 'unsafe-inline'"
)

router = APIRouter()


@router.get("/findings")
def all_findings(request: Request, view: Seen) -> Response:
    rows = view.rows(findings.listing(view))
    analyses = [list(group) for _, group in groupby(rows, lambda r: (r["target"], r["fail"]))]
    return page(request, "findings", analyses=analyses)


@router.get("/findings/{finding_id}")
def one_finding(request: Request, view: Seen, finding_id: str, offset: Offset = 0) -> Response:
    finding = findings.find(view, finding_id)
    listed = paged(view, findings.parts(view, finding), offset)
    return page(request, "finding", finding=finding, listed=listed)


@router.get("/findings/{finding_id}/report")
def report(view: Seen, finding_id: str) -> Response:
    html = findings.report(view, findings.find(view, finding_id))
    return HTMLResponse(html, headers={"Content-Security-Policy": _REPORT_POLICY})


@router.get("/forecasts")
def forecast(
    request: Request,
    view: Seen,
    name: Text = "",
    version: Annotated[int | None, Query(ge=1, le=MAX_COUNT)] = None,
    series: Text = "",
) -> Response:
    if not (runs := forecasts.versions(view)):
        return page(request, "forecasts", runs=[], limited=bool(view.assets))
    chosen = forecasts.find(view, name, version)
    periods = chosen.periods(series or "total")  # Independent series have no total.
    if series and not periods:
        raise NotFoundError(f"This forecast has no series '{series}'.")
    keys = (periods[0]["keys"] or {}) if periods else {}
    return page(
        request,
        "forecasts",
        runs=runs,
        chosen=chosen,
        series=series,
        keys=keys,
        periods=periods,
        chart=periods and _chart(periods, chosen.actuals(series or "total")),
        above=chosen.above(keys),
        below=chosen.below(keys, LISTED_SERIES),
    )


def _chart(periods: list[Row], actuals: list[Row]) -> Markup:
    return forecast_chart(
        *([row[name] for row in actuals] for name in ("period", "actual")),
        *([row[name] for row in periods] for name in ("period", "forecast", "lower", "upper")),
        coverage=periods[0]["coverage"],
    )
