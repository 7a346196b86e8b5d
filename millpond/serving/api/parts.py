"""Parts and their genealogy."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from millpond.serving.api.answers import OR_CSV, PAGED, Format, Paging, as_csv, as_json, whole
from millpond.serving.parameters import (
    MAX_TEXT,
    AssetFilter,
    Between,
    From,
    Instant,
    Seen,
    Span,
    To,
)
from millpond.serving.queries import genealogy, parts, plant
from millpond.serving.view import TooLargeError, to_rows

MAX_TRACED = 200_000  # Parts in a trace as JSON.

router = APIRouter(tags=["Parts"])


class Datapoints(BaseModel):
    column_names: list[str] = Field(alias="columnNames")
    datapoints: list[list[Any]]


class Trace(BaseModel):
    roots: list[str] = Field(description="The uids that the trace starts from")
    parts: list[dict[str, Any]] = Field(description="Each with its `depth` from a root")
    links: list[dict[str, Any]]
    tags: list[dict[str, Any]] = Field(description="Backward only")
    finished: list[str] = Field(description="Forward only: the uids of the recall list")
    notes: list[str] = Field(description="What to know before relying on it")


@router.get("/{customer}/{location}/{asset}/uniqueProductsWithTags", response_model=Datapoints)
def unique_products_with_tags(
    view: Seen,
    customer: str,
    location: str,
    asset: str,
    start: Annotated[Instant, From],
    end: Annotated[Instant, To],
) -> Response:
    """A row for each part that an asset worked on in a range, for United Manufacturing Hub clients.

    The columns are UID, AID, TimestampBegin, TimestampEnd, ProductID and IsScrap, then one for
    each tag, then one for each parent's product, with that parent's AID. The answer is whole: a
    range of more than 500,000 parts or 20 million cells is refused.
    """
    Span(start, end)
    path = plant.find_asset(view, f"{customer}/{location}/{asset}")
    return as_json(parts.with_tags(view, path, start, end))


@router.get("/parts", **PAGED)
def search_parts(
    view: Seen,
    span: Between,
    paging: Paging,
    q: Annotated[str, Query(max_length=MAX_TEXT, description="Part of a label, or a uid")] = "",
    asset: AssetFilter = "",
) -> Response:
    """Parts at stations: exact matches of the label first, then the newest."""
    return paging.answer(parts.search(view, q, asset, span, paging.count), "parts")


@router.get("/trace", response_model=Trace, responses=OR_CSV)
def trace(
    view: Seen,
    part: Annotated[str, Query(max_length=MAX_TEXT, description="A label or a uid")],
    direction: genealogy.Direction = "backward",
    format: Format = "json",
) -> Response:
    """What went into a part, or what it went into.

    Backward, CSV has a row for each tag of each part. Forward, it is the recall list.
    """
    found = genealogy.of(view, part, direction)
    if format == "csv" and direction == "forward":
        return as_csv(found.finished, "recall")
    if format == "csv":
        listing = f"""
            SELECT depth, p.uid, p.aid, p.asset, product, begin_time, end_time, is_scrap,
                name AS tag, number, text
            FROM {view.hold("p", found.parts)} LEFT JOIN {view.hold("t", found.tags)} USING (uid)
            ORDER BY depth, p.uid, tag, t.time"""
        return as_csv(whole(view, listing), "trace")
    if len(found.parts) > MAX_TRACED:
        raise TooLargeError(f"This trace has more than {MAX_TRACED:,} parts. Ask for format=csv.")
    tables = {"parts": found.parts, "links": found.links, "tags": found.tags}
    return as_json(
        {"roots": found.roots, "notes": found.notes, "finished": found.finished["uid"].to_pylist()}
        | {name: to_rows(table) for name, table in tables.items()}
    )
