"""Noticing that a server's queue overflowed, whether the server says so or not."""

from collections import deque

import numpy as np

from millpond.ingestion.opcua.decode import NO_TIME, Integers, Values

# The info type "DataValue" and its overflow bit (OPC 10000-4). The code still reads Good.
_INFO_BITS, _OVERFLOW = 0xC80, 0x480
_NEVER = np.iinfo(np.int64).max
_REMEMBERED = 100  # Overflows of each tag, until its history has been read.


class Flagged:
    """The values that came with the overflow bit.

    History has them without it, and the lake would take that for a second reading.
    """

    def __init__(self) -> None:
        self._times: dict[int, deque[int]] = {}

    def note(self, values: Values) -> None:
        for row in np.flatnonzero(values.status & _INFO_BITS == _OVERFLOW):
            times = self._times.setdefault(int(values.handle[row]), deque(maxlen=_REMEMBERED))
            times.append(int(values.source_us[row]))

    def restore(self, handle: int, history: Values) -> None:
        history.status[np.isin(history.source_us, list(self._times.get(handle, ())))] |= _OVERFLOW


class Backlog:
    """All that the server had queued when it began to publish, over however many deliveries.

    Some servers drop values without setting the overflow bit, and none sets it for a queue of one.
    So a tag that arrives with its queue full is taken to have lost values too.
    """

    def __init__(self, queues: Integers, began_us: int, follows_break: bool) -> None:
        can_tell = (queues > 1) | ((queues == 1) & follows_break)
        self._room = np.where(can_tell, queues, _NEVER)
        self._began_us = began_us

    def add(self, values: Values) -> tuple[list[int], int]:
        """Return the handles newly found to have lost values, and by when the loss had ended."""
        is_known = values.handle < len(self._room)
        times = np.where(values.server_us == NO_TIME, values.source_us, values.server_us)
        was_queued = is_known & (times <= self._began_us)
        self._room -= np.bincount(values.handle[was_queued], minlength=len(self._room))

        # The bit is on the oldest value that was kept, which dates the loss.
        is_flagged = is_known & (values.status & _INFO_BITS == _OVERFLOW)
        self._room[values.handle[is_flagged]] = _NEVER
        full = np.flatnonzero(self._room <= 0)
        self._room[full] = _NEVER
        end_us = max(times[is_flagged].max(initial=0), self._began_us if len(full) else 0)
        return sorted({*full.tolist(), *values.handle[is_flagged].tolist()}), int(end_us)
