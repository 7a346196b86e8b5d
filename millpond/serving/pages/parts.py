"""The search for parts, and one part's genealogy."""

from fastapi import APIRouter, Request, Response

from millpond.serving.pages import drawing
from millpond.serving.pages.rendering import PAGE_ROWS, Offset, page, paged, rows_needed
from millpond.serving.parameters import AssetFilter, Seen, Text, WallBetween
from millpond.serving.queries import cycles, genealogy, parts
from millpond.serving.view import among, to_rows

SHOWN_TAGS = 200  # Of one state. A wide line has thousands.

router = APIRouter()


@router.get("/parts")
def search(
    request: Request,
    view: Seen,
    span: WallBetween,
    q: Text = "",
    asset: AssetFilter = "",
    offset: Offset = 0,
) -> Response:
    listed = paged(view, parts.search(view, q, asset, span, rows_needed(offset)), offset)
    return page(request, "parts", q=q, asset=asset, span=span, listed=listed)


@router.get("/parts/{part:path}")
def one_part(
    request: Request, view: Seen, part: str, direction: genealogy.Direction = "backward"
) -> Response:
    found = genealogy.of(view, part, direction)
    drawn = drawing.draw(found, direction)
    steps = sorted(drawn.boxes, key=lambda step: step["uid"], reverse=True)
    made = cycles.that_made(view, steps) if direction == "backward" else []
    tags = view.rows(f"""
        SELECT uid, count(*) AS count,
            min_by({{name: name, number: number, text: text}}, (name, time), {SHOWN_TAGS}) AS first
        FROM {view.hold("tags", found.tags)} WHERE {among("uid", (step["uid"] for step in steps))}
        GROUP BY uid""")
    return page(
        request,
        "part",
        asked=part,
        part=next(step for step in steps if step["uid"] in found.roots),
        limited=bool(view.assets),
        waiting=found.waiting["parent_aid"].to_pylist() if direction == "backward" else [],
        notes=found.notes,
        roots=found.roots,
        direction=direction,
        drawn=drawn,
        box=(drawing.BOX_WIDTH, drawing.BOX_HEIGHT),
        steps=steps,
        tags={row["uid"]: row for row in tags},
        cycles={row["uid"]: row for row in made},
        finished=to_rows(found.finished.slice(0, PAGE_ROWS)),
        finished_count=len(found.finished),
    )
