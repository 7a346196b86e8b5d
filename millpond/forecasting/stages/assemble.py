"""From leaves to the histories of all nodes."""

from __future__ import annotations

import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from millpond.forecasting import cleaning
from millpond.forecasting.arrays import Floats, Integers
from millpond.forecasting.hierarchy import key_codes, summing_matrix
from millpond.forecasting.packing import pack, unpack
from millpond.forecasting.periods import DAILY
from millpond.forecasting.stages.plan import Plan

# A node's `repairs` are places in this list.
REPAIRS = (
    "",
    "unknown values filled",
    "outlier replaced",
    "unknown values filled; outlier replaced",
)


def assemble(leaves: pa.Table, plan: Plan) -> list[pa.Table]:
    """Return these leaves cleaned, and then their part of the aggregates above them.

    Cleaning comes first, so that a gap or a typing error never reaches a total. `actuals` are as
    given; in a backtest they run on through the hidden periods.
    """
    layout, calendar = plan.layout, plan.calendar
    values = plan.unpack(leaves["values"])
    actuals = values[:, :, 0 if plan.backtest else -plan.recent :].copy()
    history = np.ascontiguousarray(values[:, :, : calendar.length])
    holidays = np.zeros(calendar.length, bool)
    if calendar.frequency == DAILY and calendar.workdays is not None:
        holidays = calendar.workdays[: calendar.length] == 0
    gappy, spiky = cleaning.clean(
        history.reshape(-1, calendar.length), calendar.frequency, holidays
    )
    keys, depth, parts = leaves.select(layout.slots), np.zeros(len(leaves), np.int32), []
    for structure, rows in layout.by_structure(keys):
        *above, depth[rows] = layout.depths(structure)
        if not above:
            continue
        own = keys.take(rows)
        levels = [(*layout.by_slots, *layout.levels[each]) for each in above]
        sums = summing_matrix(key_codes(own, layout.slots), levels, len(rows))
        level, firsts = sums.indptr[:-1] // len(rows), own.take(sums.indices[sums.indptr[:-1]])
        named = {
            slot: pc.if_else(np.array([slot in each for each in levels])[level], firsts[slot], None)
            for slot in layout.slots
        }
        summed = _sum(sums, actuals[rows]), _sum(sums, history[rows])
        parts.append(_nodes(pa.table(named), np.array(above)[level], *summed, plan))
    repairs = (gappy + 2 * spiky).astype(np.uint8).reshape(len(leaves), -1)
    return [_nodes(keys, depth, actuals, history, plan, repairs), *parts]


def add_up(parts: pa.Table, plan: Plan) -> pa.Table:
    """Join the parts that `assemble` gave. All parts of an aggregate must be among them."""
    slots = plan.layout.slots
    sums = summing_matrix(key_codes(parts, slots), [slots], len(parts))
    firsts = parts.select([*slots, "depth"]).take(sums.indices[sums.indptr[:-1]])
    actuals, history = (_sum(sums, unpack(parts[name])) for name in ("actuals", "history"))
    return _nodes(firsts, firsts["depth"].to_numpy(), actuals, history, plan)


def _nodes(
    keys: pa.Table,
    depth: Integers,
    actuals: Floats,
    history: Floats,
    plan: Plan,
    repairs: Integers | None = None,
) -> pa.Table:
    """Return rows for nodes. Only leaves have `repairs`."""
    none = np.zeros((len(depth), len(plan.layout.measures)), np.uint8)
    columns = {
        "depth": depth.astype(np.int32),
        "leaf": np.full(len(depth), repairs is not None),
        "lot": _lots(keys, plan.layout.slots, len(depth)),
        "repairs": pack(none if repairs is None else repairs),
    }
    return plan.table("assemble", keys, **columns, actuals=pack(actuals), history=pack(history))


def _sum(sums: sparse.csr_array, values: Floats) -> Floats:
    """A sum is NaN only where all of its terms are."""
    values = values.reshape(len(values), -1)
    unknown = np.isnan(values)
    totals: Floats = sums @ np.where(unknown, 0, values)
    if unknown.any():
        totals[sums @ ~unknown == 0] = np.nan
    return totals


def _lots(nodes: pa.Table, slots: list[str], count: int) -> Integers:
    """Draw a lot for each node from its keys alone, so that both engines take the same sample."""
    lots = np.zeros(count, np.uint64)
    for slot in slots:
        encoded = pc.dictionary_encode(pc.fill_null(nodes[slot], "")).combine_chunks()
        hashes = [zlib.crc32(text.encode()) for text in encoded.dictionary.to_pylist()]
        lots ^= np.array(hashes, np.uint64)[encoded.indices.to_numpy()]
        for _ in range(2):
            lots *= np.uint64(0x9E3779B97F4A7C15)
            lots ^= lots >> np.uint64(29)
    return lots.view(np.int64)
