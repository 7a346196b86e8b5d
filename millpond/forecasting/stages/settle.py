"""From base forecasts to ones that add up and honour the pins."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from millpond.forecasting import pins
from millpond.forecasting.hierarchy import key_codes, order_by, summing_matrix
from millpond.forecasting.layout import ANY
from millpond.forecasting.packing import pack
from millpond.forecasting.reconcile import reconcile
from millpond.forecasting.stages.plan import SETTLED, Plan


def settle(fitted: pa.Table, plan: Plan) -> pa.Table:
    """Reconcile one whole hierarchy, whose rows may be in any order."""
    layout = plan.layout
    group = tuple(fitted[slot][0].as_py() for slot in layout.by_slots)
    structure = layout.structure_of(group[0] if group else ANY)
    *above, bottom = layout.depths(structure)
    depth, codes = fitted["depth"].to_numpy(), key_codes(fitted, structure.keys)
    order = order_by([depth, *codes.values()], len(fitted))
    count = int(np.count_nonzero(depth != bottom))
    sums = summing_matrix(
        {slot: code[order[count:]] for slot, code in codes.items()},
        [layout.levels[each] for each in above],
        len(fitted) - count,
    )
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    means, doubts = (plan.unpack(fitted[name], places=places) for name in ("mean", "doubt"))
    errors = plan.unpack(fitted["errors"], np.float32, places)
    unsigned = plan.unpack(fitted["unsigned"], bool, places)[count:]
    pinned = np.zeros(means.shape[:2], bool)
    keys = fitted.select(layout.slots)
    own = pins.locate(plan.pins[group], keys, places) if group in plan.pins else {}
    for measure in range(len(layout.measures)):
        forecast, leaves = means[:, measure], means[count:, measure]
        if count:
            leaves[:] = reconcile(
                plan.method, sums, forecast, doubts[:, measure], errors[:, measure]
            )
            np.maximum(leaves, 0, out=leaves, where=unsigned[:, measure])
        if held := own.get(measure):
            pins.honour(held, sums, leaves, unsigned[:, measure, 0])
        forecast[:count] = sums @ leaves
        if held:  # As typed, not off in the last digit.
            forecast[held.nodes, held.steps], pinned[held.nodes, measure] = held.values, True
    return pa.table([fitted["id"].take(order), pack(means), pack(pinned)], schema=SETTLED)
