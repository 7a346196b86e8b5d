"""Filling in a page: links, paging, and times and numbers as people read them."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib.metadata import version
from typing import Annotated, Any
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from fastapi import Query, Request
from fastapi.responses import HTMLResponse

from millpond.core.pages import render
from millpond.serving.parameters import MAX_COUNT
from millpond.serving.view import Row, View

PAGE_ROWS = 25
NOTHING = "–"
_RELEASE = version("millpond")

Offset = Annotated[int, Query(ge=0, le=MAX_COUNT)]


@dataclass(frozen=True)
class Paged:
    """One screenful of a listing, with the offsets of those before and after it."""

    rows: list[Row]
    before: int | None
    after: int | None


def rows_needed(offset: int) -> int:
    """Return how many rows of a listing `paged` rests on."""
    return offset + PAGE_ROWS + 1


def paged(view: View, listing: str, offset: int) -> Paged:
    rows = view.rows(f"{listing} LIMIT {PAGE_ROWS + 1} OFFSET {offset}")
    before = max(offset - PAGE_ROWS, 0) if offset else None
    return Paged(rows[:PAGE_ROWS], before, offset + PAGE_ROWS if len(rows) > PAGE_ROWS else None)


def link(path: str, /, **query: object) -> str:
    """Return a URL, leaving out what is empty. `start_` and `end_` stand for `from` and `to`."""
    pairs = {
        {"start_": "from", "end_": "to"}.get(name, name): (
            value.astimezone(UTC).isoformat().replace("+00:00", "Z")
            if isinstance(value, datetime)
            else value
        )
        for name, value in query.items()
        if value not in (None, "")
    }
    return f"{path}?{urlencode(pairs, safe='/:')}" if pairs else path


def page(request: Request, template: str, /, status: int = 200, **values: Any) -> HTMLResponse:
    zone = ZoneInfo(request.app.state.engine.config.timezone)

    def here(**changes: object) -> str:
        return link(request.url.path, **{**request.query_params, **changes})

    html = render(
        "millpond.serving",
        f"{template}.html",
        **values,
        status=status,
        release=_RELEASE,
        zone=zone,
        link=link,
        here=here,
        when=partial(_when, zone),
        ago=_ago,
        is_fresh=_is_fresh,
        number=number,
        percent=_percent,
        duration=_duration,
    )
    return HTMLResponse(html, status)


def number(value: float | None, digits: int = 4) -> str:
    """Return at least `digits` significant digits, with no exponent in the usual range."""
    if value is None:
        return NOTHING
    if math.isfinite(value) and 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:,.{digits}g}"


def _percent(share: float | None) -> str:
    return NOTHING if share is None else f"{share:.1%}"


def _when(zone: ZoneInfo, time: datetime | None, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return time.astimezone(zone).strftime(form) if time else ""


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    for unit, length, places in (("days", 86400, 0), ("h", 3600, 1), ("min", 60, 0)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.{places}f} {unit}"
    return f"{seconds:.0f} s"


def _ago(time: datetime | None) -> str:
    if time is None:
        return "no data"
    seconds = (datetime.now(UTC) - time).total_seconds()
    return f"{_duration(abs(seconds))} {'ago' if seconds >= 0 else 'ahead'}"


def _is_fresh(time: datetime | None) -> bool:
    return time is not None and abs(datetime.now(UTC) - time) < timedelta(minutes=15)
