"""From rows of amounts to one history a leaf, by the rules of a ledger."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.errors import InputError
from millpond.core.tables import parse_numbers, parse_times
from millpond.forecasting.arrays import Flags, Floats, Integers, kernel
from millpond.forecasting.hierarchy import combine, sorted_codes
from millpond.forecasting.layout import Layout, refuse_summed_ratio
from millpond.forecasting.packing import pack
from millpond.forecasting.periods import Calendar, Days

BLANK = "(blank)"
MAX_CELLS = 1_000_000_000
# For each leaf: periods taken as zero, periods unknown, and rows added to an earlier one.
COUNTS = ("zeros", "unknowns", "repeats")
_NOTHING = "The table has no numbers to forecast."
_ABSENT, _EMPTY, _NUMBER = range(3)


def read_days(
    column: pa.ChunkedArray, name: str, timezone: str | None, day_first: bool | None
) -> tuple[Days, Integers]:
    """Return each time's day, and its second within that day, on the local clock."""
    zone = timezone or getattr(column.type, "tz", None) or "UTC"
    times = parse_times(
        column, timezone=zone, day_first=day_first, locate=lambda _: f"The column '{name}'"
    )
    if times.null_count:
        raise no_time(name)
    seconds = pc.local_timestamp(times).to_numpy().astype("M8[s]")
    days = seconds.astype("M8[D]")
    return days, (seconds - days).astype(np.int64)


def no_time(name: str | None) -> InputError:
    return InputError(f"A row has no '{name}'. Fill it in, or remove the row if it is a total.")


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column without its dictionary, such as a pandas category has."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def distinct_days(days: Days, seconds: Integers, filled: Flags) -> tuple[Days, Integers]:
    """Return the days in order, each with the latest second that it was seen at.

    Days after the last one that is `filled` with a number are left out: they are a template's.
    """
    if not filled.any():
        raise InputError(_NOTHING)
    kept = (days >= days[filled].min()) & (days <= days[filled].max())
    days, seconds = days[kept], seconds[kept]
    distinct, which = np.unique(days, return_inverse=True)
    closing = np.zeros(len(distinct), np.int64)
    np.maximum.at(closing, which, seconds)
    return distinct, closing


def read_amounts(column: pa.ChunkedArray, name: str) -> Floats:
    if pa.types.is_boolean(column.type) or pa.types.is_null(column.type):
        column = column.cast(pa.float64())
    numbers = parse_numbers(column, locate=lambda row: f"The column '{name}', row {row + 1}")
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


def find_leaves(table: pa.Table, layout: Layout) -> tuple[pa.Table, Integers]:
    """Return the distinct keys in order, and each row's place among them."""
    if not len(table):
        raise InputError(_NOTHING)
    codes, labels = [], []
    for key in layout.keys:
        encoded = pc.dictionary_encode(plain(table[key]), "encode").combine_chunks()
        texts = pc.utf8_trim_whitespace(encoded.dictionary.cast(pa.string()))
        texts = pc.if_else(pc.fill_null(pc.equal(texts, ""), True), BLANK, texts)
        ranks = sorted_codes(pa.chunked_array([texts]))
        codes.append(ranks[pc.fill_null(encoded.indices, 0).to_numpy()])
        labels.append(texts.take(np.unique(ranks, return_index=True)[1]))
    leaf = combine(codes, len(table))
    rows = np.zeros(leaf.max() + 1, np.int64)
    rows[leaf] = np.arange(len(leaf))
    keys = [label.take(code[rows]) for label, code in zip(labels, codes, strict=True)]
    return pa.table(keys, layout.slots), leaf


def post(
    keys: pa.Table,
    leaf: Integers,
    period: Integers,
    amounts: list[Floats],
    layout: Layout,
    calendar: Calendar,
) -> pa.Table:
    """Sum rows into `values`: each measure's history, NaN where unknown or before the first row."""
    shape = len(amounts), int(leaf.max()) + 1, calendar.length
    if np.prod(shape) > MAX_CELLS:
        raise InputError(
            f"{shape[1]:,} series of {shape[2]:,} {calendar.frequency.noun}s are over the limit of "
            f"{MAX_CELLS:,} values. Sum to a longer period with --frequency, or split the input."
        )
    values = np.zeros((shape[1], shape[0], shape[2]))
    counts = np.zeros((shape[1], len(COUNTS)), np.int32)
    leaf, period = leaf.astype(np.int32), period.astype(np.int32)
    for measure, column in enumerate(amounts):
        column = np.require(column, np.float64, ["C", "W"])
        _post(leaf, period, column, calendar.missed, measure, values, counts)
        if layout.totals or counts[:, 2].any():
            refuse_summed_ratio(layout.measures[measure], column)
    columns = dict(zip(keys.column_names, keys.columns, strict=True))
    columns |= {name: counts[:, place] for place, name in enumerate(COUNTS)}
    return pa.table({**columns, "values": pack(values.reshape(shape[1], -1))})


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
