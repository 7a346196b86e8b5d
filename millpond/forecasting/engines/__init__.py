"""Two ways to run the same stages: in this process, and on Spark."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from millpond.core.tables.threads import in_threads
from millpond.forecasting import learning
from millpond.forecasting.hierarchy import combine, key_codes, order_by
from millpond.forecasting.layout import Layout
from millpond.forecasting.packing import unpack
from millpond.forecasting.stages.plan import Plan

type Progress = Callable[[str], None]
type Step = Callable[[pa.Table], pa.Table]


def sample_size(plan: Plan) -> int:
    """How many nodes the run learns from."""
    series = learning.USER_SAMPLE_SERIES if plan.recipe.function else learning.SAMPLE_SERIES
    return max(series // len(plan.layout.measures), 1)


def taught(plan: Plan, sample: pa.Table) -> Plan:
    """Return the plan with what the sample, the nodes with the lowest lots, has to teach."""
    history = unpack(sample["history"]).reshape(-1, plan.calendar.length)
    return replace(plan, recipe=learning.learn(history, plan.calendar, plan.recipe, plan.coverage))


def slices(table: pa.Table, rows: int) -> Iterator[pa.Table]:
    return (table.slice(first, rows) for first in range(0, len(table), rows))


def split_groups(table: pa.Table, layout: Layout) -> list[pa.Table]:
    """Split rows that are in the order of their `by` keys into hierarchies."""
    sizes = np.bincount(combine(key_codes(table, layout.by_slots).values(), len(table)))
    return [table.slice(end - size, size) for end, size in zip(sizes.cumsum(), sizes, strict=True)]


def sort_by(table: pa.Table, names: list[str]) -> pa.Table:
    """Sort, also where a packed column holds more than the 2 GB that Arrow's `binary` can."""
    order = order_by(key_codes(table, names).values(), len(table))
    if (np.diff(order) > 0).all():
        return table

    def take(column: pa.ChunkedArray) -> pa.ChunkedArray:
        return (column.cast(pa.large_binary()) if column.type == pa.binary() else column).take(
            order
        )

    return pa.table(list(in_threads(take, table.columns)), table.column_names)


def in_order(series: pa.Table, layout: Layout) -> pa.Table:
    """Sort the result by hierarchy, KPI, level and keys."""
    return sort_by(series, [*layout.by_slots, "rank", *layout.slots[len(layout.by) :]])
