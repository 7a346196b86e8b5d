"""Noticing that a server's queue overflowed, whether the server says so or not."""

import numpy as np

from millpond.ingestion.opcua.decode import NO_TIME, Integers, Values

# The info type "DataValue" and its overflow bit (OPC 10000-4, 7.38). The code still reads Good.
_INFO_BITS, _OVERFLOW = 0xC80, 0x480
_NEVER = np.iinfo(np.int64).max


class Backlog:
    """All that the server had queued when it began to publish, over however many deliveries.

    Some servers drop values without setting the overflow bit, and none sets it for a queue of one.
    So a tag that arrives with its queue full is taken to have lost values too.
    """

    def __init__(self, queues: Integers, began_us: int, follows_break: bool) -> None:
        can_tell = (queues > 1) | ((queues == 1) & follows_break)
        self._queues = np.where(can_tell, queues, _NEVER)
        self._began_us = began_us
        self._counts = np.zeros(len(queues), np.int64)
        self._first_us = np.full(len(queues), _NEVER)

    def add(self, values: Values) -> tuple[list[int], int]:
        """Return the handles newly found to have lost values, and when the last loss ended."""
        is_known = values.handle < len(self._queues)
        times = np.where(values.server_us == NO_TIME, values.source_us, values.server_us)
        was_queued = is_known & (times <= self._began_us)
        times[times == NO_TIME] = self._began_us
        np.minimum.at(self._first_us, values.handle[was_queued], times[was_queued])
        self._counts += np.bincount(values.handle[was_queued], minlength=len(self._queues))

        full = np.flatnonzero(self._counts >= self._queues)
        self._queues[full] = _NEVER
        is_flagged = is_known & (values.status & _INFO_BITS == _OVERFLOW)
        handles = np.union1d(full, values.handle[is_flagged])
        end_us = max(self._first_us[full].max(initial=0), times[is_flagged].max(initial=0))
        return handles.tolist(), int(end_us)
