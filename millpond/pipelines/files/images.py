"""The step that keeps silver.images: each picture's time, its cycle and part, and its score."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from typing import Any

import pyarrow as pa

from millpond.core.errors import InputError
from millpond.pipelines.conditions import Span, covering, instant, one_of, text
from millpond.pipelines.files import pictures
from millpond.pipelines.files.silver import new_files
from millpond.pipelines.files.versions import Settings, Version, rows_of, with_sources
from millpond.pipelines.load import Load
from millpond.pipelines.tables.cycles import CYCLES
from millpond.pipelines.tables.files import IMAGES
from millpond.pipelines.tables.parts import PARTS
from millpond.pipelines.tables.streams import REJECTS

type Row = dict[str, Any]

_AFTER_END_US = 60_000_000  # A picture of the open die is taken a little after its cycle ends.
_LONGEST_CYCLE_US = 3_600_000_000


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
    stored = (
        _stored(load, f"({covering(spans)}) OR {one_of('asset', moved)}") if spans or moved else []
    )
    rows = {row["image_id"]: row for row in [*stored, *_scored(load, new)]}
    if not rows:
        return
    _tie(load, list(rows.values()), machines)
    table = pa.Table.from_pylist(list(rows.values()), IMAGES.arrow_schema)
    spans = [Span(row["asset"], row["time"], row["time"]) for row in rows.values()]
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


def _stored(load: Load, where: str) -> list[Row]:
    return (
        rows_of(load.lake.read(IMAGES).where(where).toArrow()) if load.lake.exists(IMAGES) else []
    )


def _scored(load: Load, new: list[Row]) -> list[Row]:
    """Return the new rows, and the stored ones whose usual picture they change, with scores."""
    by_camera = defaultdict(list)
    for row in new:
        by_camera[row["camera"], row["asset"]].append(row)
    scored = [row for row in new if row["sketch"] is None]
    for (camera, asset), rows in by_camera.items():
        if not (rows := [row for row in rows if row["sketch"]]):
            continue
        earliest = min(row["time"] for row in rows)
        around = _around(load, f"camera = {text(camera)} AND asset = {text(asset)}", earliest)
        known = {row["image_id"]: row for row in [*around, *rows]}
        ordered = sorted(known.values(), key=lambda row: (row["time"], row["image_id"]))
        first = bisect_left(ordered, earliest, key=lambda row: row["time"])
        first = first if first > pictures.USUAL_PICTURES else 0
        found = pictures.scores([row["sketch"] for row in ordered], first)
        scored += [
            row | {"score": score} for row, score in zip(ordered[first:], found, strict=True)
        ]
    return scored


def _around(load: Load, of_camera: str, time: int) -> list[Row]:
    """Return a camera's pictures from this time on, and enough before it to score them."""
    if not load.lake.exists(IMAGES):
        return []
    from pyspark.sql import functions as F

    stills = f"{of_camera} AND kind = 'image'"
    before = load.lake.read(IMAGES).where(f"{stills} AND time < {instant(time)}")
    latest = before.select(F.unix_micros("time").alias("us")).orderBy(F.desc("us"))
    times = [row["us"] for row in latest.limit(pictures.USUAL_PICTURES + 1).collect()]
    return _stored(load, f"{stills} AND time >= {instant(min([time, *times]))}")


def _tie(load: Load, rows: list[Row], machines: dict[str, str]) -> None:
    """Fill in the cycle that each picture was taken in, and its part; else the machine's part."""
    spans = [Span(machines[r["asset"]], r["time"] - _LONGEST_CYCLE_US, r["time"]) for r in rows]
    candidates: list[dict[str, list[Row]]] = []
    for table, start, columns in (
        (CYCLES, "start_time", ("part_uid", "part_aid")),
        (PARTS, "begin_time", ("uid AS part_uid", "aid AS part_aid")),
    ):
        candidates.append(defaultdict(list))
        if load.lake.exists(table):
            near = load.lake.read(table).where(covering(spans, start))
            chosen = near.selectExpr("asset", f"{start} AS start", "end_time", *columns)
            found = rows_of(chosen.toArrow())
            for row in sorted(found, key=lambda row: (row["start"], row["part_uid"] or "")):
                candidates[-1][row["asset"]].append(row)
    for row in rows:
        cycle, part = (_at(found[machines[row["asset"]]], row["time"]) for found in candidates)
        row["cycle_start_time"] = cycle.get("start")
        row.update({name: (cycle or part).get(name) for name in ("part_uid", "part_aid")})


def _at(stretches: list[Row], time: int) -> Row:
    """Return the latest stretch that began by this time, if it was not long over."""
    if not (place := bisect_right(stretches, time, key=lambda row: row["start"])):
        return {}
    latest = stretches[place - 1]
    until = (latest["end_time"] or latest["start"]) + _AFTER_END_US
    return latest if time <= min(until, latest["start"] + _LONGEST_CYCLE_US) else {}
