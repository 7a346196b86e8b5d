"""Signals and readings."""

from datetime import timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from millpond.serving.api.answers import OR_CSV, PAGED, Format, Paging, as_csv, as_json, whole
from millpond.serving.parameters import AssetFilter, Between, Seen, Text
from millpond.serving.queries import signals
from millpond.serving.view import to_rows

MAX_POINTS = 100_000

router = APIRouter(tags=["Signals"])


class Readings(BaseModel):
    asset: str
    tag: str
    unit: str | None
    count: int = Field(description="Readings in the range, before downsampling")
    downsampled: bool
    items: list[dict[str, Any]]


@router.get("/signals", **PAGED)
def list_signals(view: Seen, paging: Paging, asset: AssetFilter = "") -> Response:
    """Each signal, with its unit, meaning and last time."""
    return paging.answer(signals.listing(view, asset), "signals")


@router.get("/readings", response_model=Readings, responses=OR_CSV)
def readings(
    view: Seen,
    asset: Text,
    tag: Text,
    span: Between,
    sensor: Text = "",
    points: Annotated[int, Query(ge=2, le=MAX_POINTS, description="The most to return")] = 2000,
    format: Format = "json",
) -> Response:
    """One signal's readings, by default its last hour's.

    Where there are more than `points`, each slice of time gives its lowest and its highest
    reading, so no peak is lost. CSV has every reading.
    """
    signal = signals.find(view, asset, tag)
    start, end = span.or_last(timedelta(hours=1), signal["last_time"])
    chosen = signals.Selection(asset, tag, start, end, sensor)
    if format == "csv":
        every = signals.every_reading(view, chosen)
        columns = 'asset, tag, sensor, time, number, text, "array", unit, status'
        return as_csv(whole(view, f"SELECT {columns} FROM {every} ORDER BY time"), "readings")
    found = signals.downsampled(view, chosen, points)
    return as_json(
        {name: signal[name] for name in ("asset", "tag", "unit")}
        | {"count": found.count, "downsampled": found.downsampled, "items": to_rows(found.rows)}
    )
