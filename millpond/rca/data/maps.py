"""Map columns taken apart into one array for each name."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from millpond.core.errors import InputError
from millpond.core.tables import arrays
from millpond.rca.columns import Floats, Ints
from millpond.rca.data import values

MOST_NAMES = 20_000  # at one station; more suggests that values are being used as names
NUMBERS = pa.map_(pa.string(), pa.float64())
LABELS = pa.map_(pa.string(), pa.string())


def entries(maps: pa.Array) -> tuple[Ints, pa.Array, pa.Array]:
    """Return where each row's entries start (and the last ends), and their keys and values."""
    offsets = arrays.to_numpy(maps.offsets).astype(np.int64) if len(maps) else np.zeros(1, np.int64)
    used = slice(offsets[0], offsets[-1])
    return offsets - offsets[0], maps.keys[used].cast(pa.string()), maps.items[used]


def build(rows: int, row: Ints, keys: pa.Array, items: pa.Array) -> pa.Array:
    """Return a map column from entries that are in order of their rows."""
    offsets = np.searchsorted(row, np.arange(rows + 1)).astype(np.int32)
    return pa.MapArray.from_arrays(arrays.from_numpy(offsets), keys, items)


def from_columns(columns: dict[str, pa.Array], rows: int, kind: pa.DataType) -> pa.Array:
    """Return arrays of one length as a map column, without their nulls."""
    items = pa.concat_arrays([pa.nulls(0, kind), *columns.values()])
    row, place = np.nonzero(arrays.to_numpy(items.is_valid()).reshape(len(columns), rows).T)
    keys = values.take(arrays.strings(list(columns)), place)
    return build(rows, row, keys, values.take(items, place * rows + row))


def only(maps: pa.Array, names: Sequence[str]) -> pa.Array:
    """Return a map column with only these names."""
    offsets, keys, items = entries(maps)
    kept = np.flatnonzero(values.places_in(keys, arrays.strings(names)) >= 0)
    row = np.searchsorted(offsets, kept, side="right") - 1
    return build(len(maps), row, values.take(keys, kept), values.take(items, kept))


def numbers(maps: pa.Array) -> dict[str, Floats]:
    """Return each name's value in each row, or NaN."""
    offsets, keys, items = entries(maps)
    if not len(keys):
        return {}
    floats = values.as_floats(items)
    if names := _same_in_every_row(offsets, keys):
        return dict(zip(names, floats.reshape(len(maps), -1).T.copy(), strict=True))
    names, place, row = _coded(offsets, keys)
    dense = np.full((len(names), len(maps)), np.nan)
    dense[place, row] = floats
    return dict(zip(names, dense, strict=True))


def texts(maps: pa.Array) -> dict[str, pa.Array]:
    """Return each name's text in each row, or null."""
    offsets, keys, items = entries(maps)
    names, place, row = _coded(offsets, keys)
    dense = np.full((len(names), len(maps)), -1)
    dense[place, row] = np.arange(len(keys))
    items = items.cast(pa.string())
    return {name: values.take(items, rows) for name, rows in zip(names, dense, strict=True)}


def last_places(maps: pa.Array) -> dict[str, int]:
    """Return the latest place that each name has within a row."""
    offsets, keys, _ = entries(maps)
    names, place, row = _coded(offsets, keys)
    last = np.zeros(len(names), dtype=np.int64)
    np.maximum.at(last, place, np.arange(len(keys)) - offsets[row])
    return dict(zip(names, last.tolist(), strict=True))


def joined(pieces: Sequence[dict[str, pa.Array]], sizes: Sequence[int]) -> dict[str, pa.Array]:
    """Return consecutive pieces as whole arrays. A name that is text anywhere is text."""
    whole = {}
    for name in dict.fromkeys(name for piece in pieces for name in piece):
        is_text = any(piece[name].type == pa.string() for piece in pieces if name in piece)
        kind = pa.string() if is_text else pa.float64()
        whole[name] = pa.concat_arrays(
            [
                piece[name].cast(kind) if name in piece else pa.nulls(size, kind)
                for piece, size in zip(pieces, sizes, strict=True)
            ]
        )
    return whole


def _coded(offsets: Ints, keys: pa.Array) -> tuple[list[str], Ints, Ints]:
    place, names = values.encode(keys)
    if len(names) > MOST_NAMES:
        raise InputError(
            f"A station has more than {MOST_NAMES:,} names of measurements, such as"
            f" '{names[-1].as_py()}'. Names must repeat from part to part."
        )
    return names.to_pylist(), place, np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def _same_in_every_row(offsets: Ints, keys: pa.Array) -> list[str]:
    """Return the keys if every row has the same. Comparing bytes beats hashing each key."""
    rows, width = len(offsets) - 1, int(offsets[1])
    starts, data = arrays.to_bytes(keys)
    if (np.diff(offsets) != width).any() or len(data) % rows:
        return []
    for each in (np.diff(starts).reshape(rows, -1), data.reshape(rows, -1)):
        if (each != each[0]).any():
            return []
    return list(keys[:width].to_pylist())
