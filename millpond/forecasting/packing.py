"""Matrices as Arrow columns, a row in each cell. Spark moves such bytes without looking in."""

from typing import Any

import numpy as np
import pyarrow as pa

from millpond.forecasting.arrays import Floats

# A binary array's offsets are 32 bits.
_CHUNK_BYTES = 1 << 28


def pack(matrix: Floats) -> pa.ChunkedArray:
    """Return a binary column that shares the matrix's memory."""
    matrix = np.ascontiguousarray(matrix)
    width = matrix.shape[1] * matrix.itemsize
    rows = max(_CHUNK_BYTES // max(width, 1), 1)
    chunks = []
    for first in range(0, len(matrix), rows):
        part = matrix[first : first + rows]
        offsets = np.arange(len(part) + 1, dtype=np.int32) * width
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(part)]
        chunks.append(pa.Array.from_buffers(pa.binary(), len(part), buffers))
    return pa.chunked_array(chunks, pa.binary())


def unpack(column: pa.ChunkedArray, dtype: Any = np.float64) -> Floats:
    """Return a copy of the matrix in a packed column, which must have a row."""
    parts = []
    for chunk in column.chunks:
        if len(chunk):
            _, offsets, data = chunk.buffers()
            width = np.int64 if pa.types.is_large_binary(chunk.type) else np.int32
            ends = np.frombuffer(offsets, width)[chunk.offset : chunk.offset + len(chunk) + 1]
            parts.append(np.frombuffer(data, np.uint8)[ends[0] : ends[-1]].view(dtype))
    return np.concatenate(parts).reshape(len(column), -1)
