"""What the parsers of numbers and times share: tidy text, shapes, and rows with problems.

A cell's shape is its text with each digit replaced: `31.01.2024` has the shape `99.99.9999`.
A million cells have a handful of shapes. So a regular expression reads each shape once, and
NumPy then takes the digits of all its cells from the places that were found.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from millpond.core.errors import InputError
from millpond.core.tables import arrays
from millpond.core.tables.arrays import Column, Integers, Mask

# Spellings of "no value" in a column of numbers or times, with spreadsheets' error cells.
MISSING = re.compile(
    r"|[-–—?.]+|n\.?/?a\.?|[+-]?nan|nat|null|none|nil|missing|<na>|\\N|k\.\s?a\.|\((blank|null)\)"
    r"|#(n/a|nv|null!|div/\d!|value!|wert!|ref!|bezug!|name\?|num!|zahl!)",
    re.IGNORECASE,
)

type Locate = Callable[[int], str]


def row_number(row: int) -> str:
    return f"Row {row + 1}"


@dataclass(frozen=True)
class Parsed:
    """A column's values, null where missing or bad, and the bad rows by what is wrong with them.

    A reason continues a sentence that starts with the cell: "'12x' is not a number".
    """

    values: pa.Array
    problems: dict[str, Integers] = field(default_factory=dict)

    @property
    def bad(self) -> Mask:
        mask = np.zeros(len(self.values), np.bool_)
        for rows in self.problems.values():
            mask[rows] = True
        return mask

    def or_raise(self, cells: Column, locate: Locate) -> pa.Array:
        """Return the values, or raise an InputError about the first bad row."""
        if not self.problems:
            return self.values
        row, reason = min((int(rows.min()), reason) for reason, rows in self.problems.items())
        others = int(self.bad.sum()) - 1
        more = f" ({others:,} more in this column.)" if others else ""
        cell = cells.slice(row, 1).cast(pa.string())[0].as_py()
        raise InputError(f"{locate(row)}: '{cell[:80]}' {reason}.{more}")


class Problems(dict[str, Integers]):
    """Collects bad rows by reason."""

    def add(self, reason: str, rows: Integers) -> None:
        if len(rows):
            self[reason] = np.concatenate([self[reason], rows]) if reason in self else rows


@dataclass(frozen=True)
class Shape:
    """The cells of one shape, as a row of bytes each."""

    text: str
    rows: Integers
    data: NDArray[np.uint8]

    def part(self, start: int, end: int) -> NDArray[np.uint8]:
        """Return the bytes under the characters from `start` to `end` of the shape."""
        return self.data[:, len(self.text[:start].encode()) : len(self.text[:end].encode())]

    def integers(self, start: int, end: int) -> Integers:
        """Return the whole numbers that the digits from `start` to `end` spell."""
        values = np.zeros(len(self.rows), np.int64)
        for digits in self.part(start, end).T:
            values = values * 10 + (digits - ord("0"))
        return values


def shapes(texts: pa.Array) -> Iterator[Shape]:
    """Group cells by shape, leaving out those that are null or spell a missing value."""
    texts = _normalized(texts, "NFKC")
    offsets, data = arrays.to_bytes(texts)
    masked = np.frombuffer(data.tobytes().translate(_DIGITS_TO_NINES), np.uint8)
    encoded = pc.dictionary_encode(arrays.from_bytes(offsets, masked))
    codes = arrays.to_numpy(encoded.indices)
    count = len(encoded.dictionary)
    if texts.null_count:
        codes = np.where(arrays.to_numpy(texts.is_valid()), codes, count)
    # NumPy sorts 16-bit keys by radix, in linear time.
    order = np.argsort(codes.astype(np.uint16) if count < 2**16 else codes, kind="stable")
    start = 0
    sizes = np.bincount(codes, minlength=count).tolist()
    for text, size in zip(encoded.dictionary.to_pylist(), sizes, strict=False):
        rows, start = order[start : start + size], start + size
        if size and not MISSING.fullmatch(text):
            windows = np.lib.stride_tricks.sliding_window_view(data, len(text.encode()))
            yield Shape(text, rows, windows[offsets[rows]])


_DIGITS_TO_NINES = bytes.maketrans(b"0123456789", b"9999999999")


def shape_of(text: str) -> str:
    """Return one cell's shape, as `shapes` would."""
    return re.sub("[0-9]", "9", unicodedata.normalize("NFKC", text))


def tidy(column: Column) -> pa.Array:
    """Return a column as text with no outer spaces, accents in one form, and null for empty."""
    texts = arrays.whole(column)
    if texts.type != pa.string():
        texts = texts.cast(pa.string())
    if texts.null_count == len(texts):
        return texts
    offsets, data = arrays.to_bytes(texts)
    # Signed, the bytes of spaces and of everything past ASCII are all below "!".
    lowest = data.view(np.int8).min(initial=127)
    if lowest < 0 or (lowest <= ord(" ") and _is_padded(offsets, data)):
        texts = _normalized(pc.utf8_trim_whitespace(texts), "NFC")
        offsets, _ = arrays.to_bytes(texts)
    empty = offsets[1:] == offsets[:-1]
    return texts if np.count_nonzero(empty) == texts.null_count == 0 else _emptied(texts, empty)


def _is_padded(offsets: NDArray[np.int32], data: NDArray[np.uint8]) -> bool:
    ends = (data.take(places, mode="clip") for places in (offsets, offsets - 1))
    return any(each.min() <= ord(" ") for each in ends)


def _emptied(texts: pa.Array, empty: Mask) -> pa.Array:
    if texts.null_count:
        empty = empty & arrays.to_numpy(texts.is_valid())
    return arrays.null_where(texts, empty)


def _normalized(texts: pa.Array, form: Literal["NFC", "NFKC"]) -> pa.Array:
    _, data = arrays.to_bytes(texts)
    if (
        not len(data)
        or data.max() < 128
        or unicodedata.is_normalized(form, str(data.data, "utf-8"))
    ):
        return texts
    encoded = pc.dictionary_encode(texts)
    distinct = [unicodedata.normalize(form, text) for text in encoded.dictionary.to_pylist()]
    return arrays.strings(distinct).take(encoded.indices)


def cast_or_none(texts: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Return Arrow's own reading of the cells, if it can read all of them."""
    try:
        # Arrow goes on to the end after a failure, and each failure is slow.
        texts.slice(0, 8).cast(kind)
        if len(texts) <= _CAST_ROWS:
            return texts.cast(kind)
        return pa.concat_arrays(
            [
                texts.slice(start, _CAST_ROWS).cast(kind)
                for start in range(0, len(texts), _CAST_ROWS)
            ]
        )
    except pa.ArrowInvalid:
        return None


_CAST_ROWS = 16_384
