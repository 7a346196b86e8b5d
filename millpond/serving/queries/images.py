"""Pictures and clips of castings."""

import io
import mimetypes
from datetime import timedelta

from millpond.pipelines.reader import literal
from millpond.pipelines.tables.files import IMAGES
from millpond.serving.view import NotFoundError, Row, View, instant

_NEAR = timedelta(days=1)  # An image is taken within this of its cycle.
_BROWSERS_SHOW = ("image/jpeg", "image/png", "image/webp", "image/gif", "image/bmp")


def of_cycle(view: View, cycle: Row) -> list[Row]:
    start = cycle["start_time"]
    return view.rows(f"""
        SELECT image_id, name, kind, time, score
        FROM {view.table(IMAGES, start - _NEAR, start + _NEAR)}
        WHERE asset = {literal(cycle["asset"])} AND cycle_start_time = {instant(start)}
        ORDER BY time, image_id""")


def content(view: View, image_id: str) -> tuple[bytes, str]:
    """Return an image's bytes and media type; as PNG where browsers can't show the original."""
    listed = view.rows(f"""
        SELECT name, kind, location FROM {view.table(IMAGES)}
        WHERE image_id = {literal(image_id)}""")
    if not listed or not (original := view.engine.storage.read(listed[0]["location"])):
        raise NotFoundError(f"There is no image '{image_id}'.")
    media_type = mimetypes.guess_type(listed[0]["name"])[0] or ""
    if listed[0]["kind"] == "video":
        return original, media_type if media_type.startswith("video/") else "video/mp4"
    if media_type in _BROWSERS_SHOW:
        return original, media_type
    from PIL import Image

    with Image.open(io.BytesIO(original)) as picture:
        shown = picture if picture.mode == "I;16" else picture.convert("RGB")
        shown.save(converted := io.BytesIO(), "PNG", compress_level=1)
    return converted.getvalue(), "image/png"
