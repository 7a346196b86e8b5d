"""The overview, the alerts, and the API's own page."""

from datetime import timedelta
from itertools import accumulate
from posixpath import commonpath

from fastapi import APIRouter, Request, Response

from millpond.core.config import Config
from millpond.serving.pages import charts
from millpond.serving.pages.rendering import Offset, link, page, paged
from millpond.serving.parameters import AssetFilter, Days, Seen, Settings, Text
from millpond.serving.queries import images, plant
from millpond.serving.view import Row, View

ALERT_KINDS = {
    "finding": "Finding",
    "out_of_tolerance": "Out of tolerance",
    "control_chart": "Out of control",
    "unusual_image": "Unusual image",
    "restart": "Early restart",
    "silent_source": "Silent source",
    "gap": "Gap in data",
    "rejects": "Rejected input",
}
_CONTEXT = timedelta(minutes=30)  # Shown either side of an alert.
_SHOWN = 6  # Of alerts, causes of downtime, and machines in the chart of scrap.

router = APIRouter()


@router.get("/")
def overview(
    request: Request, view: Seen, config: Settings, asset: AssetFilter = "", days: Days = 30
) -> Response:
    period = plant.Period(view, asset, days)
    machines = view.rows(period.figures())
    summed = ("scrap", "unplanned_downtime_seconds")
    totals = {name: _total([row[name] for row in machines]) for name in summed}
    rated = [row for row in machines if row["yield"] is not None]
    shared = commonpath([row["asset"].rpartition("/")[0].lstrip("/") for row in machines] or [""])
    names = {row["asset"]: row["asset"].removeprefix(f"{shared}/") for row in machines}
    scrap = [row for row in period.daily_scrap() if row["asset"] in names][:_SHOWN]
    latest = view.rows(f"{period.alerts()} LIMIT {_SHOWN}")
    edges = [f"{period.first - timedelta(1)} 12:00", f"{period.last} 12:00"]
    return page(
        request,
        "overview",
        asset=asset,
        places=_places(view),
        days=days,
        period=period,
        machines=machines,
        names=names,
        totals=totals,
        weakest=min(rated, key=lambda row: row["yield"], default=None),
        newest=max(filter(None, (row["last_time"] for row in machines)), default=None),
        alert_count=view.value(f"SELECT count(*) FROM ({period.alerts()})"),
        alerts=[_explained(view, config, alert) for alert in latest],
        scrap_chart=charts.daily_scrap(scrap, names, edges) if scrap else None,
        stops=period.downtime_causes(_SHOWN),
        sources=plant.sources(view),
    )


@router.get("/alerts")
def alerts(
    request: Request,
    view: Seen,
    config: Settings,
    asset: AssetFilter = "",
    kind: Text = "",
    offset: Offset = 0,
) -> Response:
    listed = paged(view, plant.alerts(view, asset, kind), offset)
    shown = [_explained(view, config, alert) for alert in listed.rows]
    values: Row = {"asset": asset, "places": _places(view), "kind": kind, "kinds": ALERT_KINDS}
    return page(request, "alerts", listed=listed, alerts=shown, **values)


@router.get("/docs")
def api_docs(request: Request) -> Response:
    return page(request, "docs", paths=request.app.openapi()["paths"])


def _total(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _places(view: View) -> list[str]:
    """Return every asset, and every path above one."""
    paths = (row["asset"].split("/") for row in view.rows(plant.assets(view)))
    return sorted({place for path in paths for place in accumulate(path, "{}/{}".format)})


def _explained(view: View, config: Config, alert: Row) -> Row:
    """Add an alert's title, and the page that shows what it is about."""
    around = {
        "asset": alert["asset"],
        "start_": alert["start_time"] - _CONTEXT,
        "end_": (alert["end_time"] or alert["start_time"]) + _CONTEXT,
    }
    if alert["finding_id"]:
        url = f"/findings/{alert['finding_id']}"
    elif alert["tag"] and alert["asset"]:
        url = link("/signals", tag=alert["tag"], sensor=alert["source"], **around)
    elif alert["kind"] == "restart":
        url = link("/parts", **around)
    elif alert["kind"] == "unusual_image" and (
        image := images.taken_at(view, alert["asset"], alert["start_time"])
    ):
        machine = images.machines(config).get(alert["asset"], alert["asset"])
        url = f"/api/v1/images/{image['image_id']}"
        if image["cycle_start_time"]:
            url = link("/cycle", asset=machine, start=image["cycle_start_time"])
    else:
        url = None
    return alert | {"title": ALERT_KINDS.get(alert["kind"], alert["kind"]), "url": url}
