"""From rows of amounts to one history a leaf, by the rules of a ledger."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.errors import InputError
from millpond.core.tables import arrays, parse_numbers
from millpond.core.tables.columns import Options
from millpond.core.tables.date_spellings import spelling_of
from millpond.core.tables.threads import in_threads
from millpond.forecasting.arrays import Flags, Floats, Integers, kernel
from millpond.forecasting.dating import Activity
from millpond.forecasting.hierarchy import combine, key_codes, sorted_codes
from millpond.forecasting.layout import BLANK, Layout, Reading
from millpond.forecasting.packing import pack
from millpond.forecasting.periods import Calendar, Days
from millpond.forecasting.stages.plan import COUNTS, Plan

MAX_CELLS = 1_000_000_000
_NOTHING = "The table has no numbers to forecast."
_ABSENT, _EMPTY, _NUMBER = range(3)
_RATIO = re.compile(
    r"(^|[^a-z])(yield|margin|ratio|rate|share|pct|percent(age)?|oee|fpy)s?($|[^a-z])|%"
)


def read_days(column: pa.ChunkedArray, name: str, reading: Reading) -> tuple[Days, Integers]:
    """Return each time's day, and its second within that day, on the local clock."""
    options = Options(
        timezone=reading.timezone or getattr(column.type, "tz", None) or "UTC",
        day_first=reading.day_first,
        fiscal_year_start=reading.fiscal_year_start,
    )
    times = options.parse_times(column, lambda _: f"The column '{name}'")
    if times.null_count:
        raise no_time(name)
    seconds = pc.local_timestamp(times).to_numpy().astype("M8[s]")
    days = seconds.astype("M8[D]")
    return days, (seconds - days).astype(np.int64)


def read_periods(column: pa.ChunkedArray, name: str, reading: Reading, calendar: Calendar) -> Days:
    """Return a day in each period that the user names. A whole year is not its January."""
    frequency = calendar.frequency
    for text in filter(None, pc.unique(column.cast(pa.string())).to_pylist()):
        spelling = spelling_of(text.strip())
        if spelling and spelling.days > (frequency.days or 31 * frequency.months):
            raise InputError(
                f"The {name} '{text}' is longer than one of the forecast's. Name a single "
                f"{frequency.noun}, as in {calendar.dates[calendar.length]}."
            )
    return read_days(column, name, reading)[0]


def no_time(name: str | None) -> InputError:
    return InputError(f"A row has no '{name}'. Fill it in, or remove the row if it is a total.")


def encode(column: pa.ChunkedArray) -> tuple[pa.ChunkedArray, Integers]:
    """Return a column's distinct values, null among them, and each row's place in those."""
    if pa.types.is_dictionary(column.type):  # Such as a pandas category.
        column = column.cast(column.type.value_type)
    if pa.types.is_null(column.type):
        column = column.cast(pa.string())
    encoded = pc.dictionary_encode(column, "encode").combine_chunks()
    return pa.chunked_array([encoded.dictionary]), arrays.to_numpy(encoded.indices)


@kernel
def tally(when: Integers, amounts: Floats, numbers: Floats, sizes: Floats) -> None:
    """Count the numbers at each time, and add up their sizes."""
    for row in range(len(amounts)):
        if not np.isnan(amounts[row]):
            numbers[when[row]] += 1
            sizes[when[row]] += abs(amounts[row])


def by_day(days: Days, seconds: Integers, numbers: Floats, sizes: Floats) -> Activity:
    """Gather what is known of each time by day.

    Days before the first number and after the last are left out: they are a template's.
    """
    if not numbers.any():
        raise InputError(_NOTHING)
    kept = (days >= days[numbers > 0].min()) & (days <= days[numbers > 0].max())
    distinct, which = np.unique(days[kept], return_inverse=True)
    closing = np.zeros(len(distinct), np.int64)
    np.maximum.at(closing, which, seconds[kept])
    return Activity(distinct, closing, *(np.bincount(which, x[kept]) for x in (numbers, sizes)))


def read_amounts(column: pa.ChunkedArray, name: str, reading: Reading) -> Floats:
    if pa.types.is_boolean(column.type) or pa.types.is_null(column.type):
        column = column.cast(pa.float64())
    numbers = parse_numbers(
        column, decimal=reading.decimal, locate=lambda row: f"The column '{name}', row {row + 1}"
    )
    return np.require(arrays.to_numpy(numbers), np.float64, ["C", "W"])


def find_leaves(table: pa.Table, layout: Layout) -> tuple[pa.Table, Integers]:
    """Return the distinct keys in order, and each row's place among them."""
    if not len(table):
        raise InputError(_NOTHING)
    read = list(in_threads(_read_key, table.select(layout.keys).columns))
    leaf = combine([codes for _, codes in read], len(table))
    rows = np.zeros(leaf.max() + 1, np.int64)
    rows[leaf] = np.arange(len(leaf))
    keys = pa.table([labels.take(codes[rows]) for labels, codes in read], layout.slots)
    if len(layout.structures) == 1:
        return keys, leaf
    # Rows that differ only in the keys of other companies' structures are one leaf.
    for place, slot in enumerate(layout.slots):
        usual, exceptions = layout.users_of(slot)
        used = pc.not_equal(pc.is_in(keys["k0"], pa.array(exceptions, pa.string())), usual)
        keys = keys.set_column(place, slot, pc.if_else(used, keys[slot], None))
    merged = combine(key_codes(keys, layout.slots).values(), len(keys))
    return keys.take(np.unique(merged, return_index=True)[1]), merged[leaf]


def _read_key(column: pa.ChunkedArray) -> tuple[pa.ChunkedArray, Integers]:
    """Return a key's labels in order, and each row's place among them."""
    written, which = encode(column)
    texts = pc.utf8_trim_whitespace(written.cast(pa.string()))
    texts = pc.if_else(pc.fill_null(pc.equal(texts, ""), True), BLANK, texts)
    ranks = sorted_codes(texts)
    return texts.take(np.unique(ranks, return_index=True)[1]), ranks[which]


def post(
    keys: pa.Table, leaf: Integers, period: Integers, amounts: list[Floats], plan: Plan
) -> pa.Table:
    """Sum rows into `values`: each measure's history, NaN where unknown or before the first row.

    `active` has a bit for each period with an amount. `size` weighs the periods unequally, so that
    a leaf's equals the sum of some others' only if its history does.
    """
    layout, calendar = plan.layout, plan.calendar
    shape = len(amounts), int(leaf.max()) + 1, calendar.length
    if np.prod(shape) > MAX_CELLS:
        raise InputError(
            f"{shape[1]:,} series of {shape[2]:,} {calendar.frequency.noun}s are over the limit of "
            f"{MAX_CELLS:,} values. Sum to a longer period with --frequency, or split the input."
        )
    values = np.zeros((shape[1], shape[0], shape[2]))
    counts = np.zeros((shape[1], len(COUNTS)), np.int32)
    leaf, period = leaf.astype(np.int32, copy=False), period.astype(np.int32, copy=False)
    for measure, column in enumerate(amounts):
        column = np.require(column, np.float64, ["C", "W"])
        _post(leaf, period, column, calendar.missed, measure, values, counts)
        if layout.totals or counts[:, 2].any():
            _refuse_summed_ratio(layout.measures[measure], column)
    first = np.where(np.isnan(values[:, 0]), 0, values[:, 0])
    columns = {
        **dict(zip(COUNTS, counts.T.copy(), strict=True)),
        "size": first @ np.sqrt(np.linspace(1, 2, calendar.length)),
        "active": pack(np.packbits(first != 0, axis=1)),
    }
    return plan.table("ledger", keys, **columns, values=pack(values))


def _refuse_summed_ratio(name: str, amounts: Floats) -> None:
    """Stop before adding up a column whose name and size both say that it is a ratio."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    limit = 100 if re.search("%|pct|percent|yield|oee|fpy", words) else 1
    if _RATIO.search(words) and not (np.abs(amounts) > limit).any():
        raise InputError(
            f"'{name}' looks like a ratio, which can't be summed. Give its numerator and "
            "denominator, as in --value good/total. If it is an amount, rename the column."
        )


@kernel
def _post(
    leaves: Integers,
    periods: Integers,
    amounts: Floats,
    missed: Flags,
    measure: int,
    values: Floats,
    counts: Integers,
) -> None:
    length = values.shape[2]
    seen = np.zeros((len(values), length), np.uint8)
    for row in range(len(amounts)):
        leaf, period = leaves[row], periods[row]
        if 0 <= period < length:
            counts[leaf, 2] += seen[leaf, period] != _ABSENT and measure == 0
            if np.isfinite(amounts[row]):
                values[leaf, measure, period] += amounts[row]
                seen[leaf, period] = _NUMBER
            else:
                seen[leaf, period] = max(seen[leaf, period], _EMPTY)
    for leaf in range(len(values)):
        started = False
        for period in range(length):
            if seen[leaf, period] == _NUMBER:
                started = True
            elif not started or seen[leaf, period] == _EMPTY or missed[period]:
                values[leaf, measure, period] = np.nan
                counts[leaf, 1] += started
            else:
                counts[leaf, 0] += 1
