"""From histories to base forecasts."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.forecasting import selection
from millpond.forecasting.packing import pack, unpack
from millpond.forecasting.stages.plan import Plan

# Reconciliation weighs series by this many recent errors: five years of months.
_ERROR_PERIODS = 60


def fit_nodes(nodes: pa.Table, plan: Plan) -> pa.Table:
    """Add each row's base forecast, its interval's half-width (`reach`) and its recent errors."""
    history, recipe = unpack(nodes["history"]), plan.recipe
    fits = selection.fit(history, plan.calendar, recipe)
    assert recipe.widths is not None
    negative = (history < 0).any(axis=1)
    if not plan.backtest:  # A lone credit note may have been cleaned away.
        negative |= (unpack(nodes["actuals"]) < 0).any(axis=1)
    columns = {
        "status": join_notes(pa.array(fits.status, pa.string()), nodes["status"]),
        "model": pa.array(fits.model, pa.string()),
        "unsigned": ~negative,
        "mean": pack(fits.mean),
        "reach": pack(fits.spread * recipe.widths[fits.kinds]),
        "errors": pack(fits.errors[:, -_ERROR_PERIODS:].astype(np.float32)),
    }
    return plan.table("fit", nodes, **columns)


def join_notes(first: pa.ChunkedArray, second: pa.ChunkedArray) -> pa.ChunkedArray:
    """Join two columns of notes, leaving out the empty ones."""
    both = pc.binary_join_element_wise(first, second, "; ")
    return pc.if_else(pc.equal(first, ""), second, pc.if_else(pc.equal(second, ""), first, both))


def batch_rows(plan: Plan) -> int:
    """How many series to fit at once: enough to hide Python's overhead, within the cache."""
    return max(150_000 // (plan.calendar.length + 2 * plan.calendar.horizon), 16)
