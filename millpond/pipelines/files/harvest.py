"""Reading many files into staged readings and rejects, and into interruptions and runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from millpond.core.config.files import FileFormat
from millpond.core.errors import InputError
from millpond.core.tables import arrays
from millpond.pipelines.files import mapped, press, run_report, runs
from millpond.pipelines.files.extracts import Extract, Source, rejected, select, span_of
from millpond.pipelines.files.interruptions import Interruptions
from millpond.pipelines.files.message_files import BadLine, read_messages
from millpond.pipelines.files.staging import Staging
from millpond.pipelines.files.versions import Range, Version
from millpond.pipelines.lake import Lake
from millpond.pipelines.load import SCRATCH
from millpond.pipelines.tables.files import FILE_SUMMARIES
from millpond.pipelines.tables.streams import READINGS, REJECTS

_READING_COLUMNS = (
    *("asset", "tag", "time", "number", "text", "unit", "origin", "location", "sensor"),
    *("lower_tolerance", "upper_tolerance", "result_state", "workcycle_counter", "run_id"),
)
# Where files disagree on a reading, the greatest `saved` and then `file_id` prevails.
STAGED = pa.schema(
    [
        *(READINGS.arrow_schema.field(name) for name in _READING_COLUMNS),
        *(("saved", pa.int64()), ("file_id", pa.string()), ("line", pa.int64())),
        ("derivation", pa.int32()),
    ]
)


def _bad_messages(source: Source) -> Iterator[Extract]:
    bad: list[BadLine] = []
    with source.open() as stream:
        for line in read_messages(stream, source.name, source.settings.encoding):
            if isinstance(line, BadLine):
                bad.append(line)
            if len(bad) == 10_000:
                yield rejected(bad)
                bad = []
    yield rejected(bad)


READERS: dict[str, Callable[[Source], Iterator[Extract]]] = {
    "press": press.read_press,
    "run": runs.read_run,
    "wide": mapped.read_wide,
    "long": mapped.read_long,
    "messages": _bad_messages,
}


def extracts(source: Source) -> Iterator[Extract]:
    """Yield all that a file holds. If it can't be read, or no further, that is a reject."""
    try:
        yield from READERS[source.settings.format](source)
    except InputError as error:
        yield rejected([(None, str(error), "")])
    except (ValueError, IndexError, OverflowError, pa.ArrowNotImplementedError) as error:
        # No file, however odd, may hold up the others.
        yield rejected([(None, f"{source.name} can't be read: {error}", "")])


class Harvest:
    """What the files read so far hold, less the rows that later versions replace."""

    def __init__(self, lake: Lake) -> None:
        self.lake = lake
        self.readings = Staging(lake, SCRATCH, STAGED)
        self.rejects = Staging(lake, SCRATCH, REJECTS.arrow_schema)
        self.interruptions = Interruptions()
        self.runs: dict[tuple[Any, ...], tuple[Any, dict[str, Any]]] = {}
        self.derivations: list[FileFormat] = []

    def read(self, version: Version, source: Source, later: list[Version], is_new: bool) -> None:
        """Take in a file, and fill in its summary. Only a new one gives rejects and a report."""
        row, settings = version.row, source.settings
        version.summary = {name: row.get(name) for name in FILE_SUMMARIES.names}
        version.summary |= {"asset": settings.asset, "readings": 0, "rejects": 0}
        parts: Iterable[Extract] = _summarised(extracts(source), version.summary)
        if settings.format == "run":
            parts = list(parts)  # Its id and span decide what replaces it.
        replaced = [span for other in later if (span := version.replaced_by(other))]
        rank = (row["modified_time"], row["file_id"])
        constants = {"asset": settings.asset, "origin": settings.format, "saved": rank[0]}
        constants |= {"file_id": rank[1], "derivation": self._number(settings)}
        for part in parts:
            if kept := _outside(part.readings, replaced):
                self.readings.add(kept | constants, len(kept["time"]))
            if kept := _outside(part.stops, replaced):
                self.interruptions.add(version.summary["asset"], rank, kept)
            if part.rejects and is_new:
                place = {"source": row["source"], "asset": settings.asset, "file": row["name"]}
                rejects = part.rejects | place | {"time": row["received_time"]}
                self.rejects.add(rejects, len(part.rejects["line"]))
            if part.run:
                run = _run_row(part.run, version)
                if is_new and run["finished"]:
                    curves = [other.readings for other in parts if other.readings]
                    page = run_report.render_run(run, curves, source.timezone)
                    self.lake.storage.write(run["report"], page.encode())
                if not any(first <= run["start_time"] <= last for first, last in replaced):
                    self._add_run(run, (run["finished"], *rank))

    def _add_run(self, run: dict[str, Any], rank: tuple[Any, ...]) -> None:
        key = (run["asset"], run["run_id"], run["start_time"])
        if key not in self.runs or rank > self.runs[key][0]:
            self.runs[key] = (rank, run)

    def _number(self, settings: FileFormat) -> int | None:
        """Return the place in `derivations` of the settings, if they derive any variable."""
        if not settings.derived:
            return None
        if settings not in self.derivations:
            self.derivations.append(settings)
        return self.derivations.index(settings)


def _run_row(run: dict[str, Any], version: Version) -> dict[str, Any]:
    asset, sha256 = version.summary["asset"], version.row["sha256"]
    report = run_report.report_path(asset, run["run_id"], sha256) if run["finished"] else None
    return run | {"asset": asset, "sha256": sha256, "report": report}


def _summarised(parts: Iterator[Extract], summary: dict[str, Any]) -> Iterator[Extract]:
    """Pass a file's extracts on, filling in its row of silver.files."""
    for part in parts:
        _extend(summary, "start_time", "end_time", part.span)
        summary["readings"] += len(part.readings["time"]) if part.readings else 0
        summary["rejects"] += len(part.rejects["line"]) if part.rejects else 0
        if part.run:
            summary["run_id"] = part.run["run_id"]
        if part.stops:
            starts = arrays.to_numpy(part.stops["start_time"].fill_null(part.stops["time"]))
            _extend(summary, "first_interruption", "last_interruption", span_of(starts))
            until = max(starts.max(), arrays.to_numpy(part.stops["end_time"]).max())
            summary["interrupted_until"] = max(summary["interrupted_until"] or 0, int(until))
        yield part


def _extend(summary: dict[str, Any], first: str, last: str, span: Range | None) -> None:
    if span:
        known = span if summary[first] is None else (summary[first], summary[last])
        summary[first], summary[last] = min(known[0], span[0]), max(known[1], span[1])


def _outside(columns: dict[str, Any] | None, spans: list[Range]) -> dict[str, Any] | None:
    """Return the rows whose time is in none of these spans."""
    if not columns or not spans:
        return columns
    micros = arrays.to_numpy(columns["time"])
    outside = np.ones(len(micros), np.bool_)
    for first, last in spans:
        outside &= (micros < first) | (micros > last)
    return select(columns, outside)
