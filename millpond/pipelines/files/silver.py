"""The step that turns press, run, wide and long files into readings, interruptions and runs.

New files mark a region: for each asset, the times that they can change. Every file that reaches
into the region is read, and the region's rows are written anew. So the result depends on what
bronze holds, and not on how it was batched or where a load was cut short.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from itertools import chain
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from millpond.pipelines.conditions import Span, during, instant, one_of, text
from millpond.pipelines.files.versions import (
    DETAILS,
    Range,
    Settings,
    Version,
    overlap,
    with_sources,
)
from millpond.pipelines.load import Load
from millpond.pipelines.lookup import renew, rows_of, rows_where
from millpond.pipelines.tables.files import FILE_SUMMARIES, FILES, INTERRUPTIONS, RUNS
from millpond.pipelines.tables.schema import Table
from millpond.pipelines.tables.streams import READINGS, REJECTS

if TYPE_CHECKING:
    from millpond.pipelines.files.harvest import Harvest

FORMATS = ("press", "run", "wide", "long")
_MOST_RANGES = 16  # For one asset. Each makes the conditions of a load longer.

type Region = dict[str, list[Range]]


def new_files(load: Load, where: str, changed: list[str]) -> list[Version]:
    """Return the new files for which `where` holds, and all of the folders that have changed."""
    new = load.new(FILES)
    rows = [] if new is None else rows_of(new.where(where).select(*DETAILS).toArrow())
    if changed:
        rows += rows_where(load.lake, FILES, f"{one_of('source', changed)} AND {where}", DETAILS)
    if again := [row for row in rows if row["source"] in changed]:
        # What was rejected under the old settings may be good under the new.
        names = one_of("file", (row["name"] for row in again))
        load.lake.delete(REJECTS, f"{one_of('source', changed)} AND {names}")
        load.touch(REJECTS, {Span("", row["received_time"], row["received_time"]) for row in again})
    return list({row["file_id"]: Version(row) for row in rows}.values())


def refine(load: Load) -> None:
    settings = Settings(load.config)
    changed = settings.changed(FORMATS, load.memory.setdefault("files", {}))
    new = new_files(load, f"({one_of('format', FORMATS)} OR bad_lines > 0)", changed)
    if not new:
        return
    from millpond.pipelines.files.harvest import Harvest

    harvest = Harvest(load.lake)
    history: defaultdict[tuple[str, str], list[Version]] = defaultdict(list)
    new.sort(key=lambda version: -version.row["version"])
    for version, source in with_sources(load.lake, settings, new):
        later = history[version.row["source"], version.row["name"]]
        harvest.read(version, source, later, is_new=True)
        later.append(version)
    if harvest.rejects.rows:
        load.reject(harvest.rejects.frame())
    if not (new := [version for version in new if version.row["format"] in FORMATS]):
        return
    load.counts["files"] += len(new)
    load.counts["readings from files"] += harvest.readings.rows

    region, old, former = _region(load, new, history, bool(changed))
    for version, source in with_sources(load.lake, settings, old):
        others = history[version.row["source"], version.row["name"]]
        later = [other for other in others if other.row["version"] > version.row["version"]]
        harvest.read(version, source, later, is_new=False)
    _write(load, harvest, region, [*new, *old, *former])
    summaries = pa.Table.from_pylist(
        [version.summary for version in new], FILE_SUMMARIES.arrow_schema
    )
    renew(load.lake, FILE_SUMMARIES, summaries, one_of("file_id", summaries["file_id"].to_pylist()))


def _region(
    load: Load, new: list[Version], history: dict[tuple[str, str], list[Version]], changed: bool
) -> tuple[Region, list[Version], list[Version]]:
    """Return the region, the older files that reach into it, and those whose rows may go."""
    new_ids = {version.row["file_id"] for version in new}
    former = []
    if changed:  # Under other settings, these files' rows were somewhere else.
        former = _summaries(load, one_of("file_id", new_ids))
    corrections = [version for version in new if version.row["version"] > 1]
    if corrections:
        names = one_of("name", (version.row["name"] for version in corrections))
        for earlier in _summaries(load, f"{names} AND {_reaching(_ranges(corrections))}"):
            later = history.get((earlier.row["source"], earlier.row["name"]), [])
            if earlier.span and any(v.span and overlap(v.span, earlier.span) for v in later):
                former.append(earlier)
    region = _ranges([*new, *former])
    old = [v for v in _summaries(load, _reaching(region)) if v.row["file_id"] not in new_ids]
    if not old:
        return region, [], former
    # A file that reaches in with an interruption may be replaced by one that does not reach in.
    names = one_of("name", (version.row["name"] for version in old))
    spans = _reaching(_ranges(old))
    for version in _summaries(load, f"version > 1 AND {names} AND {spans}"):
        if version.row["file_id"] not in new_ids:
            history[version.row["source"], version.row["name"]].append(version)
    old = [v for v in old if not _is_replaced(v, history[v.row["source"], v.row["name"]])]
    chosen = one_of("file_id", (version.row["file_id"] for version in old))
    rows = rows_where(load.lake, FILES, chosen, DETAILS)
    return region, [Version(row) for row in rows], former


def _is_replaced(version: Version, others: list[Version]) -> bool:
    """Tell whether one later version replaces all of a file, as when an export keeps growing."""
    first, last = version.span or (0, 0)
    later = (other for other in others if other.row["version"] > version.row["version"])
    spans = (version.replaced_by(other) for other in later)
    return any(span and span[0] <= first and last <= span[1] for span in spans)


def _summaries(load: Load, where: str) -> list[Version]:
    return [Version(row, row) for row in rows_where(load.lake, FILE_SUMMARIES, where)]


def _ranges(versions: list[Version]) -> Region:
    ranges = defaultdict(list)
    for version in versions:
        for span in filter(None, (version.span, version.stops)):
            ranges[version.summary["asset"]].append(span)
    return {asset: _few(spans) for asset, spans in ranges.items()}


def _few(ranges: list[Range]) -> list[Range]:
    """Cover ranges with a few, by bridging all but the widest gaps."""
    starts, ends = (sorted(side) for side in zip(*ranges, strict=True))
    gaps = [(end, start) for end, start in zip(ends, starts[1:], strict=False) if end < start]
    kept = heapq.nlargest(_MOST_RANGES - 1, gaps, key=lambda gap: gap[1] - gap[0])
    edges = [starts[0], *chain.from_iterable(sorted(kept)), ends[-1]]
    return list(zip(edges[::2], edges[1::2], strict=True))


def _reaching(region: Region) -> str:
    """Return the condition on silver.files that a file has a row or a stop in the region."""

    def of_asset(asset: str, ranges: list[Range]) -> str:
        terms = (
            f"{start} <= {instant(last)} AND {end} >= {instant(first)}"
            for start, end in (
                ("start_time", "end_time"),
                ("first_interruption", "last_interruption"),
            )
            for first, last in ranges
        )
        return f"asset = {text(asset)} AND ({' OR '.join(terms)})"

    return f"({' OR '.join(of_asset(*item) for item in region.items()) or 'false'})"


def _within(region: Region, column: str) -> str:
    terms = (
        f"asset = {text(asset)} AND {during(column, ranges)}" for asset, ranges in region.items()
    )
    return f"({' OR '.join(terms)})"


def _write(load: Load, harvest: Harvest, region: Region, concerned: list[Version]) -> None:
    if not region:
        return
    from millpond.pipelines.files import readings

    inside = harvest.readings.frame().where(_within(region, "time"))
    rows = readings.as_readings(readings.one_row_each(inside, load.stage), harvest.derivations)
    load.lake.replace(READINGS, rows, f"{one_of('origin', FORMATS)} AND {_within(region, 'time')}")
    # The region may bridge idle years, but only the files' own spans can have changed.
    own = [Span(v.summary["asset"], *v.span) for v in concerned if v.span]
    load.touch(READINGS, own)
    if harvest.derivations or any(v.row["format"] in ("press", "long") for v in concerned):
        load.touch(FILE_SUMMARIES, own)  # These can bring tolerances, so KPIs and alerts follow.
    presses = [version for version in concerned if version.row["format"] == "press"]
    reaches = ((v.summary["asset"], span) for v in presses for span in (v.span, v.reach) if span)
    load.touch(INTERRUPTIONS, (Span(asset, *span) for asset, span in reaches))
    if any(version.stops for version in concerned):
        stops = _replace(load, INTERRUPTIONS, harvest.interruptions.rows(), region)
        load.counts["interruptions"] += stops
    if any(version.summary["run_id"] for version in concerned):
        load.counts["runs"] += _replace(
            load, RUNS, [run for _, run in harvest.runs.values()], region
        )
        load.touch(RUNS, own)


def _replace(load: Load, table: Table, rows: list[dict[str, Any]], region: Region) -> int:
    def is_inside(row: dict[str, Any]) -> bool:
        return any(a <= row["start_time"] <= b for a, b in region.get(row["asset"], ()))

    inside = pa.Table.from_pylist(list(filter(is_inside, rows)), table.arrow_schema)
    renew(load.lake, table, inside, _within(region, "start_time"))
    return len(inside)
