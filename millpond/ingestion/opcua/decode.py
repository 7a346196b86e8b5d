"""OPC UA's binary DataValues, straight into columns (OPC 10000-6, 5.2.2.17).

One pass in Python finds where each value starts, and NumPy gathers the fields from there. Only
strings, arrays and structures become objects.
"""

import contextlib
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.ua.ua_binary import Primitives, nodeid_from_binary, unpack_uatype
from numpy.typing import NDArray

type Integers = NDArray[np.int64]

NO_TIME = 0
# What decoding raises on bytes that are not what they claim to be.
MALFORMED = (
    *(ua.UaError, struct.error),
    *(ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError),
)

_VALUE, _STATUS, _SOURCE_TIME, _SERVER_TIME, _SOURCE_PICO, _SERVER_PICO = (1 << i for i in range(6))
_TAIL_BYTES = {_STATUS: 4, _SOURCE_TIME: 8, _SOURCE_PICO: 2, _SERVER_TIME: 8, _SERVER_PICO: 2}
_IS_ARRAY, _HAS_DIMENSIONS = 0x80, 0x40
# By variant type, from Boolean to Double.
_NUMBERS = dict(
    enumerate(("?", "i1", "u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8"), 1)
)
_VARIANT_BYTES = [1] + [1 + np.dtype(kind).itemsize for kind in _NUMBERS.values()] + [0] * 244
_TAILS = [sum(size for bit, size in _TAIL_BYTES.items() if mask & bit) for mask in range(64)]
# A DataValue's length by its first two bytes, or 0 where they don't settle it.
_LENGTHS = [
    [size and 1 + size + tail for size in _VARIANT_BYTES] if mask & _VALUE else [1 + tail] * 256
    for mask, tail in enumerate(_TAILS)
]
_PADDING = bytes(32)  # Lets a gather read past a last value that lacks the field.

_UNIX_EPOCH_US = 11_644_473_600 * 10**6
# 1971 to 2200. Outside are the stand-ins for "no time": 1601, 1970 and 9999.
_EARLIEST_US, _LATEST_US = 31_536_000 * 10**6, 7_258_118_400 * 10**6


@dataclass(frozen=True, slots=True)
class Run:
    """Encoded values, one after the other."""

    data: bytes
    count: int


@dataclass(frozen=True, slots=True)
class Values:
    """A row a value. `objects` has, by row, each value that `number` can't hold exactly."""

    handle: Integers
    status: Integers
    source_us: Integers
    server_us: Integers
    number: NDArray[np.float64]
    is_number: NDArray[np.bool_]
    objects: dict[int, Any]
    is_whole: bool


class Reader(Buffer):
    """A buffer that a negative length can't send backwards."""

    def read(self, size: int) -> bytes:
        if size < 0:
            raise ValueError("a length is negative")
        return super().read(size)

    def count(self) -> int:
        """Read an array's length. A null array is empty."""
        count = int(Primitives.Int32.unpack(self))
        if count > len(self):
            raise ValueError("an array is longer than its message")
        return max(count, 0)

    def extension(self) -> ua.ExtensionObject:
        """Read a structure but leave its body encoded, so that a bad one spoils nothing else."""
        type_id = nodeid_from_binary(self)
        has_body = self.read(1)[0]
        return ua.ExtensionObject(type_id, self.read(self.count()) if has_body else None)

    def variant(self) -> Any:
        """asyncua's reader refuses a matrix of over a million values, and pads a short one."""
        encoding = self.read(1)[0]
        kind = ua.datatype_to_varianttype(encoding & ~(_IS_ARRAY | _HAS_DIMENSIONS))
        value = self._array(kind) if encoding & _IS_ARRAY else self.scalar(kind)
        if encoding & _HAS_DIMENSIONS:
            shape = self._array(ua.VariantType.Int32)
            if isinstance(value, list) and value and shape:
                with contextlib.suppress(ValueError):  # With a wrong shape, it stays flat.
                    return np.fromiter(value, object).reshape(shape).tolist()
        return value

    def scalar(self, kind: Any) -> Any:
        """Read one value of a built-in type."""
        if kind is ua.VariantType.ExtensionObject:
            return self.extension()
        return self.variant() if kind is ua.VariantType.Variant else unpack_uatype(kind, self)

    def _array(self, kind: Any) -> list[Any] | None:
        is_null = Primitives.Int32.unpack(self.copy()) < 0
        count = self.count()
        if is_null or kind is ua.VariantType.Null:
            return None
        if kind.value in _NUMBERS:
            element = np.dtype(_NUMBERS[kind.value])
            return list(np.frombuffer(self.read(count * element.itemsize), element).tolist())
        return [self.scalar(kind) for _ in range(count)]


def unix_us(ticks: Any) -> Integers:
    """Turn OPC UA's 100 ns ticks since 1601 into microseconds since 1970, or NO_TIME."""
    microseconds = ticks // 10 - _UNIX_EPOCH_US
    is_real = (microseconds >= _EARLIEST_US) & (microseconds < _LATEST_US)
    return np.where(is_real, microseconds, NO_TIME)


def decode(runs: Sequence[Run], handle: int | None = None) -> Values:
    """Decode notifications or, given the `handle` that they belong to, bare DataValues.

    A value that can't be read hides where the next one starts, so it ends its run.
    """
    lead = 4 if handle is None else 0
    starts: list[int] = []
    objects: dict[int, Any] = {}
    tails: dict[int, int] = {}
    data, at = b"".join([*(run.data for run in runs), _PADDING]), 0
    for run in runs:
        _scan(data, at, run, lead, starts, objects, tails)
        at += len(run.data)

    def gather(kind: str, places: Integers) -> NDArray[Any]:
        count = len(data) - np.dtype(kind).itemsize + 1
        return np.ndarray(count, kind, data, strides=1)[places]

    start = np.array(starts, np.int64)
    mask = gather("u1", start)
    has = {bit: mask & bit != 0 for bit in (_VALUE, *_TAIL_BYTES)}
    variant = gather("u1", start + 1) * has[_VALUE]
    place = start + 1 + np.take(_VARIANT_BYTES, variant) * has[_VALUE]
    place[list(tails)] = list(tails.values())
    status = gather("<u4", place).astype(np.int64) * has[_STATUS]
    place += 4 * has[_STATUS]
    source_us = unix_us(gather("<i8", place) * has[_SOURCE_TIME])
    place += 8 * has[_SOURCE_TIME] + 2 * has[_SOURCE_PICO]
    server_us = unix_us(gather("<i8", place) * has[_SERVER_TIME])

    number, is_number = np.zeros(len(start)), np.zeros(len(start), bool)
    for kind in _NUMBERS.keys() & np.flatnonzero(np.bincount(variant)).tolist():
        rows = np.flatnonzero(variant == kind)
        exact = gather(_NUMBERS[kind], start[rows] + 2)
        with np.errstate(invalid="ignore"):  # Widening a signalling NaN.
            number[rows], is_number[rows] = exact, True
        if exact.dtype.kind in "iu":
            is_large = np.abs(number[rows]) >= 2**53
            objects.update(zip(rows[is_large].tolist(), exact[is_large].tolist(), strict=True))
    handles = gather("<u4", start - lead) if handle is None else np.full(len(start), handle)
    is_whole = len(start) == sum(run.count for run in runs)
    return Values(
        handles.astype(np.int64), status, source_us, server_us, number, is_number, objects, is_whole
    )


def _scan(
    data: bytes,
    at: int,
    run: Run,
    lead: int,
    starts: list[int],
    objects: dict[int, Any],
    tails: dict[int, int],
) -> None:
    """Add each value's start and, if it is no plain number, the value and where it ends."""
    end = at + len(run.data)
    lengths, add = _LENGTHS, starts.append
    try:
        for _ in range(run.count):
            at += lead
            if length := lengths[data[at]][data[at + 1]]:
                if at + length > end:
                    return
            else:
                reader = Reader(data, at + 1, max(0, end - at - 1))
                value = reader.variant()
                length = reader.cur_pos - at + _TAILS[data[at]]
                if at + length > end:
                    return
                objects[len(starts)], tails[len(starts)] = value, reader.cur_pos
            add(at)
            at += length
    except MALFORMED:
        return
