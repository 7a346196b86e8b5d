"""The signal explorer."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

import pyarrow.compute as pc
from fastapi import APIRouter, Request, Response

from millpond.core.control_charts import capability, control_limits, rule_breaks
from millpond.pipelines.reader import literal
from millpond.serving.pages import charts
from millpond.serving.pages.rendering import page
from millpond.serving.parameters import Seen, Text, WallBetween
from millpond.serving.queries import signals
from millpond.serving.view import View, to_rows

POINTS = 1600  # Two for each pixel across.
CONTROL_POINTS = 150  # The newest in the span; more would hide single points.
LISTED_TAGS = 300
LENGTHS = {
    "10 min": timedelta(minutes=10),
    "Hour": timedelta(hours=1),
    "Day": timedelta(days=1),
    "Week": timedelta(days=7),
}

router = APIRouter()


@router.get("/signals")
def explorer(
    request: Request,
    view: Seen,
    span: WallBetween,
    asset: Text = "",
    tag: Text = "",
    sensor: Text = "",
    q: Text = "",
) -> Response:
    every = f"({signals.listing(view)})"
    assets = view.query(f"SELECT DISTINCT asset FROM {every} ORDER BY 1")["asset"].to_pylist()
    if not assets:
        return page(request, "signals", assets=[])
    asset = asset or assets[0]
    tags = view.rows(f"""
        FROM {every} WHERE asset = {literal(asset)} AND contains(lower(tag), lower({literal(q)}))
        ORDER BY tag LIMIT {LISTED_TAGS}""")
    values: dict[str, Any] = {"assets": assets, "asset": asset, "tags": tags, "q": q, "span": span}
    if not tag and not tags:
        return page(request, "signals", signal=None, **values)
    measured = next((row for row in tags if row["unit"]), tags[0] if tags else {})
    signal = signals.find(view, asset, tag or measured["tag"])
    start, end = span.or_last(LENGTHS["Hour"], signal["last_time"])
    values |= {"signal": signal, "start": start, "end": end, "lengths": LENGTHS}
    chosen = signals.Selection(asset, signal["tag"], start, end)
    if len(sensors := signals.sensors(view, chosen)) > 1:  # Mixed, they would look out of control.
        chosen = replace(chosen, sensor=sensor if sensor in sensors else sensors[0])
    values |= {"sensors": sensors, "sensor": chosen.sensor}
    return page(request, "signals", **values, **_shown(view, chosen, signal["unit"] or ""))


def _shown(view: View, chosen: signals.Selection, unit: str) -> dict[str, Any]:
    zone = view.engine.config.timezone
    found = signals.downsampled(view, chosen, POINTS)
    shown: dict[str, Any] = {"found": found, "chart": None, "control": None, "texts": []}
    if not found.count:
        return shown
    newest = signals.newest(view, chosen, found, CONTROL_POINTS)
    last = to_rows(newest.slice(len(newest) - 1))[0]
    numbers = found.rows["number"].filter(pc.is_finite(found.rows["number"]))
    if not len(numbers):
        if last["array"]:
            return shown | {
                "last": last,
                "curve": charts.curve(None, last["array"], "Element", 290),
            }
        return shown | {"texts": to_rows(newest.select(["time", "number", "text"]))[::-1][:50]}

    tolerances = last["lower_tolerance"], last["upper_tolerance"]
    named = zip(("Lower tolerance", "Upper tolerance"), tolerances, strict=True)
    limits = {name: value for name, value in named if value is not None}
    shown |= {"last": last, "extent": pc.min_max(numbers).as_py()}
    shown["chart"] = charts.signal(found.rows, zone, unit, limits)
    newest = newest.filter(pc.is_finite(newest["number"]))
    values = newest["number"].to_numpy()
    if control := control_limits(values):
        breaks = rule_breaks(values, control)
        shown["control"] = {
            "chart": charts.individuals(newest, zone, control, breaks),
            "limits": control,
            "count": len(values),
            "cpk": capability(control.centre, control.sigma, *tolerances)[1],
        }
    return shown
