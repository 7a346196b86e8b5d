"""Arrays as Arrow columns, a row in each cell. Spark moves such bytes without looking in."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from millpond.forecasting.arrays import Integers

# A binary array's offsets are 32 bits.
_CHUNK_BYTES = 1 << 28


def pack(array: NDArray[Any]) -> pa.ChunkedArray:
    """Return a binary column with a cell for each entry of the first axis, sharing its memory."""
    matrix = np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8)
    width = matrix.shape[1]
    rows = max(_CHUNK_BYTES // max(width, 1), 1)
    chunks = []
    for first in range(0, len(matrix), rows):
        part = matrix[first : first + rows]
        offsets = np.arange(len(part) + 1, dtype=np.int32) * width
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(part)]
        chunks.append(pa.Array.from_buffers(pa.binary(), len(part), buffers))
    return pa.chunked_array(chunks, pa.binary())


def unpack(
    column: pa.ChunkedArray, dtype: Any = np.float64, places: Integers | None = None
) -> NDArray[Any]:
    """Return a copy of a packed column, which must have a row. Row i goes to `places[i]`."""
    matrix = np.empty((len(column), len(column[0].as_buffer())), np.uint8)
    first = 0
    for chunk in filter(len, column.chunks):
        _, offsets, data = chunk.buffers()
        kind = np.int64 if pa.types.is_large_binary(chunk.type) else np.int32
        ends = np.frombuffer(offsets, kind)[chunk.offset : chunk.offset + len(chunk) + 1]
        rows = slice(first, first := first + len(chunk))
        cells = np.frombuffer(data, np.uint8)[ends[0] : ends[-1]].reshape(len(chunk), -1)
        matrix[rows if places is None else places[rows]] = cells
    return np.asarray(matrix.view(dtype))
