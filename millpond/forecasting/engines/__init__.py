"""Two ways to run the same stages: in this process, and on Spark."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from millpond.forecasting import learning
from millpond.forecasting.packing import unpack
from millpond.forecasting.stages.plan import Plan

type Progress = Callable[[str], None]


def sample_size(plan: Plan) -> int:
    return learning.USER_SAMPLE_SERIES if plan.recipe.function else learning.SAMPLE_SERIES


def taught(plan: Plan, sample: pa.Table) -> Plan:
    """Return the plan with what the sample, the nodes with the lowest lots, has to teach."""
    history = unpack(sample["history"])
    return replace(plan, recipe=learning.learn(history, plan.calendar, plan.recipe, plan.coverage))
