"""A machine's cycles, and one cycle's shot."""

from datetime import timedelta
from typing import Literal

from fastapi import APIRouter, Request, Response

from millpond.serving.pages import charts
from millpond.serving.pages.rendering import Offset, link, page, paged, rows_needed
from millpond.serving.parameters import Instant, Seen, Settings, Span, Text, WallBetween
from millpond.serving.queries import cycles, images

UNUSUAL = 2.0  # A usual shot's distance is about 1.
CHARTED_CYCLES = 2000
CHARTED_SIGNALS = 12

router = APIRouter()


@router.get("/cycles")
def machine_cycles(
    request: Request,
    view: Seen,
    span: WallBetween,
    asset: Text = "",
    order: Literal["newest", "unusual"] = "newest",
    offset: Offset = 0,
) -> Response:
    machines = {row["asset"]: row["last_time"] for row in cycles.machines(view)}
    if not machines:
        return page(request, "cycles", machines=[])
    asset = asset or next(iter(machines))
    start, end = span.or_last(timedelta(days=7), machines.get(asset) or max(machines.values()))
    shown = Span(start, end)
    newest = cycles.distances(view, asset, shown, CHARTED_CYCLES)
    to_cycle = link("/cycle", asset=asset)
    links = [f"{to_cycle}&start={time}" for time in charts.utc_times(newest["start_time"])]
    zone = view.engine.config.timezone
    return page(
        request,
        "cycles",
        machines=list(machines),
        asset=asset,
        start=start,
        end=end,
        order=order,
        unusual=UNUSUAL,
        charted=len(newest),
        chart=charts.distances(newest, zone, links, UNUSUAL) if links else None,
        listed=paged(view, cycles.listing(view, asset, shown, rows_needed(offset), order), offset),
    )


@router.get("/cycle")
def one_cycle(
    request: Request, view: Seen, config: Settings, asset: Text, start: Instant
) -> Response:
    cycle = cycles.find(view, asset, start)
    usual = cycles.usual_curves(view, cycle)
    channels = [name for name in ("velocity", "pressure", "path") if cycle[f"shot_{name}"]]
    seconds = (cycle["end_time"] - cycle["start_time"]).total_seconds()
    signals = list(zip(cycle["signals"] or (), cycle["grid"] or (), strict=True))
    return page(
        request,
        "cycle",
        cycle=cycle,
        seconds=seconds,
        unusual=UNUSUAL,
        units=cycles.shot_units(view, config, asset),
        has_band=bool(usual),
        neighbours=cycles.neighbours(view, cycle),
        images=images.of_cycle(view, config, cycle),
        shots={
            name: charts.shot(cycle, name, usual.get(name), 240 if place else 340)
            for place, name in enumerate(channels)
        },
        signals={
            name: charts.curve([seconds * i / len(row) for i in range(len(row))], row, "", 130)
            for name, row in signals[:CHARTED_SIGNALS]
        },
    )
