"""When a picture was taken, and how far it is from what its camera usually sees."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePosixPath
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from millpond.core.errors import InputError
from millpond.pipelines.files.extracts import Source

SIDE = 64  # A sketch's width and height: a spot of a fortieth of the picture still shows.
USUAL_PICTURES = 30  # The usual picture is the median of this many.
_FEWEST_PICTURES = 5
_VIDEOS = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg")
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_NAMED_TIME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_./]?(\d\d)[-_./]?(\d\d)[-_T /]?(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)"
    r"(?:[.,](\d{1,6})|(\d{3}))?(Z|\+\d\d[_:]?\d\d)?(?!\d)"
)
_NAMED_EPOCH = re.compile(r"(?<!\d)1[5-9]\d{11}(?!\d)")
_EXIF, _EXIF_TAKEN, _EXIF_OFFSET = 0x8769, 0x9003, 0x9011


@dataclass(frozen=True)
class Picture:
    """Columns of silver.images. `time` is in microseconds."""

    kind: str
    time: int
    time_origin: str
    width: int | None = None
    height: int | None = None
    sketch: bytes | None = None


def read_picture(source: Source) -> Picture:
    """Read an image or a clip. Its time is from its name, else its EXIF data, else its file."""
    named = _named_time(source.name, source)
    time, origin = (named, "name") if named else (source.modified_us, "modified")
    if PurePosixPath(source.name).suffix.lower() in _VIDEOS:
        return Picture("video", time, origin)
    from PIL import Image

    try:
        with source.open() as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            image = Image.open(stream, formats=_FORMATS)
            width, height = image.size
            exif = image.getexif().get_ifd(_EXIF)
            image.draft("L", (2 * SIDE, 2 * SIDE))  # JPEG decodes a smaller picture much faster.
            grey = np.asarray(image.convert("F").resize((SIDE, SIDE), Image.Resampling.BOX))
    except (OSError, ValueError, SyntaxError, Warning, Image.DecompressionBombError):
        raise InputError(
            f"{source.name} is not a whole {', '.join(_FORMATS)} image of up to"
            f" {(Image.MAX_IMAGE_PIXELS or 0) // 10**6} megapixels, nor a video clip."
        ) from None
    taken = str(exif.get(_EXIF_TAKEN, "")).replace(":", "-", 2) + str(exif.get(_EXIF_OFFSET, ""))
    if not named and (stamped := _named_time(taken, source, offsets="-")):
        time, origin = stamped, "exif"
    grey = np.nan_to_num(grey, posinf=0, neginf=0).clip(0)
    sketch = np.rint(grey * (255 / max(grey.max(), 255))).astype(np.uint8)
    return Picture("image", time, origin, width, height, sketch.tobytes())


def _named_time(text: str, source: Source, offsets: str = "") -> int | None:
    if not (match := _NAMED_TIME.search(text)):
        epoch = _NAMED_EPOCH.search(text)
        return int(epoch[0]) * 1000 if epoch else None
    # In a file's name, digits after a dash are a counter and not a zone west of Greenwich.
    west = re.match(r"-\d\d:\d\d", text[match.end() :]) if offsets else None
    zone = (west[0] if west else match[9] or "").replace("_", ":")
    written = "{}-{}-{}T{}:{}:{}".format(*match.groups()[:6]) + f".{match[7] or match[8] or 0}"
    try:
        time = datetime.fromisoformat(written + zone)
    except ValueError:
        return None
    time = time if zone else time.replace(tzinfo=ZoneInfo(source.timezone))
    # In the hour that comes twice, the file's own time tells which is meant.
    both = (round(time.replace(fold=fold).timestamp() * 1e6) for fold in (0, 1))
    return min(both, key=lambda micros: abs(micros - source.modified_us))


def scores(sketches: Sequence[bytes], first: int = 0) -> list[float | None]:
    """Score one camera's sketches, which are in order of time, from the place `first` on.

    Each is compared with the median of those just before it; the earliest borrow later ones.
    """
    if len(sketches) <= _FEWEST_PICTURES:
        return [None] * (len(sketches) - first)
    found: list[float | None] = []
    for place in range(first, len(sketches)):
        start = max(0, place - USUAL_PICTURES)
        window = np.frombuffer(b"".join(sketches[start : start + USUAL_PICTURES + 1]), np.uint8)
        found.append(_score(window.reshape(-1, SIDE * SIDE).astype(np.float32), place - start))
    return found


def _score(pictures: NDArray[np.float32], place: int) -> float:
    """Return the greatest departure of any 2 by 2 patch, in that patch's own usual spread.

    Each picture is first divided by its brightness, so that a change of light is no departure.
    """
    typical = pictures[np.argsort(pictures.mean(axis=1))[len(pictures) // 2]]
    gains = _median(((pictures + 1) / (typical + 1)).T)
    evened = (pictures / gains[:, None]).reshape(-1, SIDE, SIDE)
    rows = evened[:, 1:] + evened[:, :-1]
    patches = ((rows[:, :, 1:] + rows[:, :, :-1]) / 4).reshape(len(pictures), -1)
    others = np.delete(patches, place, axis=0)
    usual = _median(others)
    # The upper quartile of a normal deviation is 1.15σ. Unlike the median, it allows for an edge
    # that shakes to one side only.
    spread = np.sort(np.abs(others - usual), axis=0)[len(others) * 3 // 4] / 1.15
    floor = max(float(np.median(spread)), 1.0)  # A grey level, where pictures have no noise.
    return round(float((np.abs(patches[place] - usual) / np.hypot(spread, floor)).max()), 2)


def _median(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    middle: NDArray[np.float32] = np.sort(rows, axis=0)[len(rows) // 2]
    return middle
