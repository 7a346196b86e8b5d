"""Map columns taken apart into one array for each name.

Numbers may also come packed, as a struct of a row's `names` in one text and its list of `values`.
Spark moves that far faster than a map, and rows mostly have the same names.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.errors import InputError
from millpond.core.tables import arrays
from millpond.rca.columns import Floats, Ints
from millpond.rca.data import values

MOST_NAMES = 20_000  # at one station; more suggests that values are being used as names
NUMBERS = pa.map_(pa.string(), pa.float64())
LABELS = pa.map_(pa.string(), pa.string())
SEPARATOR = "\x1e"  # between packed names


@dataclass(frozen=True, eq=False)
class Layouts:
    """Row N has the names `names[layout[N]]`, and its values start at `offsets[N]` in `items`."""

    names: pa.Array
    layout: Ints
    offsets: Ints
    items: pa.Array

    @staticmethod
    def of(column: pa.Array) -> "Layouts":
        """Take apart a column of maps or of packed numbers."""
        if pa.types.is_map(column.type):
            offsets, keys, items = entries(column)
            lists = pa.ListArray.from_arrays(arrays.from_numpy(offsets.astype(np.int32)), keys)
            joined = pc.binary_join(lists, arrays.strings([SEPARATOR])[0])
        else:
            joined, lists = column.flatten()
            offsets = np.append(0, _lengths(lists).cumsum())
            items = lists.flatten()
        layout, distinct = values.encode(arrays.null_where(joined, np.diff(offsets) == 0))
        names = pc.split_pattern(distinct, SEPARATOR)
        if (_lengths(names)[layout] != np.diff(offsets)).any():
            raise InputError("A name in 'numbers' holds the control character U+001E. Rename it.")
        return Layouts(names, layout, offsets, items)

    def spread(self, by_name: Ints) -> Ints:
        """Given something for each name of each layout, return it for each entry."""
        lengths = _lengths(self.names)
        starts = lengths.cumsum() - lengths
        return by_name[values.spans(starts[self.layout], lengths[self.layout])]


def entries(maps: pa.Array) -> tuple[Ints, pa.Array, pa.Array]:
    """Return where each row's entries start (and the last ends), and their keys and values."""
    if not pa.types.is_map(maps.type):
        packed = Layouts.of(maps)
        return packed.offsets, values.take(packed.names, packed.layout).flatten(), packed.items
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


def numbers(pieces: Iterable[pa.Array]) -> dict[str, Floats]:
    """Return each name's value, or NaN, in each row of consecutive pieces of a column."""
    known: dict[str, int] = {}
    held: list[tuple[Ints, Ints | slice, Floats]] = []
    rows = 0
    for piece in pieces:
        found = Layouts.of(piece)
        start, rows = rows, rows + len(piece)
        if not len(found.items):
            continue
        place, names = _coded(found.names.flatten())
        place = np.array([known.setdefault(name, len(known)) for name in names])[place]
        check_names(known)
        floats = values.as_floats(found.items).copy()  # A view would keep all its batch alive.
        if len(found.names) == 1:
            held.append((place, slice(start, rows), floats.reshape(len(piece), -1).T))
        else:
            held.append((found.spread(place), start + _rows(found.offsets), floats))
    dense = np.full((len(known), rows), np.nan)
    for place, row, floats in held:
        dense[place, row] = floats
    return dict(zip(known, dense, strict=True))


def texts(maps: pa.Array) -> dict[str, pa.Array]:
    """Return each name's text in each row, or null."""
    offsets, keys, items = entries(maps)
    place, names = _coded(keys)
    dense = np.full((len(names), len(maps)), -1)
    dense[place, _rows(offsets)] = np.arange(len(keys))
    items = items.cast(pa.string())
    return {name: values.take(items, rows) for name, rows in zip(names, dense, strict=True)}


def last_places(maps: pa.Array) -> dict[str, int]:
    """Return the latest place that each name has within a row."""
    offsets, keys, _ = entries(maps)
    place, names = _coded(keys)
    last = np.zeros(len(names), dtype=np.int64)
    np.maximum.at(last, place, np.arange(len(keys)) - offsets[_rows(offsets)])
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


def check_names(names: Collection[str]) -> None:
    """Refuse more names than a station has, before each becomes a column."""
    if len(names) > MOST_NAMES:
        raise InputError(
            f"There are more than {MOST_NAMES:,} names of measurements, such as"
            f" '{max(names)}'. Names must repeat from part to part."
        )


def _coded(keys: pa.Array) -> tuple[Ints, list[str]]:
    place, distinct = values.encode(keys)
    check_names(names := distinct[: MOST_NAMES + 1].to_pylist())
    return place, names


def _rows(offsets: Ints) -> Ints:
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def _lengths(lists: pa.Array) -> Ints:
    return arrays.to_numpy(pc.list_value_length(lists)).astype(np.int64)
