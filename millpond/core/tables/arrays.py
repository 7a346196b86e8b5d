"""Between Arrow and NumPy by way of buffers.

`pa.array`, `pa.scalar` and `Array.to_numpy` each import pandas, which takes longer than reading
most users' files.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

type Column = pa.Array | pa.ChunkedArray
type Mask = NDArray[np.bool_]
type Integers = NDArray[np.int64]


def whole(column: Column) -> pa.Array:
    """Return a column as one array."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays(column.chunks or [pa.nulls(0, column.type)])


def to_numpy(column: Column) -> NDArray[Any]:
    """Return numbers, booleans or times (as integers). A null is NaN, False or zero."""
    array = whole(column)
    kind = array.type
    if pa.types.is_boolean(kind):
        valid, data = (_flags(bits, array) for bits in array.buffers())
        return data & valid if array.null_count else data
    letter = "f" if pa.types.is_floating(kind) else "iu"[pa.types.is_unsigned_integer(kind)]
    data = np.frombuffer(array.buffers()[1] or b"", np.uint8)
    size = kind.byte_width
    values = data[array.offset * size : (array.offset + len(array)) * size].view(f"{letter}{size}")
    if not array.null_count:
        return values
    return np.where(_flags(array.buffers()[0], array), values, np.nan if letter == "f" else 0)


def from_numpy(
    values: NDArray[Any], valid: Mask | None = None, kind: pa.DataType | None = None
) -> pa.Array:
    """Return an Arrow array of these values, null where not `valid`."""
    data = _bits(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    buffers = [None if valid is None else _bits(valid), data]
    return pa.Array.from_buffers(kind or pa.from_numpy_dtype(values.dtype), len(values), buffers)


def strings(texts: Sequence[str]) -> pa.Array:
    """Return an Arrow array of these texts."""
    encoded = [text.encode() for text in texts]
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    return from_bytes(np.concatenate([[0], np.cumsum(lengths)]), b"".join(encoded))


def from_bytes(offsets: NDArray[Any], data: NDArray[np.uint8] | bytes) -> pa.Array:
    """Return the texts that lie between consecutive offsets of UTF-8 data."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def to_bytes(texts: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Return the offsets, from zero, and the UTF-8 data of a string array."""
    if not len(texts):
        return np.zeros(1, np.int32), np.zeros(0, np.uint8)
    _, offset_buffer, data = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(texts) + 1, 4 * texts.offset)
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def null_where(array: pa.Array, mask: Mask) -> pa.Array:
    """Return the array with nulls in the marked rows."""
    return pc.if_else(from_numpy(mask), pa.nulls(1, array.type)[0], array) if mask.any() else array


def _flags(bits: pa.Buffer | None, array: pa.Array) -> Mask:
    """Return the part of a bitmap that belongs to an array, which may be a slice."""
    packed = np.frombuffer(bits or b"", np.uint8)[array.offset // 8 :]
    skipped = array.offset % 8
    flags = np.unpackbits(packed, count=skipped + len(array), bitorder="little")
    return flags[skipped:].view(np.bool_)


def _bits(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))
