"""From base forecasts to the ones that are reported: coherent, pinned and with intervals."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.forecasting import pins
from millpond.forecasting.arrays import Floats
from millpond.forecasting.hierarchy import Hierarchy
from millpond.forecasting.layout import Kpi
from millpond.forecasting.ledger import COUNTS
from millpond.forecasting.packing import pack, unpack
from millpond.forecasting.reconcile import reconcile
from millpond.forecasting.stages.assemble import hierarchy_of
from millpond.forecasting.stages.fit import join_notes
from millpond.forecasting.stages.plan import Plan

OK = "ok"


def settle(fitted: pa.Table, plan: Plan) -> pa.Table:
    """Reconcile one hierarchy, whose rows are in order. Return a row for each KPI and node."""
    layout = plan.layout
    count = len(fitted) // len(layout.measures)
    is_leaf = pc.equal(fitted["level"][:count], fitted["level"][-1])
    tree = hierarchy_of(fitted[count - pc.sum(is_leaf).as_py() : count], layout)
    measures = [
        _settle_measure(fitted.slice(measure * count, count), tree, measure, plan)
        for measure in range(len(layout.measures))
    ]
    settled = pa.concat_tables(_kpi(kpi, measures, plan) for kpi in layout.kpis)
    # Counts belong to the hierarchy, so they stand once, in the first KPI's rows.
    once = {name: np.pad(fitted[name][:count], (0, len(settled) - count)) for name in COUNTS}
    once["pins"] = np.pad([sum(each.pins for each in measures)], (0, len(settled) - 1))
    return plan.table("settle", settled, row=np.arange(len(settled), dtype=np.int32), **once)


@dataclass(frozen=True)
class _Measure:
    rows: pa.Table
    forecast: Floats
    status: pa.ChunkedArray
    pins: int


def _settle_measure(rows: pa.Table, tree: Hierarchy, measure: int, plan: Plan) -> _Measure:
    forecast, status, count = unpack(rows["mean"]), rows["status"], tree.aggregates
    unsigned = rows["unsigned"].to_numpy()[count:]
    leaves = forecast[count:]
    if count and plan.method != "none":
        errors = unpack(rows["errors"], np.float32)
        leaves[:] = reconcile(plan.method, tree.sums, forecast, unpack(rows["reach"]), errors)
        np.maximum(leaves, 0, out=leaves, where=unsigned[:, None])
    own = _own_pins(rows, measure, plan)
    if own:
        pins.honour(own, tree, leaves, unsigned)
        status = join_notes(
            pa.array(["", "pinned"]).take(np.bincount(own.nodes, minlength=len(rows)).clip(max=1)),
            status,
        )
    if plan.method != "none":
        forecast[:count] = tree.sums @ leaves
    if own:  # As typed, not off in the last digit.
        forecast[own.nodes, own.steps] = own.values
    return _Measure(rows, forecast, status, len(own.nodes) if own else 0)


def _own_pins(rows: pa.Table, measure: int, plan: Plan) -> pins.Pins | None:
    if plan.pins is None:
        return None
    mine = pc.field("measure") == measure
    for slot in plan.layout.slots[: len(plan.layout.by)]:
        mine &= pc.field(slot) == rows[slot][0]
    own = plan.pins.filter(mine)
    return pins.locate(own, rows, plan.layout.slots) if len(own) else None


def _kpi(kpi: Kpi, measures: list[_Measure], plan: Plan) -> pa.Table:
    top = measures[kpi.numerator]
    rows, forecast, status = top.rows, top.forecast, top.status
    reach, unsigned = unpack(rows["reach"]), rows["unsigned"].to_numpy()[:, None]
    actuals, weights = rows["actuals"], pa.nulls(len(rows), pa.binary())
    ceiling: Floats = np.full((1, 1), np.inf)
    if kpi.denominator is not None:
        bottom = measures[kpi.denominator]
        past = unpack(bottom.rows["actuals"])
        ratios = _divide(unpack(actuals), past)
        forecast = _divide(forecast, bottom.forecast)
        reach = _ratio_reach(top, bottom, forecast)
        # A share, such as a yield, that was never over 1 stays so.
        ceiling = np.where((ratios > 1).any(axis=1, keepdims=True), np.inf, 1.0)
        forecast = np.minimum(forecast, ceiling)
        actuals, weights = pack(ratios), pack(np.hstack([past, bottom.forecast]))
        status = pc.if_else(
            pc.equal(status, bottom.status), status, join_notes(status, bottom.status)
        )
        status = pc.if_else(np.isnan(forecast).any(axis=1), "the denominator is zero", status)
    lower, upper = forecast - reach, np.minimum(forecast + reach, ceiling)
    np.maximum(lower, np.minimum(forecast, 0), out=lower, where=unsigned)
    columns = {
        "kpi": pa.repeat(kpi.name, len(rows)),
        "status": pc.if_else(pc.equal(status, ""), OK, status),
        "pins": np.zeros(len(rows), np.int32),
        "actuals": actuals,
        "weights": weights,
    }
    packed = {"forecast": pack(forecast), "lower": pack(lower), "upper": pack(upper)}
    return plan.table("settle", rows, **columns, **packed)


def _divide(top: Floats, bottom: Floats) -> Floats:
    return np.divide(top, bottom, out=np.full_like(top, np.nan), where=bottom != 0)


def _ratio_reach(top: _Measure, bottom: _Measure, ratio: Floats) -> Floats:
    """The delta method: var(N/D) = (var N − 2·r·cov(N, D) + r²·var D) / D², with r = N/D."""
    first, second = (
        np.nan_to_num(unpack(each.rows["errors"], np.float32)).astype(float)
        for each in (top, bottom)
    )
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    correlation = ((first * second).sum(axis=1) / norms.clip(1e-300))[:, None]
    own, other = unpack(top.rows["reach"]), ratio * unpack(bottom.rows["reach"])
    variance = own**2 - 2 * correlation * own * other + other**2
    return _divide(np.sqrt(variance.clip(0)), np.abs(bottom.forecast))
