"""Assets, their figures, alerts and health."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from millpond.serving.api.answers import PAGED, Paging, as_json
from millpond.serving.parameters import AssetFilter, Between, Days, Seen, Text
from millpond.serving.queries import plant

router = APIRouter(tags=["Plant"])


class Health(BaseModel):
    last_time: str | None = Field(description="The time of the newest data")
    sources: list[dict[str, Any]] = Field(description="Empty for a limited credential")


@router.get("/assets", **PAGED)
def list_assets(view: Seen, paging: Paging) -> Response:
    """Each machine, with the time of its newest data."""
    return paging.answer(plant.assets(view), "assets")


@router.get("/overview", **PAGED)
def overview(view: Seen, paging: Paging, asset: AssetFilter = "", days: Days = 30) -> Response:
    """Each machine's output, yield, downtime and alerts, up to the last day with data."""
    return paging.answer(plant.Period(view, asset, days).figures(), "overview")


@router.get("/alerts", **PAGED)
def list_alerts(
    view: Seen, span: Between, paging: Paging, asset: AssetFilter = "", kind: Text = ""
) -> Response:
    """Episodes that someone should look at, the newest first."""
    return paging.answer(plant.alerts(view, asset, kind, span.start, span.end), "alerts")


@router.get("/health", response_model=Health)
def health(view: Seen) -> Response:
    """How fresh the lake is, and each source's throughput, latency, order, gaps and rejects."""
    newest = view.value(f"SELECT max(last_time) FROM ({plant.assets(view)})")
    return as_json({"last_time": newest, "sources": plant.sources(view)})
