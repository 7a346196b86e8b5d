"""Two ways to run the same stages: in this process, and on Spark."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from millpond.forecasting import hierarchy, learning
from millpond.forecasting.layout import Layout
from millpond.forecasting.packing import unpack
from millpond.forecasting.stages.plan import Plan

type Progress = Callable[[str], None]


def sample_size(plan: Plan) -> int:
    return learning.USER_SAMPLE_SERIES if plan.recipe.function else learning.SAMPLE_SERIES


def taught(plan: Plan, sample: pa.Table) -> Plan:
    """Return the plan with what the sample, the nodes with the lowest lots, has to teach."""
    history = unpack(sample["history"])
    return replace(plan, recipe=learning.learn(history, plan.calendar, plan.recipe, plan.coverage))


def split_groups(table: pa.Table, layout: Layout) -> list[pa.Table]:
    """Split rows that are in the order of their `by` keys into hierarchies."""
    codes = [hierarchy.sorted_codes(table[slot]) for slot in layout.slots[: len(layout.by)]]
    sizes = np.bincount(hierarchy.combine(codes, len(table)))
    return [table.slice(end - size, size) for end, size in zip(sizes.cumsum(), sizes, strict=True)]
