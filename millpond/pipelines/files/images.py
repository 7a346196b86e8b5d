"""The step that keeps silver.images: each picture's time, its cycle and part, and its score."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict

import pyarrow as pa

from millpond.core.errors import InputError
from millpond.pipelines.conditions import Span, covering, during, instant, one_of, text
from millpond.pipelines.files import pictures
from millpond.pipelines.files.silver import new_files
from millpond.pipelines.files.versions import Settings, Version, with_sources
from millpond.pipelines.load import Load
from millpond.pipelines.lookup import Row, look_up, rows_of, rows_where
from millpond.pipelines.tables.cycles import CYCLES
from millpond.pipelines.tables.files import IMAGES
from millpond.pipelines.tables.parts import PARTS
from millpond.pipelines.tables.schema import Table
from millpond.pipelines.tables.streams import REJECTS

_AFTER_END_US = 60_000_000  # A picture of the open die is taken a little after its cycle ends.
_LONGEST_CYCLE_US = 3_600_000_000
_NEAR_US = 86_400_000_000  # Where a picture's neighbours are looked for first.


def refine(load: Load) -> None:
    memory = load.memory.setdefault("images", {"settings": {}, "machines": {}})
    settings = Settings(load.config)
    changed = settings.changed(["images"], memory["settings"])
    new = _read(load, settings, new_files(load, "format = 'images'", changed))
    machines: dict[str, str] = memory["machines"]  # By the asset of a camera that has pictures.
    machines.update({row["asset"]: row["asset"] for row in new} | machines)
    named = {f.asset: f.machine or f.asset for f in load.config.folders if f.format == "images"}
    moved = [asset for asset, machine in machines.items() if named.get(asset, machine) != machine]
    machines.update({asset: named[asset] or asset for asset in moved})

    spans = [
        Span(asset, span.start_us - _AFTER_END_US, span.end_us + _LONGEST_CYCLE_US)
        for span in load.touched(CYCLES) + load.touched(PARTS)
        for asset, machine in machines.items()
        if span.asset == machine
    ]
    where = f"({covering(spans)}) OR {one_of('asset', moved)}"
    stored = rows_where(load.lake, IMAGES, where) if spans or moved else []
    before = {row["image_id"]: dict(row) for row in stored}
    rows = {row["image_id"]: row for row in [*stored, *_scored(load, new)]}
    if not rows:
        return
    _tie(load, list(rows.values()), machines)
    spans = [Span(row["asset"], row["time"], row["time"]) for row in rows.values()]
    if altered := [row for image_id, row in rows.items() if row != before.get(image_id)]:
        table = pa.Table.from_pylist(altered, IMAGES.arrow_schema)
        load.lake.merge(IMAGES, table, within="true" if changed else covering(spans))
    load.touch(IMAGES, spans)
    load.counts["images"] += len(new)


def _read(load: Load, settings: Settings, versions: list[Version]) -> list[Row]:
    rows, rejects = [], []
    for version, source in with_sources(load.lake, settings, versions):
        row: Row = version.row | {"asset": source.settings.asset}
        try:
            picture = pictures.read_picture(source)
        except InputError as error:
            place = {"file": row["name"], "time": row["received_time"]}
            rejects.append(row | place | {"reason": str(error), "raw": ""})
            continue
        # A subfolder is a camera, unless it is named by digits, as one for a date is.
        steps = [step for step in row["name"].split("/")[:-1] if re.search(r"[^\W\d_]", step)]
        camera = "/".join([row["source"], *steps[:1]])
        rows.append(row | vars(picture) | {"image_id": row["file_id"], "camera": camera})
    if rejects:
        table = pa.Table.from_pylist(rejects, REJECTS.arrow_schema)
        load.reject(load.lake.spark.createDataFrame(table))
    return rows


def _scored(load: Load, new: list[Row]) -> list[Row]:
    """Return the new rows, and the stored ones whose usual picture they change, with scores."""
    by_camera = defaultdict(list)
    for row in new:
        by_camera[row["camera"], row["asset"]].append(row)
    scored = [row for row in new if row["sketch"] is None]
    for (camera, asset), rows in by_camera.items():
        if not (rows := [row for row in rows if row["sketch"]]):
            continue
        stills = f"camera = {text(camera)} AND asset = {text(asset)} AND kind = 'image'"
        earliest, latest = (extreme(row["time"] for row in rows) for extreme in (min, max))
        reach = (_reach(load, stills, earliest, -1), _reach(load, stills, latest, 1))
        around = rows_where(load.lake, IMAGES, f"{stills} AND {during('time', [reach])}")
        known = {row["image_id"]: row for row in [*around, *rows]}
        ordered = sorted(known.values(), key=lambda row: (row["time"], row["image_id"]))
        first = bisect_left(ordered, earliest, key=lambda row: row["time"])
        first = first if first > pictures.USUAL_PICTURES else 0
        found = pictures.scores([row["sketch"] for row in ordered], first)
        scored += [
            row | {"score": score} for row, score in zip(ordered[first:], found, strict=True)
        ]
    return scored


def _reach(load: Load, stills: str, time: int, direction: int) -> int:
    """Return how far back (-1) or on (1) from a time the pictures go that share a usual picture."""
    needed = pictures.USUAL_PICTURES + 1
    beyond = f"{stills} AND time {'>' if direction > 0 else '<'} {instant(time)}"
    for limit in (during("time", [(time - _NEAR_US, time + _NEAR_US)]), "true"):
        found = rows_where(load.lake, IMAGES, f"{beyond} AND {limit}", ["time"])
        if len(found) >= needed:
            break
    distances = sorted(abs(row["time"] - time) for row in found)
    return time + direction * int(max(distances[:needed], default=0))


def _tie(load: Load, rows: list[Row], machines: dict[str, str]) -> None:
    """Fill in the cycle that each picture was taken in, and its part; else the machine's part."""
    spans = [Span(machines[r["asset"]], r["time"] - _LONGEST_CYCLE_US, r["time"]) for r in rows]
    cycles = _stretches(load, CYCLES, spans, "start_time", "part_uid", "part_aid")
    parts = _stretches(load, PARTS, spans, "begin_time", "uid", "aid")
    for row in rows:
        cycle, part = (_at(found[machines[row["asset"]]], row["time"]) for found in (cycles, parts))
        row["cycle_start_time"] = cycle.get("start")
        row.update({name: (cycle or part).get(name) for name in ("part_uid", "part_aid")})


def _stretches(
    load: Load, table: Table, spans: list[Span], start: str, uid: str, aid: str
) -> dict[str, list[Row]]:
    """Return each machine's cycles or parts that begin in these spans, in order of time."""
    found = look_up(
        load.lake, table, covering(spans, start), ["asset", start, "end_time", uid, aid]
    )
    rows = rows_of(found.rename_columns(["asset", "start", "end_time", "part_uid", "part_aid"]))
    by_machine = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row["start"], row["part_uid"] or "")):
        by_machine[row["asset"]].append(row)
    return by_machine


def _at(stretches: list[Row], time: int) -> Row:
    """Return the latest stretch that began by this time, if it was not long over."""
    if not (place := bisect_right(stretches, time, key=lambda row: row["start"])):
        return {}
    latest = stretches[place - 1]
    until = (latest["end_time"] or latest["start"]) + _AFTER_END_US
    return latest if time <= min(until, latest["start"] + _LONGEST_CYCLE_US) else {}
