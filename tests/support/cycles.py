"""Cutting cycles from readings in memory, with the planner and cutter that a refine uses."""

from collections import defaultdict
from itertools import groupby

import pyarrow as pa

from millpond.core.config.cycles import CycleConfig
from millpond.pipelines.conditions import HOUR_US, Span
from millpond.pipelines.cycles.cutting import EVENTS, cut
from millpond.pipelines.cycles.planning import (
    Hour,
    blocks_of,
    machine_of,
    on_machine_clock,
    stale_spans,
)

ASSET = "acme/aachen/hpdc1"
T0 = 1_780_002_000_000_000  # The top of an hour.


def rule_of(**keys):
    return CycleConfig.model_validate({"asset": ASSET, **keys})


def us(seconds):
    return T0 + round(seconds * 1e6)


def reading(signal, seconds, value):
    column = {str: "text", list: "array"}.get(type(value), "number")
    return {"signal": signal, "time_us": us(seconds), column: value}


def series(signal, *pairs):
    return [reading(signal, seconds, value) for seconds, value in pairs]


def cut_all(rule, events):
    """Return the cycles in these events as dicts, with `features` as one too."""
    numbered = [{"reading_id": index, **event} for index, event in enumerate(events)]
    cycles = cut(rule, 0, 2**62, pa.Table.from_pylist(numbered, EVENTS))
    return cycles.to_pylist(maps_as_pydicts="strict")


class MemoryLake:
    """Takes readings as (asset, tag, seconds, number), and counts those that it looks at."""

    def __init__(self, rule):
        self.rule = rule
        self.readings = defaultdict(set)
        self.cycles = {}
        self.looked_at = 0

    def load(self, readings):
        for asset, tag, seconds, number in readings:
            self.readings[asset, tag].add((us(seconds), hash(number), float(number)))
        extents = defaultdict(dict)
        for (asset, tag), rows in self.readings.items():
            extents[asset][tag] = min(rows)[0], max(rows)[0]
        machines = {ASSET: machine_of(self.rule, extents)}
        touched = [Span(asset, us(seconds), us(seconds)) for asset, _, seconds, _ in readings]
        stale = stale_spans(machines, on_machine_clock(self.rule, touched), [], self.probe)
        self.cycles = {
            start: cycle
            for start, cycle in self.cycles.items()
            if not any(span.start_us <= start <= span.end_us for span in stale)
        }
        for block in blocks_of(machines, stale, self.probe):
            events = [{"signal": name, **hour._asdict()} for name, hour in block.held.items()]
            events += [
                {"signal": signal.name, "time_us": time, "reading_id": key, "number": number}
                for signal in machines[ASSET].signals
                for time, key, number in self.read(
                    signal, block.start_us, block.end_us + self.rule.longest_us - 1
                )
            ]
            table = pa.Table.from_pylist(events, EVENTS)
            cycles = cut(self.rule, block.start_us, block.end_us, table)
            for start, cycle in zip(cycles["start_time"], cycles.to_pylist(), strict=True):
                assert start.value not in self.cycles
                self.cycles[start.value] = cycle

    def read(self, signal, start_us, end_us):
        rows = self.readings[signal.asset, signal.tag]
        shifted = ((time + signal.offset_us, *rest) for time, *rest in rows)
        found = sorted(row for row in shifted if start_us <= row[0] <= end_us)
        self.looked_at += len(found)
        return found

    def probe(self, windows):
        found = []
        for window in windows:
            hours = [list(g) for _, g in groupby(self.read(*window), lambda r: r[0] // HOUR_US)]
            found.append([Hour(rows[0][0], *rows[-1], None) for rows in hours])
        return found
