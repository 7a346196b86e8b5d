"""From a node's measures to the KPIs that are reported, with their intervals."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.forecasting.arrays import Floats
from millpond.forecasting.packing import pack, unpack
from millpond.forecasting.stages.fit import join_notes
from millpond.forecasting.stages.plan import Plan

OK = "ok"


def finish(nodes: pa.Table, plan: Plan) -> pa.Table:
    """Return a row for each KPI and node. `rank` orders the KPIs, and the levels within each."""
    layout, count = plan.layout, len(nodes)
    means, reaches, past = (plan.unpack(nodes[name]) for name in ("mean", "reach", "actuals"))
    unsigned, correlations = plan.unpack(nodes["unsigned"], bool), unpack(nodes["correlations"])
    models, notes = (nodes[name].combine_chunks().flatten() for name in ("model", "status"))
    if plan.pins:
        pinned = unpack(nodes["pinned"], np.uint8).ravel()
        notes = join_notes(pa.array(["", "pinned"]).take(pinned), notes)
    depth, firsts = nodes["depth"].to_numpy(), np.arange(count) * len(layout.measures)
    levels = pa.array(list(map(layout.level_name, layout.levels))).take(depth)
    tables = []
    for place, kpi in enumerate(layout.kpis):
        top, bottom = kpi.numerator, kpi.denominator
        forecast, reach, actuals = means[:, top], reaches[:, top], past[:, top]
        status, weights = notes.take(firsts + top), pa.nulls(count, pa.binary())
        ceiling: Floats = np.full((1, 1), np.inf)
        if bottom is not None:
            actuals = _divide(actuals, past[:, bottom])
            forecast = _divide(forecast, means[:, bottom])
            # The delta method: var(N/D) = (var N − 2·r·cov(N, D) + r²·var D) / D², with r = N/D.
            other = forecast * reaches[:, bottom]
            variance = reach**2 - 2 * correlations[:, place, None] * reach * other + other**2
            reach = _divide(np.sqrt(variance.clip(0)), np.abs(means[:, bottom]))
            # A share, such as a yield, that was never over 1 stays so.
            ceiling = np.where((actuals > 1).any(axis=1, keepdims=True), np.inf, 1.0)
            forecast = np.minimum(forecast, ceiling)
            weights = pack(np.hstack([past[:, bottom], means[:, bottom]]))
            below = notes.take(firsts + bottom)
            status = pc.if_else(pc.equal(status, below), status, join_notes(status, below))
            status = pc.if_else(np.isnan(forecast).any(axis=1), "the denominator is zero", status)
        lower, upper = forecast - reach, np.minimum(forecast + reach, ceiling)
        np.maximum(lower, np.minimum(forecast, 0), out=lower, where=unsigned[:, top])
        numbers = {"actuals": actuals, "forecast": forecast, "lower": lower, "upper": upper}
        columns = {
            "rank": depth + np.int32(place * len(layout.levels)),
            "kpi": pa.repeat(kpi.name, count),
            "level": levels,
            "model": models.take(firsts + top),
            "status": pc.if_else(pc.equal(status, ""), OK, status),
            "weights": weights,
            **{name: pack(each) for name, each in numbers.items()},
        }
        tables.append(plan.table("finish", nodes, **columns))
    return pa.concat_tables(tables)


def _divide(top: Floats, bottom: Floats) -> Floats:
    return np.asarray(np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom != 0))
