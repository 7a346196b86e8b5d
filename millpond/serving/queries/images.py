"""Pictures and clips of castings."""

import io
import mimetypes
from datetime import datetime, timedelta

from millpond.core.config import Config
from millpond.pipelines.reader import literal
from millpond.pipelines.tables.files import IMAGES
from millpond.serving.view import NotFoundError, Row, View, among, instant

_NEAR = timedelta(days=1)  # An image is taken within this of its cycle.
_BROWSERS_SHOW = ("image/jpeg", "image/png", "image/webp", "image/gif", "image/bmp")


def machines(config: Config) -> dict[str, str]:
    """Return the machine that each camera looks at, where the camera is an asset of its own."""
    return {f.asset: f.machine for f in config.folders if f.asset and f.machine}


def taken_at(view: View, asset: str, time: datetime) -> Row | None:
    """Return the oddest of the pictures that a camera took at this time."""
    rows = view.rows(f"""
        SELECT image_id, cycle_start_time FROM {view.table(IMAGES, time, time)}
        WHERE asset = {literal(asset)} ORDER BY score DESC LIMIT 1""")
    return rows[0] if rows else None


def of_cycle(view: View, config: Config, cycle: Row) -> list[Row]:
    cameras = [name for name, machine in machines(config).items() if machine == cycle["asset"]]
    start = cycle["start_time"]
    return view.rows(f"""
        SELECT image_id, name, kind, time, score
        FROM {view.table(IMAGES, start - _NEAR, start + _NEAR)}
        WHERE {among("asset", [cycle["asset"], *cameras])} AND cycle_start_time = {instant(start)}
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
