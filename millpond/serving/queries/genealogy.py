"""Tracing, by the same code as `millpond trace` but within the caller's view."""

from dataclasses import replace
from typing import Literal

from millpond.core.errors import InputError
from millpond.pipelines import trace
from millpond.serving.view import NotFoundError, View

type Direction = Literal["backward", "forward"]


def of(view: View, part: str, direction: Direction) -> trace.Trace:
    """Trace a label or a uid. The trace stops at the edge of what the caller may see."""
    try:
        found = (trace.backward if direction == "backward" else trace.forward)(view, part)
    except InputError as error:
        raise NotFoundError(str(error)) from None
    if not view.assets:
        return found
    seen = f"(SELECT uid FROM {view.hold('traced', found.parts)})"
    links = view.query(f"""
        SELECT child_uid, parent_uid FROM {view.hold("traced_links", found.links)}
        WHERE child_uid IN {seen} AND parent_uid IN {seen} ORDER BY ALL""")
    return replace(found, links=links)
