"""Arrow values as columns of features and back, and the features made from other values."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.tables import arrays, cells, try_numbers
from millpond.rca.columns import Column, Floats, Ints, Mask, Tolerances, names_identifier, names_lot

LIMITS = (".lower_tolerance", ".upper_tolerance")
MARGIN = ".tolerance_margin"
SHIFTS = ("early (06-14)", "late (14-22)", "night (22-06)")
_MANY_VALUES = 30  # Text with more, nearly all of them numbers, is a measurement with remarks.


def as_column(name: str, station: str, values: arrays.Column) -> Column | None:
    """Return numbers as numbers and text as labels, or None for a type that is neither."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return as_column(name, station, values.cast(kind.value_type))
    if pa.types.is_duration(kind):
        micros = values.cast(pa.duration("us"), safe=False).cast(pa.int64())
        return Column(name, station, as_floats(micros) / 1e6)
    if is_number(kind) or pa.types.is_null(kind):
        return Column(name, station, as_floats(values))
    if pa.types.is_nested(kind) or pa.types.is_temporal(kind) or "binary" in str(kind):
        return None
    encoded = pc.dictionary_encode(arrays.whole(values.cast(pa.string())))
    texts, codes = cells.tidy(encoded.dictionary), as_floats(encoded.indices)
    if len(texts) > _MANY_VALUES and not (names_identifier(name) or names_lot(name)):
        numbers = _if_numbers(texts)
        if numbers is not None:
            return Column(name, station, look_up(numbers, codes))
    level, levels = _levels(texts)
    return Column(name, station, look_up(level, codes), levels)


def as_array(column: Column) -> pa.Array:
    """Return a column as doubles or text, with nulls for what is missing."""
    present = ~np.isnan(column.values)
    if column.levels is None:
        return arrays.from_numpy(column.values, present)
    codes = arrays.from_numpy(np.where(present, column.values, 0).astype(np.int64), present)
    return arrays.strings(column.levels).take(codes)


def is_number(kind: pa.DataType) -> bool:
    """Whether a type holds numbers."""
    return any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    )


def as_floats(values: arrays.Column) -> Floats:
    """Return numbers as doubles, with NaN for null and for infinity."""
    floats = arrays.to_numpy(values.cast(pa.float64(), safe=False))
    infinite = np.isinf(floats)
    return np.where(infinite, np.nan, floats) if infinite.any() else floats


def as_micros(times: arrays.Column) -> Ints:
    """Return timestamps as microseconds since 1970, and 0 for null."""
    return arrays.to_numpy(times.cast(pa.timestamp("us", times.type.tz), safe=False))


def encode(texts: arrays.Column) -> tuple[Ints, pa.Array]:
    """Return each value's place among the distinct values, and those. Null counts as one."""
    encoded = pc.dictionary_encode(arrays.whole(texts), null_encoding="encode")
    return arrays.to_numpy(encoded.indices).astype(np.int64), encoded.dictionary


def changes(codes: Ints) -> Mask:
    """Return which values differ from the one before."""
    changed = np.ones(len(codes), dtype=np.bool_)
    changed[1:] = codes[1:] != codes[:-1]
    return changed


def spans(starts: Ints, counts: Ints) -> Ints:
    """Return the runs of `counts` consecutive numbers from each of `starts`, end to end."""
    shifts: Ints = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    return np.arange(len(shifts)) + shifts


def places_in(values: arrays.Column, among: pa.Array) -> Ints:
    """Return each value's place among distinct values, or -1."""
    return np.nan_to_num(as_floats(pc.index_in(values, value_set=among)), nan=-1).astype(np.int64)


def take[T: (pa.Array, pa.Table)](values: T, rows: Ints) -> T:
    """Return these rows; a null for a negative one."""
    absent = rows < 0
    return values.take(arrays.from_numpy(np.maximum(rows, 0), ~absent if absent.any() else None))


def look_up(table: Floats, codes: Floats) -> Floats:
    """Return the table's entry for each code, and NaN for NaN."""
    return np.append(table, np.nan)[np.nan_to_num(codes, nan=-1).astype(np.int64)]


def shift(name: str, station: str, micros: Floats, timezone: str) -> Column:
    """Return the eight-hour shift that each time falls in."""
    known = ~np.isnan(micros)
    times = np.where(known, micros, 0).astype(np.int64)
    hours = as_floats(pc.hour(arrays.from_numpy(times, known, pa.timestamp("us", timezone))))
    return Column(name, station, (hours - 6) % 24 // 8, SHIFTS, derived=True)


def with_margins(columns: Sequence[Column], tolerances: Tolerances) -> Iterator[Column]:
    """Yield the columns, with distance to the nearer limit in place of any limits among them."""
    by_name = {column.name: column for column in columns}
    for column in columns:
        if column.name.endswith(LIMITS) and column.name.rpartition(".")[0] in by_name:
            continue
        yield column
        given = tolerances.get(column.name, (None, None))
        recorded = [by_name.get(column.name + suffix) for suffix in LIMITS]
        low, high = (
            limit if limit is not None else found.values if found else np.nan
            for limit, found in zip(given, recorded, strict=True)
        )
        if column.levels is None and (any(recorded) or column.name in tolerances):
            margin = np.fmin(column.values - low, high - column.values).round(12)
            yield Column(column.name + MARGIN, column.station, margin, derived=True)


def recorded_names(features: Iterable[str]) -> set[str]:
    """Return the names that must be read to work out these features."""
    bases = {re.sub(r"#\d$", "", name).removesuffix(MARGIN) for name in features}
    return {*features, *(base + suffix for base in bases for suffix in ("", *LIMITS))}


def _levels(texts: pa.Array) -> tuple[Floats, tuple[str, ...]]:
    """Return each text's place among the sorted levels. Of its cases, the first names a level."""
    order = arrays.to_numpy(pc.sort_indices(texts)).astype(np.int64)[
        : len(texts) - texts.null_count
    ]
    ordered = take(texts, order)
    if arrays.to_bytes(ordered)[1].max(initial=0) < 128:
        folded = pc.ascii_lower(ordered)
    else:
        folded = arrays.strings([text.casefold() for text in ordered.to_pylist()])
    place = encode(folded)[0]
    level = np.full(len(texts), np.nan)
    level[order] = place
    firsts = np.flatnonzero(changes(np.maximum.accumulate(place)))
    return level, tuple(take(ordered, firsts).to_pylist())


def _if_numbers(texts: pa.Array) -> Floats | None:
    if try_numbers(texts[:: len(texts) // _MANY_VALUES], usual=".").bad.mean() > 0.2:
        return None
    parsed = try_numbers(texts, usual=".")
    return as_floats(parsed.values) if parsed.bad.mean() < 0.2 else None
