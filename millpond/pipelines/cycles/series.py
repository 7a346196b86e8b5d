"""One signal's readings in order of time. A value holds until the next, as OPC UA sends changes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from millpond.core.config.cycles import Condition

type Floats = NDArray[np.float64]
type Times = NDArray[np.int64]  # Microseconds since 1970.
type Flags = NDArray[np.bool_]

NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Series:
    """`numbers` has NaN for all that isn't a finite number. Text and arrays stay in `events`."""

    times: Times
    numbers: Floats
    events: pa.Table
    rows: NDArray[np.intp]

    @cached_property
    def labels(self) -> pa.ChunkedArray:
        """The values as text, which is exact where a double is not."""
        numbers, text = (self.events[name].take(self.rows) for name in ("number", "text"))
        whole = (self.numbers == np.floor(self.numbers)) & (np.abs(self.numbers) < 2**63)
        digits = pa.array(np.where(whole, self.numbers, 0).astype(np.int64)).cast(pa.string())
        return pc.coalesce(text, pc.if_else(whole, digits, numbers.cast(pa.string())))

    def at(self, times: Times) -> Floats:
        """Return the number that held at each time."""
        return np.append(np.nan, self.numbers)[np.searchsorted(self.times, times, "right")]

    def label_at(self, time_us: int, since_us: int | None = None) -> str | None:
        """Return the label that held at a time, if it was sent at `since_us` or later."""
        index = int(np.searchsorted(self.times, time_us, "right")) - 1
        if index < 0 or (since_us is not None and self.times[index] < since_us):
            return None
        return self.labels[index].as_py() or None

    def array_in(self, start_us: int, end_us: int) -> Floats | None:
        """Return the last array sent in a span: a controller may clear the old one first."""
        first, after = np.searchsorted(self.times, [start_us, end_us])
        for index in range(after - 1, first - 1, -1):
            sent = self.events["array"][self.rows[index]].values
            if sent is not None and np.any(array := np.asarray(sent, dtype=np.float64)):
                return array
        return None

    def holds(self, condition: Condition) -> Flags:
        if isinstance(condition.value, str):
            return np.asarray(pc.equal(self.labels, condition.value).fill_null(False))
        if condition.value is None:
            return np.nan_to_num(self.numbers).astype(np.bool_)
        return np.asarray(self.numbers == condition.value)

    def stretches(self, condition: Condition) -> tuple[Times, Times]:
        """Return when a condition began and ceased to hold. One that still holds ends at NEVER."""
        edges = np.diff(self.holds(condition).astype(np.int8), prepend=0, append=0)
        times = np.append(self.times, NEVER)
        return times[edges > 0], times[edges < 0]

    def summarize(self, starts: Times, ends: Times) -> Floats:
        """Return the mean over time, the least and the greatest value in each span (3 by spans).

        Each span is summed by itself, never as a difference of running sums, so that the result
        is the same to the last bit whatever other readings were loaded with it.
        """
        # A reading of NaN before all others and one after, so that every span has neighbours.
        times = np.concatenate([[starts.min() - 1], self.times, [NEVER]])
        values = np.concatenate([[np.nan], self.numbers, [np.nan]])
        times[0] = min(times[0], times[1])
        first = np.searchsorted(times, starts, "right") - 1
        last = np.maximum(np.searchsorted(times, ends, "left") - 1, first)

        counts = last - first + 1
        offsets = np.cumsum(counts) - counts
        taken = np.arange(counts.sum()) + np.repeat(first - offsets, counts)
        since, until, held = times[taken], times[taken + 1], values[taken]
        since[offsets], until[offsets + counts - 1] = starts, ends
        weights = np.where(np.isnan(held), 0, until - since)
        least, greatest = np.fmin.reduceat(held, offsets), np.fmax.reduceat(held, offsets)
        with np.errstate(invalid="ignore", over="ignore"):
            total = np.add.reduceat(np.where(weights, held, 0) * weights, offsets)
            mean = np.clip(total / np.add.reduceat(weights, offsets), least, greatest)
        return np.stack([mean, least, greatest])


class Signals(dict[str, Series]):
    """A machine's series by name. One that has no readings is empty."""

    def __init__(self, events: pa.Table) -> None:
        times, ids = np.asarray(events["time_us"]), np.asarray(events["reading_id"].fill_null(0))
        numbers = np.asarray(events["number"], dtype=np.float64)
        names = events["signal"].dictionary_encode().combine_chunks()
        count = len(names.dictionary)
        # Parts and gaps sort last. NumPy sorts narrow integers by radix, in linear time.
        codes = np.asarray(names.indices.fill_null(count)).astype(np.min_scalar_type(count))
        codes[np.asarray(events["kind"].is_valid())] = count
        order = np.argsort(codes, kind="stable")
        by_signal = np.split(order, np.cumsum(np.bincount(codes, minlength=count + 1))[:count])
        for name, rows in zip(names.dictionary.to_pylist(), by_signal, strict=False):
            if not np.all(np.diff(own_times := times[rows]) > 0):
                rows = rows[np.lexsort((ids[rows], own_times))]
                own_times = times[rows]
            if len(values := numbers[rows]):
                values[np.isinf(values)] = np.nan
                self[name] = Series(own_times, values, events, rows)
        self._empty = Series(times[:0], numbers[:0], events, order[:0])

    def __missing__(self, name: str) -> Series:
        return self._empty
