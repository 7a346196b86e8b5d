"""Run files: a line with the run's id, process and start, a line a sample, and an `end` line."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from millpond.core.errors import InputError, suggest
from millpond.core.tables import arrays, excel, grid, layout, match_column
from millpond.core.tables.cells import MISSING, tidy
from millpond.core.tables.date_spellings import is_date
from millpond.core.tables.grid import Grid
from millpond.core.tables.names import fold
from millpond.core.tables.numbers import is_number
from millpond.core.tables.reading import open_text, reading_errors
from millpond.pipelines.files.extracts import (
    Extract,
    Habits,
    Source,
    Verdicts,
    present,
    rejected,
    select,
    span_of,
)
from millpond.pipelines.tables.schema import TIME

MAX_CHARACTERS = 64 << 20  # A run is read whole: this is about two million samples.
_LONGEST_MS = 31 * 86_400_000
_END = re.compile(r'^[ \t"]*end\b', re.IGNORECASE | re.MULTILINE)

type Reject = tuple[int | None, str, str]


def is_unended(path: Path, encoding: str) -> bool:
    """Tell whether a run file still lacks its `end` line. One that can't be read won't get it."""
    try:
        with reading_errors(path.name, encoding), path.open("rb") as stream:
            return not _END.search(_text(stream, path.name, encoding))
    except InputError:
        return False


def read_run(source: Source) -> Iterator[Extract]:
    with source.open() as stream, reading_errors(source.name, source.settings.encoding):
        lines = _text(stream, source.name, source.settings.encoding).split("\n")
    first, separator, (run_id, process, started) = _first_line(lines, source.name)
    known = source.settings.variables
    if (found := match_column(known, process)) is None:
        raise InputError(
            f"{source.name} is of the process '{process}', which `variables` in the config does"
            f" not name. {suggest(process, known)}"
        )
    process, variables = found, known[found]
    samples, end_line, rejects = _samples(lines, first, separator, variables)
    stopped = "" if end_line is None else [*layout.split(lines[end_line], separator), ""][1]

    ends = tidy(arrays.strings([started, stopped]))
    in_workbook = source.name.lower().endswith(excel.SUFFIXES)
    usual = "." if separator == "," or in_workbook else None
    habits = Habits(source, lambda: [pa.concat_arrays(samples.columns)], lambda: [ends], usual)
    parsed = habits.place(habits.clock(ends))
    start, end = arrays.to_numpy(parsed.values).tolist()
    if not start:
        parsed.or_raise(ends, lambda _: f"{source.name}, line {first + 1}")
        raise InputError(f"{source.name}, line {first + 1}: the start time is missing.")

    verdicts = Verdicts(samples)
    offsets, *values = (
        verdicts.accept(name, cells, habits.read_numbers(cells))
        for name, cells in zip(["milliseconds", *variables], samples.columns, strict=True)
    )
    milliseconds = arrays.to_numpy(offsets)
    in_range = (milliseconds >= 0) & (milliseconds <= _LONGEST_MS)
    verdicts.refuse(~in_range, "the line does not begin with the milliseconds since the start")
    micros = start + np.rint(np.where(in_range, milliseconds, 0) * 1000).astype(np.int64)
    last = int(micros[verdicts.good].max(initial=start))

    if end_line is None:
        rejects.append((None, f"{source.name} has no `end` line: the run did not finish", ""))
    elif end < start:
        reason = "the stop time is missing, unreadable or before the start"
        rejects.append((end_line + 1, reason, lines[end_line]))
        end = last
    shared = {"time": arrays.from_numpy(micros, kind=TIME), "run_id": run_id}
    shared["line"] = arrays.from_numpy(samples.lines)
    for name, numbers in zip(variables, values, strict=True):
        readings = shared | {"tag": name, "number": numbers}
        yield Extract(readings=select(readings, verdicts.good & present(numbers)))
    yield rejected(rejects)
    yield Extract(
        rejects=verdicts.rejects(separator),
        span=span_of(np.array([start, last, max(end, start)])),
        run={
            "run_id": run_id,
            "process": process,
            "start_time": start,
            "end_time": None if end_line is None else end,
            "finished": end_line is not None,
            "samples": int(verdicts.good.sum()),
        },
    )


def _text(stream: IO[bytes], name: str, encoding: str) -> str:
    if name.lower().endswith(excel.SUFFIXES):
        return "\n".join(map("\t".join, excel.sheet_rows(stream, name, None)[0]))
    reader = open_text(stream, name, encoding)
    text = reader.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{name} is over {MAX_CHARACTERS >> 20} MB, which is too long for a run.")
    return text.replace("\0", "").removesuffix("\x1a")


def _first_line(lines: list[str], name: str) -> tuple[int, str, list[str]]:
    """Return the place, the separator and the cells of the line that opens the run."""
    for place, line in enumerate(lines[: layout.HEAD_LINES]):
        for separator in layout.SEPARATORS:
            cells = [cell.strip() for cell in layout.split(line, separator)][:3]
            is_full = len(cells) == 3 and all(cells) and not is_number(cells[1])
            if is_full and (is_date(cells[2]) or is_number(cells[2])) and cells[0][0] != "#":
                return place, separator, cells
    raise InputError(
        f"{name} does not begin with a run id, a process and a start time, like"
        " 20270104_101500;CMT;2027-01-04 10:15:00"
    )


def _samples(
    lines: list[str], first: int, separator: str, variables: list[str]
) -> tuple[Grid, int | None, list[Reject]]:
    """Return the lines that have a cell for each variable, the `end` line's place, and the rest."""
    width = 1 + len(variables)
    order = list(range(width))
    rows: list[list[str]] = []
    numbers: list[int] = []
    rejects: list[Reject] = []
    end_line = None
    for place, line in enumerate(lines[first + 1 :], first + 1):
        cells = layout.split(line, separator)
        lead = cells[0].strip()
        if not lead[:1].isdigit() and (lead.startswith(("#", "```")) or not "".join(cells).strip()):
            continue
        if end_line is not None:
            rejects.append((place + 1, "the line comes after the `end` line", line))
        elif lead.lower() == "end":
            end_line = place
        elif not rows and not any(is_number(cell.strip()) for cell in cells):
            # A row of headings or units. Headings that name the variables say where each stands.
            headings = [fold(cell) for cell in cells]
            if set(map(fold, variables)) <= set(headings[1:width]):
                order = [0, *(headings.index(fold(name)) for name in variables)]
        elif len(cells) < width or not all(MISSING.fullmatch(c.strip()) for c in cells[width:]):
            reason = f"the process has {width - 1} variables, and the line has {len(cells) - 1}"
            rejects.append((place + 1, reason, line))
        else:
            rows.append(cells[:width])
            numbers.append(place + 1)
    samples = grid.from_rows(rows, numbers, width)
    return Grid([samples.columns[place] for place in order], samples.lines), end_line, rejects
