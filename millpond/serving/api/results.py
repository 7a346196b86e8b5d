"""Findings and forecasts."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from millpond.serving.api.answers import PAGED, Paging
from millpond.serving.parameters import MAX_COUNT, Seen, Text
from millpond.serving.queries import findings, forecasts

router = APIRouter()


@router.get("/findings", tags=["Findings"], **PAGED)
def list_findings(view: Seen, paging: Paging) -> Response:
    """The findings and leads of each target's latest root cause analysis."""
    return paging.answer(findings.listing(view), "findings")


@router.get("/findings/{finding_id}/parts", tags=["Findings"], **PAGED)
def parts_of_finding(view: Seen, finding_id: str, paging: Paging) -> Response:
    """The tested parts for which a finding's rule holds."""
    return paging.answer(findings.parts(view, findings.find(view, finding_id)), "affected")


@router.get("/forecasts", tags=["Forecasts"], **PAGED)
def list_forecasts(
    view: Seen,
    paging: Paging,
    name: Text = "",
    version: Annotated[int | None, Query(ge=1, le=MAX_COUNT)] = None,
    series: Text = "",
    level: Text = "",
) -> Response:
    """A row for each series and period; without `version`, of each name's newest."""
    return paging.answer(forecasts.listing(view, name, version, series, level), "forecast")
