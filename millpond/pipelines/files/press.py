"""Press exports: each row is a reading, an interruption with its maintenance order, or both."""

import re
from collections.abc import Iterator
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.tables import arrays, zones
from millpond.core.tables.cells import Parsed, Problems
from millpond.pipelines.files.extracts import Extract, Source, present, select, span_of
from millpond.pipelines.files.mapping import Block, Mapping, read_blocks
from millpond.pipelines.tables.schema import TIME

_NUMBERS = ("result_value", "lower_tolerance", "upper_tolerance", "duration")
_PLANNED = pa.array(["0", "planned", "geplant", "false"])
_UNPLANNED = pa.array(["1", "unplanned", "ungeplant", "true"])
# What databases write for a date that is not set.
_NO_DATE = r"^[0:./ -]+$|^(\d\d?[./]\d\d?[./])?(0001|1753|1899|1900|9999)\b"
_UNIT_SECONDS = {"s": 1, "min": 60, "h": 3600}


def read_press(source: Source) -> Iterator[Extract]:
    return read_blocks(source, _read, ("dt", "i_start", "i_end"), _number_places)


def _number_places(mapping: Mapping) -> list[int]:
    if mapping.places.keys() & {"param_name", "result_value"} or "i_start" not in mapping.places:
        mapping.require("param_name", "result_value", "date" if "date" in mapping.places else "dt")
    return [mapping.places[role] for role in _NUMBERS if role in mapping.places]


def _read(block: Block) -> Iterator[Extract]:
    verdicts = block.verdicts
    time = block.times("sensorID", "param_name", "locationID", "workcycle_counter")
    tag, number = block.cells("param_name"), block.numbers("result_value")
    location = block.labels("locationID")
    readings = block.details() | {"tag": tag, "time": time, "number": number}
    readings |= {"sensor": block.labels("sensorID"), "location": location}
    stops = _stops(block, time) | {"location": location}

    is_reading, is_stop = present(number), present(stops["start_time"])
    is_order = present(stops["order_number"]) & present(time)
    verdicts.refuse(is_reading & ~present(tag), f"{block.name('param_name')} is empty")
    verdicts.refuse(is_reading & ~present(time), f"{block.name('dt')} is empty")
    reason = f"{block.name('result_value')} holds no number, and the row no interruption"
    verdicts.refuse(~(is_reading | is_stop | is_order), reason)

    stops["time"] = pc.coalesce(time, stops["start_time"])
    yield Extract(
        readings=select(readings, is_reading & verdicts.good),
        stops=select(stops, (is_stop | is_order) & verdicts.good),
        span=span_of(arrays.to_numpy(stops["time"])[verdicts.good]),
    )


def _stops(block: Block, time: pa.Array) -> dict[str, pa.Array]:
    verdicts = block.verdicts
    stops = {role: block.labels(role) for role in ("category", "cause_number", "description")}
    start, end = _start_and_end(block, time)
    kind = block.labels("i_class", str.lower)
    planned, unplanned = (
        arrays.to_numpy(pc.is_in(kind, words)) for words in (_PLANNED, _UNPLANNED)
    )
    # Exporters fill the codes of a row with no interruption with zeros, so those prove none.
    described = present(end) | unplanned
    verdicts.refuse(described & ~present(start), f"{block.name('i_start')} is empty")
    backwards = present(end) & (arrays.to_numpy(end) < arrays.to_numpy(start))
    verdicts.refuse(backwards, f"{block.name('i_end')} is before {block.name('i_start')}")

    known = planned | unplanned
    reason = f"{block.name('i_class')} is neither 0 (planned) nor 1 (unplanned)"
    verdicts.refuse(present(start) & present(kind) & ~known, reason)
    return stops | {
        "planned": arrays.from_numpy(planned, known),
        "start_time": start,
        "end_time": _with_durations(block, start, end),
        "order_type": block.labels("order_type", str.upper),
        "order_number": block.labels("order_number", _order_number),
    }


def _order_number(text: str) -> str:
    """Undo a spreadsheet's thousands marks. An exporter's zero means that there is no order."""
    if re.fullmatch(r"\d{1,3}([,.\s]\d{3})+", text):
        return re.sub(r"\D", "", text)
    return text if text.strip("0.,") else ""


def _start_and_end(block: Block, time: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Read both ends. In the repeated hour, take the reading that is nearest the row's own time."""
    cells = [_without_fillers(block.time_cells(role)) for role in ("i_start", "i_end")]
    if all(column.null_count == len(column) for column in cells):
        return pa.nulls(len(time), TIME), pa.nulls(len(time), TIME)
    clocks = [block.habits.clock(column) for column in cells]
    placed = [block.habits.place(clock) for clock in clocks]
    micros = np.stack([arrays.to_numpy(parsed.values) for parsed in placed])
    valid = np.stack([present(parsed.values) for parsed in placed])
    choices = np.stack([micros, micros])
    for side, clock in enumerate(clocks):
        local = np.flatnonzero(clock.known & ~clock.zoned)
        early, late = zones.candidates(clock.micros[local], block.mapping.source.timezone)
        twice = late - early > 1
        choices[:, side, local[twice]] = early[twice], late[twice]

    anchors, anchored = arrays.to_numpy(time), present(time)
    for row in np.flatnonzero((choices[0] != choices[1]).any(axis=0) & clocks[0].known):
        known = [bool(clock.known[row]) for clock in clocks]
        pairs = {
            (start, end if known[1] else start)
            for start, end in product(*choices[:, :, row].T.tolist())
            if end >= start or not known[1]
        }
        if pairs and (anchored[row] or len(pairs) == 1):
            micros[:, row], valid[:, row] = _nearest(pairs, int(anchors[row])), known

    ends = []
    for side, role in enumerate(("i_start", "i_end")):
        problems = Problems()
        for reason, rows in placed[side].problems.items():
            problems.add(reason, rows[~valid[side, rows]])
        parsed = Parsed(arrays.from_numpy(micros[side], valid[side], TIME), problems)
        ends.append(block.verdicts.accept(block.name(role), cells[side], parsed))
    return ends[0], ends[1]


def _without_fillers(cells: pa.Array) -> pa.Array:
    if cells.null_count == len(cells):
        return cells
    return arrays.null_where(cells, arrays.to_numpy(pc.match_substring_regex(cells, _NO_DATE)))


def _nearest(pairs: set[tuple[int, int]], anchor: int) -> tuple[int, int]:
    """Return the start and end that lie closest around a time."""
    return min(sorted(pairs), key=lambda pair: abs(pair[0] - anchor) + abs(pair[1] - anchor))


def _with_durations(block: Block, start: pa.Array, end: pa.Array) -> pa.Array:
    """Fill in an absent end from the duration, if its unit is known or other rows show it."""
    cells = block.cells("duration")
    open_ended = present(start) & ~present(end) & present(cells)
    if not open_ended.any():
        return end
    starts, ends = arrays.to_numpy(start), arrays.to_numpy(end)
    durations = arrays.to_numpy(block.try_numbers(block.mapping.places["duration"]).values)
    both = present(start) & present(end) & (durations > 0)
    ratio = np.median((ends - starts)[both] / 1e6 / durations[both]) if both.any() else 0
    shown = (seconds for seconds in _UNIT_SECONDS.values() if 0.7 < ratio / seconds < 1.4)
    unit = block.mapping.source.settings.duration_unit
    seconds = durations * (_UNIT_SECONDS[unit] if unit else next(shown, np.nan))
    for row in np.flatnonzero(open_ended & np.isnan(durations)):
        if clock := re.fullmatch(r"(\d{1,4}):(\d\d):(\d\d)", cells[row].as_py()):
            seconds[row] = 3600 * int(clock[1]) + 60 * int(clock[2]) + int(clock[3])
    filled = open_ended & (seconds > 0) & (seconds < 1e9)
    computed = starts + np.rint(np.where(filled, seconds, 0) * 1e6).astype(np.int64)
    return arrays.from_numpy(np.where(filled, computed, ends), filled | present(end), TIME)
