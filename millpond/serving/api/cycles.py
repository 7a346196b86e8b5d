"""Cycles, their matrices and their images."""

from typing import Annotated, Any, Literal

import pyarrow as pa
from fastapi import APIRouter, Query, Response

from millpond.serving.api.answers import OR_CSV, PAGED, Format, Paging, as_csv, as_json
from millpond.serving.parameters import AssetFilter, Between, Instant, Seen, Settings, Text
from millpond.serving.queries import cycles, images

router = APIRouter(tags=["Cycles"])


@router.get("/cycles", **PAGED)
def list_cycles(
    view: Seen,
    span: Between,
    paging: Paging,
    asset: AssetFilter = "",
    order: Literal["newest", "unusual"] = "newest",
) -> Response:
    """Production cycles, with their phases, features and parts."""
    return paging.answer(cycles.listing(view, asset, span, paging.count, order), "cycles")


@router.get("/cycles/matrices", response_model=dict[str, Any], responses=OR_CSV)
def cycle_matrices(
    view: Seen,
    config: Settings,
    asset: Text,
    start: Annotated[Instant, Query(description="The cycle's `start_time`")],
    format: Format = "json",
) -> Response:
    """One cycle with its shot curve, its signals on one time grid, and its die's usual curves.

    CSV has the shot curve, a row a sample.
    """
    cycle = cycles.find(view, asset, start)
    if format == "csv":
        channels = ("time", "path", "velocity", "pressure")
        samples = len(cycle["shot_time"] or ())
        curves = [pa.array(cycle[f"shot_{c}"] or [None] * samples, pa.float64()) for c in channels]
        return as_csv(pa.table(curves, names=("seconds", *channels[1:])), "shot")
    more = {
        "usual": cycles.usual_curves(view, cycle),
        "images": images.of_cycle(view, config, cycle),
    }
    return as_json(cycle | more)


@router.get(
    "/images/{image_id}",
    response_class=Response,
    responses={200: {"content": {"image/*": {}, "video/*": {}}}},
)
def image(view: Seen, image_id: str) -> Response:
    """A picture or a clip. A cycle's matrices list its own."""
    content, media_type = images.content(view, image_id)
    return Response(content, media_type=media_type)
