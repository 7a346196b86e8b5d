"""Reading many files into staged readings and rejects, and into interruptions and runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from millpond.core.config.files import FileFormat
from millpond.core.errors import InputError
from millpond.core.tables import arrays
from millpond.core.tables.arrays import Mask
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
        summary = version.summary = {name: row.get(name) for name in FILE_SUMMARIES.names}
        summary |= {"asset": settings.asset, "readings": 0, "rejects": 0}
        parts = extracts(source)
        if settings.format == "run":  # Its id and span decide what replaces it.
            whole = list(parts)
            for part in whole:
                _extend(summary, "start_time", "end_time", part.span)
                summary["run_id"] = part.run and part.run["run_id"]
            parts = iter(whole)
        replaced = [span for other in later if (span := version.replaced_by(other))]
        rank = (row["modified_time"], row["file_id"])
        constants = {"asset": settings.asset, "origin": settings.format}
        constants |= {"saved": rank[0], "file_id": rank[1], "derivation": self._number(settings)}
        curves = []
        for part in parts:
            _extend(summary, "start_time", "end_time", part.span)
            if part.readings:
                summary["readings"] += len(part.readings["time"])
                curves += [part.readings] * (settings.format == "run")
                if kept := select(part.readings, _outside(part.readings["time"], replaced)):
                    self.readings.add(kept | constants, len(kept["time"]))
            if part.stops:
                starts = arrays.to_numpy(part.stops["start_time"].fill_null(part.stops["time"]))
                _extend(summary, "first_interruption", "last_interruption", span_of(starts))
                ends = np.maximum(starts, arrays.to_numpy(part.stops["end_time"]))
                summary["interrupted_until"] = max(
                    summary["interrupted_until"] or 0, int(ends.max())
                )
                if kept := select(part.stops, _outside(part.stops["time"], replaced)):
                    self.interruptions.add(summary["asset"], rank, kept)
            if part.rejects:
                summary["rejects"] += (count := len(part.rejects["line"]))
                place = {"source": row["source"], "asset": settings.asset, "file": row["name"]}
                self.rejects.add(
                    part.rejects | place | {"time": row["received_time"]}, count * is_new
                )
            if part.run:
                run = part.run | {"asset": settings.asset, "sha256": row["sha256"]}
                if run["finished"]:
                    run["report"] = run_report.report_path(
                        run["asset"], run["run_id"], run["sha256"]
                    )
                    if is_new:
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


def _extend(summary: dict[str, Any], first: str, last: str, span: Range | None) -> None:
    if span:
        known = span if summary[first] is None else (summary[first], summary[last])
        summary[first], summary[last] = min(known[0], span[0]), max(known[1], span[1])


def _outside(times: pa.Array, spans: list[Range]) -> Mask:
    micros = arrays.to_numpy(times)
    outside = np.ones(len(micros), np.bool_)
    for first, last in spans:
        outside &= (micros < first) | (micros > last)
    return outside
