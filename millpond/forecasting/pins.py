"""Values that a controller has fixed. The leaves under a pin move in proportion to their size."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from millpond.core.errors import InputError
from millpond.core.tables import find_column, match_column
from millpond.forecasting.arrays import Flags, Floats, Integers
from millpond.forecasting.hierarchy import TOTAL
from millpond.forecasting.layout import RESERVED, Layout
from millpond.forecasting.ledger import read_amounts, read_periods
from millpond.forecasting.periods import Calendar

MAX_PINS = 200_000
_TOLERANCE = 1e-14


@dataclass(frozen=True)
class Pins:
    """One hierarchy's pins on one measure."""

    nodes: Integers
    steps: Integers
    values: Floats
    names: list[str]


def read_pins(
    table: pa.Table, layout: Layout, calendar: Calendar
) -> dict[tuple[str, ...], pa.Table]:
    """Check overrides. Return each hierarchy's: the keys, `measure`, `step`, `value` and `name`."""
    if len(table) > MAX_PINS:
        raise InputError(f"There are {len(table):,} overrides; the limit is {MAX_PINS:,}.")
    names = table.column_names

    def column(wanted: str, *others: str | None) -> str:
        found = (match_column(names, name) for name in (wanted, *others) if name)
        return next((name for name in found if name), None) or find_column(names, wanted)

    period, value = column("period", layout.time), column("forecast", "value", *layout.measures)
    keys = [match_column(names, label) for label in layout.labels]
    known = {period, value, *keys, "kpi", "note", "comment", *RESERVED}
    if strange := [name for name in names if name not in known and name.lower() not in known]:
        raise InputError(
            f"The overrides have a column '{strange[0]}', which is no key of this forecast. "
            "Call a column of remarks 'note'."
        )
    values = read_amounts(table[value], value, layout.reading)
    days = read_periods(table[period], period, replace(layout.reading, timezone=None), calendar)
    steps = calendar.locate(days) - calendar.length
    if (outside := (steps < 0) | (steps >= calendar.horizon)).any():
        first, last = calendar.dates[calendar.length], calendar.dates[-1]
        raise InputError(f"An override is for {days[outside][0]}, outside {first} to {last}.")
    if np.isnan(values).any():
        raise InputError(f"The override for {days[np.isnan(values)][0]} has no value.")
    texts = [
        [(text and text.strip()) or None for text in table[key].cast(pa.string()).to_pylist()]
        if key
        else [None] * len(table)
        for key in keys
    ]
    labels = [
        f"{' / '.join(filter(None, row)) or TOTAL} on {day}"
        for day, *row in zip(days, *texts, strict=True)
    ]
    columns = {
        slot: pa.array(text, pa.string()) for slot, text in zip(layout.slots, texts, strict=True)
    }
    columns |= {"measure": _measures(table, layout), "step": steps, "value": values, "name": labels}
    pins = pa.table(columns)
    groups: dict[tuple[str, ...], list[int]] = {}
    for row in range(len(pins)):
        groups.setdefault(tuple(text[row] or "" for text in texts[: len(layout.by)]), []).append(
            row
        )
    return {group: pins.take(rows) for group, rows in groups.items()}


def _measures(table: pa.Table, layout: Layout) -> list[int]:
    named = match_column(table.column_names, "kpi") and not match_column(layout.labels, "kpi")
    if len(layout.measures) == 1 and not named:
        return [0] * len(table)
    names = table[find_column(table.column_names, "kpi")].to_pylist()
    found = {name: match_column(layout.measures, str(name)) for name in names}
    for name in (name for name in found if not found[name]):
        raise InputError(
            f"The kpi '{name}' can't be pinned. Pin one of: {', '.join(layout.measures)}."
        )
    return [layout.measures.index(found[name]) for name in names]


def locate(pins: pa.Table, keys: pa.Table, places: Integers) -> dict[int, Pins]:
    """Return each measure's pins. The node with the keys in row i is number `places[i]`."""

    def identity(table: pa.Table) -> pa.ChunkedArray:
        parts = [pa.repeat("", len(table)), *(table[slot] for slot in keys.column_names)]
        return pc.binary_join_element_wise(*parts, "\x1f", null_handling="replace")

    found = pc.index_in(identity(pins), identity(keys))
    names = pins["name"].to_pylist()
    if found.null_count:
        raise InputError(
            f"The override for {names[found.to_pylist().index(None)]} matches no series. "
            "Give its keys as in the forecast, parents included."
        )
    measure, step, value = (pins[name].to_numpy() for name in ("measure", "step", "value"))
    nodes, rows = places[found.to_numpy()], {each: measure == each for each in np.unique(measure)}
    return {
        int(each): Pins(nodes[own], step[own], value[own], np.array(names, object)[own].tolist())
        for each, own in rows.items()
    }


def honour(pins: Pins, sums: sparse.csr_array, leaves: Floats, unsigned: Flags) -> None:
    """Move `leaves` in place until they add up to every pin. `unsigned` ones stay at or over 0."""
    members = sparse.vstack([sums, sparse.eye_array(len(leaves), format="csr")], "csr")
    for step in np.unique(pins.steps):
        here = np.flatnonzero(pins.steps == step)
        rows, wanted = members[pins.nodes[here]], pins.values[here]
        under = np.unique(rows.indices)
        rows = rows[:, under]
        start = leaves[under, step]
        small = (np.abs(wanted) < 2) & (wanted != wanted.round()) & (rows @ np.abs(start) > 200)
        for pin in here[small]:
            raise InputError(
                f"The override for {pins.names[pin]}, {pins.values[pin]:g}, looks like a "
                "percentage. Give the amount itself."
            )
        leaves[under, step] = _nearest(rows, wanted, start, unsigned[under])
        misses = np.abs(rows @ leaves[under, step] - wanted)
        if (wrong := misses > 1e-9 * (rows @ np.abs(start) + np.abs(wanted))).any():
            shown = "; ".join(f"{pins.names[i]} = {pins.values[i]:,.10g}" for i in here[wrong][:6])
            raise InputError(
                f"These overrides can't all hold: {shown}. Parts must add up to their total, "
                "and a series that was never negative can't become so."
            )


def _nearest(rows: sparse.csr_array, wanted: Floats, start: Floats, unsigned: Flags) -> Floats:
    """Minimise Σ (x − start)² / |start| where rows·x = wanted, by Newton's method on the dual.

    For multipliers λ the best x is start + weights·rowsᵀ·λ, cut off at zero where unsigned.
    """
    from scipy.sparse.linalg import spsolve

    # A leaf at zero moves only if nothing else can.
    weights = np.abs(start) + 1e-12 * (np.abs(start).max() or 1)
    floor = np.where(unsigned, 0, -np.inf)
    reach, free = rows @ weights, start
    for _ in range(100):
        misses = wanted - rows @ np.maximum(free, floor)
        if (np.abs(misses) <= _TOLERANCE * (reach + np.abs(wanted))).all():
            break
        curvature = rows @ sparse.diags_array(weights * (free >= floor)) @ rows.T
        change = spsolve((curvature + sparse.diags_array(1e-13 * reach)).tocsc(), misses)
        move = weights * (rows.T @ change)
        # Shorten a step that overshoots: the dual's slope along it must not turn downhill.
        for _ in range(60):
            if change @ (wanted - rows @ np.maximum(free + move, floor)) >= -1e-3 * (
                change @ misses
            ):
                break
            move /= 2
        free = free + move
    moved = np.maximum(free, floor)
    # What is left of a leaf that went to zero, or stayed there, is rounding.
    dust = 1e-11 * np.where(start == 0, np.abs(moved).max(), np.abs(start))
    return np.where(np.abs(moved) < dust, 0, moved)
