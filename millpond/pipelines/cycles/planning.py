"""Which cycles new data can have changed, and what is needed to cut them again.

A reading reaches back to the cycle that it falls in, and forward for as long as its value holds.
Readings are only looked at through a `Probe`, near the new data first and then ever further out,
so the cost follows what is new rather than what the lake holds. Times are the machine's.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from millpond.core.config.cycles import CycleConfig
from millpond.pipelines.conditions import HOUR_US, Span

_FIRST_LOOK_US = 600_000_000
_WIDENING = 32
_MOST_SPANS = 32  # Of a machine; a condition with more costs more to plan than it saves.


class Signal(NamedTuple):
    """A tag as a machine's cycles see it, with the times of its first and last reading."""

    machine: str
    name: str
    asset: str
    tag: str
    offset_us: int
    first_us: int
    last_us: int


class Window(NamedTuple):
    """A signal from one time to another, both included."""

    signal: Signal
    start_us: int
    end_us: int


class Hour(NamedTuple):
    """What a window holds in one hour: the time of its first reading, and its last reading."""

    first_us: int
    time_us: int
    reading_id: int
    number: float | None
    text: str | None


type Probe = Callable[[Sequence[Window]], list[list[Hour]]]  # Each window's hours, in order.


@dataclass(frozen=True)
class Block:
    """Up to an hour in which cycles begin, with the reading of each signal that held before it."""

    machine: str
    start_us: int
    end_us: int  # Not included.
    held: Mapping[str, Hour]


@dataclass(frozen=True)
class Machine:
    rule: CycleConfig
    signals: Sequence[Signal]

    @property
    def marker(self) -> Signal | None:
        return next((s for s in self.signals if s.name == self.rule.marker), None)


def clocks(rule: CycleConfig) -> list[tuple[str, str, int]]:
    """Return the asset, the prefix of the signals' names and the clock offset of each source."""
    others = [(s.asset, s.prefix, s.offset_us) for s in rule.sources]
    return [(rule.asset, "", 0), *others]


def machine_of(rule: CycleConfig, extents: Mapping[str, Mapping[str, tuple[int, int]]]) -> Machine:
    """`extents` has the first and last time of every tag, by asset."""
    named = rule.named_tags
    signals = [
        Signal(rule.asset, prefix + tag, asset, tag, offset, first + offset, last + offset)
        for asset, prefix, offset in clocks(rule)
        for tag, (first, last) in extents.get(asset, {}).items()
        if prefix + tag in named or rule.measures(prefix + tag)
    ]
    return Machine(rule, signals)


def on_machine_clock(rule: CycleConfig, spans: Iterable[Span]) -> list[Span]:
    """Return those of some spans of readings or gaps that concern a machine."""
    return [
        Span(rule.asset, span.start_us + offset, span.end_us + offset)
        for span in spans
        for asset, _, offset in clocks(rule)
        if span.asset == asset
    ]


def stale_spans(
    machines: Mapping[str, Machine], readings: Iterable[Span], others: Iterable[Span], probe: Probe
) -> list[Span]:
    """Return where cycles begin that new readings, or new parts and gaps, can have changed."""
    readings = _merge(readings, _FIRST_LOOK_US)
    late = [
        Window(signal, span.start_us, span.end_us)
        for span in readings
        if (marker := machines[span.asset].marker)
        and marker.last_us > span.end_us + machines[span.asset].rule.longest_us
        for signal in machines[span.asset].signals
    ]
    changed = [window for window, hours in zip(late, probe(late), strict=True) if hours]
    following, _ = _nearest([(w.signal, w.end_us + 1) for w in changed], probe, forward=True)
    for window, hour in zip(changed, following, strict=True):
        machine = machines[window.signal.machine]
        until = hour.first_us if hour else max(signal.last_us for signal in machine.signals)
        readings.append(Span(window.signal.machine, window.start_us, until))

    reached = [
        Span(span.asset, span.start_us - reach, span.end_us + reach)
        for span in (*readings, *others)
        if (reach := machines[span.asset].rule.longest_us)
    ]
    return _merge(reached, 1)


def blocks_of(machines: Mapping[str, Machine], stale: Sequence[Span], probe: Probe) -> list[Block]:
    """Return a block for each hour of these spans in which a cycle may begin."""
    windows = [
        Window(signal, span.start_us, span.end_us)
        for span in stale
        for signal in machines[span.asset].signals
    ]
    wanted = [(window.signal, window.start_us - 1) for window in windows]
    found: defaultdict[Span, dict[str, list[Hour]]] = defaultdict(dict)
    before, within = _nearest(wanted, probe, forward=False, along=windows)
    for window, earlier, hours in zip(windows, before, within, strict=True):
        span = Span(window.signal.machine, window.start_us, window.end_us)
        found[span][window.signal.name] = [earlier, *hours] if earlier else hours

    blocks = []
    for span, by_signal in found.items():
        held: dict[str, Hour] = {}
        waiting = sorted(
            ((hour.time_us, name, hour) for name, hours in by_signal.items() for hour in hours),
            reverse=True,
        )
        for marked in by_signal.get(machines[span.asset].rule.marker, ()):
            if marked.time_us >= span.start_us:
                top = marked.time_us // HOUR_US * HOUR_US
                start, end = max(top, span.start_us), min(top + HOUR_US, span.end_us + 1)
                while waiting and waiting[-1][0] < start:
                    _, name, held[name] = waiting.pop()
                blocks.append(Block(span.asset, start, end, dict(held)))
    return blocks


def _nearest(
    wanted: Sequence[tuple[Signal, int]],
    probe: Probe,
    *,
    forward: bool,
    along: Sequence[Window] = (),
) -> tuple[list[Hour | None], list[list[Hour]]]:
    """Return the nearest hour with a reading of each signal, from a time on or back from it.

    Each probe is a Spark job, so the first also takes the windows `along`, whose hours come second.
    """
    others: list[list[Hour]] = []
    nearest: list[Hour | None] = [None] * len(wanted)
    reach, open_indices = _FIRST_LOOK_US, list(range(len(wanted)))
    while open_indices:
        windows = {}
        for index in open_indices:
            signal, time = wanted[index]
            if forward and time <= signal.last_us:
                windows[index] = Window(signal, time, min(time + reach, signal.last_us))
            elif not forward and (time := min(time, signal.last_us)) >= signal.first_us:
                windows[index] = Window(signal, max(time - reach, signal.first_us), time)
        found = probe([*windows.values(), *along])
        others += found[len(windows) :]
        open_indices, along = [], ()
        for (index, window), hours in zip(windows.items(), found, strict=False):
            if hours:
                nearest[index] = hours[0 if forward else -1]
            elif window.end_us - window.start_us == reach:
                open_indices.append(index)
        reach *= _WIDENING
    return nearest, others


def _merge(spans: Iterable[Span], gap_us: int) -> list[Span]:
    """Join each asset's spans that lie within a gap of each other, widening it if many are left."""
    by_asset: defaultdict[str, list[Span]] = defaultdict(list)
    for span in sorted(spans):
        merged = by_asset[span.asset]
        if merged and span.start_us <= merged[-1].end_us + gap_us:
            last = merged.pop()
            span = Span(span.asset, last.start_us, max(last.end_us, span.end_us))
        merged.append(span)
    return [
        span
        for merged in by_asset.values()
        for span in (_merge(merged, 2 * gap_us) if len(merged) > _MOST_SPANS else merged)
    ]
