"""From histories to base forecasts."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.forecasting import selection
from millpond.forecasting.arrays import Floats
from millpond.forecasting.packing import pack, unpack
from millpond.forecasting.stages.assemble import REPAIRS
from millpond.forecasting.stages.plan import Plan

# Reconciliation weighs series by this many recent errors: five years of months.
_ERROR_PERIODS = 60


def fit_nodes(nodes: pa.Table, plan: Plan) -> pa.Table:
    """Add each series' base forecast, its interval's half-width (`reach`) and its recent errors.

    `doubt` is the first step's reach and the largest. `correlations` are those between the errors
    of each ratio's two parts.
    """
    count, recipe = len(nodes), plan.recipe
    history = unpack(nodes["history"]).reshape(-1, plan.calendar.length)
    fits = selection.fit(history, plan.calendar, recipe)
    assert recipe.widths is not None
    negative = (history < 0).any(axis=1)
    if not plan.backtest:  # A lone credit note may have been cleaned away.
        negative |= (plan.unpack(nodes["actuals"]) < 0).any(axis=2).ravel()
    reach = fits.spread * recipe.widths[fits.kinds]
    errors = fits.errors[:, -_ERROR_PERIODS:].reshape(count, len(plan.layout.measures), -1)
    repairs = pa.array(REPAIRS).take(unpack(nodes["repairs"], np.uint8).ravel())
    ends = np.arange(count + 1, dtype=np.int32) * len(plan.layout.measures)
    correlations = [
        np.zeros(count)
        if kpi.denominator is None
        else _correlation(errors[:, kpi.numerator], errors[:, kpi.denominator])
        for kpi in plan.layout.kpis
    ]
    texts = {
        "status": join_notes(pa.array(fits.status, pa.string()), repairs),
        "model": pa.array(fits.model, pa.string()),
    }
    numbers = {
        "unsigned": ~negative,
        "mean": fits.mean,
        "reach": reach,
        "doubt": np.column_stack([reach[:, 0], reach.max(axis=1)]),
        "errors": errors.astype(np.float32),
        "correlations": np.column_stack(correlations),
    }
    return plan.table(
        "fit",
        nodes,
        **{name: pa.ListArray.from_arrays(ends, each) for name, each in texts.items()},
        **{name: pack(each.reshape(count, -1)) for name, each in numbers.items()},
    )


def join_notes(first: pa.Array, second: pa.Array) -> pa.Array:
    """Join two columns of notes, leaving out the empty ones."""
    both = pc.binary_join_element_wise(first, second, "; ")
    return pc.if_else(pc.equal(first, ""), second, pc.if_else(pc.equal(second, ""), first, both))


def batch_rows(plan: Plan) -> int:
    """How many nodes to fit at once: enough to hide Python's overhead, within the cache."""
    series = max(150_000 // (plan.calendar.length + 2 * plan.calendar.horizon), 16)
    return max(series // len(plan.layout.measures), 1)


def _correlation(first: Floats, second: Floats) -> Floats:
    first, second = np.nan_to_num(first), np.nan_to_num(second)
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.asarray((first * second).sum(axis=1) / norms.clip(1e-300))
