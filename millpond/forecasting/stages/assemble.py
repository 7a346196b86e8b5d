"""From the leaves of a hierarchy to the histories of all its nodes."""

from __future__ import annotations

import zlib
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.forecasting import cleaning, hierarchy
from millpond.forecasting.arrays import Floats
from millpond.forecasting.hierarchy import Hierarchy, Structure
from millpond.forecasting.layout import ANY, Layout
from millpond.forecasting.ledger import COUNTS
from millpond.forecasting.packing import pack, unpack
from millpond.forecasting.periods import DAILY
from millpond.forecasting.stages.checks import refuse_respelled_keys, refuse_subtotals
from millpond.forecasting.stages.plan import Plan


def assemble(leaves: pa.Table, plan: Plan) -> pa.Table:
    """Clean one hierarchy's leaves and sum them. Return a row for each measure and node.

    Cleaning comes first, so that a gap or a typing error never reaches a total. `actuals` are as
    given; in a backtest they run on through the hidden periods.
    """
    layout, calendar = plan.layout, plan.calendar
    leaves = _distinct_leaves(leaves, layout)
    tree = hierarchy_of(leaves, layout)
    values = unpack(leaves["values"]).reshape(len(leaves), len(layout.measures), -1)
    counts = {name: np.pad(leaves[name].to_numpy(), (tree.aggregates, 0)) for name in COUNTS}
    holidays = np.zeros(calendar.length, bool)
    if calendar.frequency == DAILY and calendar.workdays is not None:
        holidays = calendar.workdays[: calendar.length] == 0
    refuse_respelled_keys(leaves, layout, values[:, 0])
    if tree.aggregates:
        refuse_subtotals(leaves, layout, values[:, 0])
    tables = []
    for measure in range(len(layout.measures)):
        actuals = _with_sums(tree, values[:, measure, 0 if plan.backtest else -plan.recent :])
        history = np.ascontiguousarray(values[:, measure, : calendar.length])
        gappy, spiky = cleaning.clean(history, calendar.frequency, holidays)
        notes = [
            "",
            "unknown values filled",
            "outlier replaced",
            "unknown values filled; outlier replaced",
        ]
        history = _with_sums(tree, history)
        columns = {
            **{name: count * (measure == 0) for name, count in counts.items()},
            "row": np.arange(len(history), dtype=np.int32) + measure * len(history),
            "status": pa.array(notes).take(np.pad(gappy + 2 * spiky, (tree.aggregates, 0))),
            "actuals": pack(actuals),
            "history": pack(history),
            "lot": _lots(tree.nodes, layout, measure),
        }
        tables.append(plan.table("assemble", tree.nodes, **columns))
    return pa.concat_tables(tables)


def _structure(rows: pa.Table, layout: Layout) -> tuple[Structure, dict[str, str]]:
    structure = layout.structure_of(rows["k0"][0].as_py() if layout.by else ANY)
    return structure, dict(zip(layout.keys, layout.slots, strict=True))


def _distinct_leaves(leaves: pa.Table, layout: Layout) -> pa.Table:
    """Sort the leaves, and add together those that differ only in keys of other structures."""
    structure, slot_of = _structure(leaves, layout)
    codes = [hierarchy.sorted_codes(leaves[slot_of[key]]) for key in structure.keys]
    leaf = hierarchy.combine(codes, len(leaves))
    if (np.diff(leaf) > 0).all():
        return leaves
    leaves = leaves.take(np.argsort(leaf, kind="stable"))
    firsts = np.flatnonzero(np.diff(np.sort(leaf), prepend=-1))
    if len(firsts) == len(leaves):
        return leaves
    values = unpack(leaves["values"])
    summed = np.add.reduceat(np.nan_to_num(values), firsts)
    summed[np.logical_and.reduceat(np.isnan(values), firsts)] = np.nan
    return leaves.take(firsts).drop_columns("values").append_column("values", pack(summed))


def hierarchy_of(leaves: pa.Table, layout: Layout) -> Hierarchy:
    structure, slot_of = _structure(leaves, layout)
    chains = tuple(tuple(slot_of[key] for key in chain) for chain in structure.chains)
    names = dict(zip(layout.slots, layout.labels, strict=True))
    fixed = tuple(layout.slots[: len(layout.by)])
    return hierarchy.build(
        leaves.select(layout.slots), replace(structure, chains=chains), fixed, names
    )


def _with_sums(tree: Hierarchy, leaves: Floats) -> Floats:
    """Put the aggregates above the leaves. One is NaN only where all of its leaves are."""
    if not tree.aggregates:
        return leaves.copy()
    nodes = np.empty((tree.aggregates + len(leaves), leaves.shape[1]))
    nodes[tree.aggregates :] = leaves
    for first in range(0, leaves.shape[1], 16):  # In strips, to keep the copies small.
        strip = leaves[:, first : first + 16]
        unknown = np.isnan(strip)
        sums = tree.sums @ np.where(unknown, 0, strip)
        if unknown.any():
            sums[tree.sums @ (1.0 - unknown) == 0] = np.nan
        nodes[: tree.aggregates, first : first + 16] = sums
    return nodes


def _lots(nodes: pa.Table, layout: Layout, measure: int) -> np.ndarray:
    """Draw a lot for each node from its keys alone, so that both engines take the same sample."""
    lots = np.full(len(nodes), measure, np.uint64)
    for slot in layout.slots:
        encoded = pc.dictionary_encode(pc.fill_null(nodes[slot], "")).combine_chunks()
        hashes = [zlib.crc32(text.encode()) for text in encoded.dictionary.to_pylist()]
        lots ^= np.array(hashes, np.uint64)[encoded.indices.to_numpy()]
        for _ in range(2):
            lots *= np.uint64(0x9E3779B97F4A7C15)
            lots ^= lots >> np.uint64(29)
    return lots.view(np.int64)
