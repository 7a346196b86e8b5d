"""What routes take from a request: the caller's view of the lake, times and text."""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo

from fastapi import Depends, Query, Request
from pydantic import AfterValidator, AwareDatetime, BeforeValidator

from millpond.core.config import Config
from millpond.core.errors import InputError
from millpond.serving.view import View

MAX_TEXT = 1000  # Characters of a name or a label in a request.
MAX_COUNT = 2**31 - 1


async def _view(request: Request) -> AsyncIterator[View]:
    with View(request.app.state.engine, request.state.assets) as view:
        yield view


async def _config(request: Request) -> object:
    return request.app.state.config


def _restore_plus(time: object) -> object:
    """Read an offset whose `+` was left unescaped in the URL, and so came as a space."""
    return re.sub(r"(T[\d:.]+) (\d\d:\d\d)$", r"\1+\2", time) if isinstance(time, str) else time


def _in_range(time: datetime) -> datetime:
    """Move a time meant as "ever" to one that still has room for an offset or a margin."""
    return time if 2 <= time.year <= 9998 else time.replace(min(max(time.year, 2), 9998))


Seen = Annotated[View, Depends(_view)]
Settings = Annotated[Config, Depends(_config)]
Instant = Annotated[AwareDatetime, BeforeValidator(_restore_plus), AfterValidator(_in_range)]
WallTime = Annotated[datetime, BeforeValidator(_restore_plus), AfterValidator(_in_range)]
Text = Annotated[str, Query(max_length=MAX_TEXT)]
AssetFilter = Annotated[
    str, Query(max_length=MAX_TEXT, description="An asset, or a path above several")
]
Days = Annotated[int, Query(ge=1, le=3660, description="How many days")]
From = Query(alias="from", description="RFC 3339, such as 2027-01-04T06:00:00Z; included")
To = Query(alias="to", description="RFC 3339; included")


@dataclass(frozen=True)
class Span:
    """From `start` to `end`, both included. None is no limit."""

    start: datetime | None = None
    end: datetime | None = None

    def __post_init__(self) -> None:
        if self.start and self.end and self.start > self.end:
            raise InputError("`from` is after `to`. Swap them.")

    def or_last(self, length: timedelta, newest: datetime) -> tuple[datetime, datetime]:
        """Fill in an absent end with the newest time, and an absent start by this length."""
        end = self.end or max(newest, self.start or newest)
        return self.start or end - length, end


async def _span(
    start: Annotated[Instant | None, From] = None, end: Annotated[Instant | None, To] = None
) -> Span:
    return Span(start, end)


async def _wall_span(
    view: Seen,
    start: Annotated[WallTime | None, From] = None,
    end: Annotated[WallTime | None, To] = None,
) -> Span:
    """A form's times carry no offset, and mean the plant's clock."""
    zone = ZoneInfo(view.engine.config.timezone)
    return Span(*(time and time.replace(tzinfo=time.tzinfo or zone) for time in (start, end)))


Between = Annotated[Span, Depends(_span)]
WallBetween = Annotated[Span, Depends(_wall_span)]
