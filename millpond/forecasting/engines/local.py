"""Forecasting an Arrow table in this process, with a thread on each core."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from millpond.core.tables.threads import in_threads
from millpond.forecasting import ledger
from millpond.forecasting.arrays import Integers
from millpond.forecasting.dating import Activity
from millpond.forecasting.engines import (
    Progress,
    Step,
    in_order,
    sample_size,
    slices,
    sort_by,
    split_groups,
    taught,
)
from millpond.forecasting.layout import Layout
from millpond.forecasting.stages.assemble import add_up, assemble
from millpond.forecasting.stages.checks import TELLING, check_unused
from millpond.forecasting.stages.finish import finish
from millpond.forecasting.stages.fit import batch_rows, fit_nodes
from millpond.forecasting.stages.plan import RECONCILED, SURVEYED, Plan
from millpond.forecasting.stages.settle import settle

# The stages that are quick take this many of the models' batches at once.
_BATCHES = 8


class LocalEngine:
    """Reads the table when made, posts it to leaves once the calendar is known, and then runs."""

    def __init__(self, table: pa.Table, layout: Layout) -> None:
        self._keys, self._leaf = ledger.find_leaves(table, layout)
        self._amounts = [
            ledger.read_amounts(table[name], name, layout.reading) for name in layout.columns
        ]
        for name in layout.unused:
            self._check_unused(name, table[name], layout)
        self._seconds: Integers
        self._when: Integers
        if layout.time is None:
            self._days = np.array(layout.headers)
            self._seconds = np.zeros(len(self._days), np.int64)
            self._when = np.arange(len(self._days), dtype=np.int32).repeat(len(table))
            self._leaf = np.tile(self._leaf, len(self._days))
            self._amounts = [np.concatenate(self._amounts)]
        else:
            written, self._when = ledger.encode(table[layout.time])
            self._days, self._seconds = ledger.read_days(written, layout.time, layout.reading)

    def _check_unused(self, name: str, column: pa.ChunkedArray, layout: Layout) -> None:
        if "string" not in str(column.type) or pa.types.is_nested(column.type):
            return
        labels, which = ledger.encode(column)
        labels = labels.cast(pa.string())
        told, kind = ledger.encode(
            pc.if_else(pc.match_substring_regex(labels, TELLING), labels, "")
        )
        if len(told) > 1:
            sums = [np.bincount(kind[which], np.nan_to_num(each)) for each in self._amounts]
            check_unused(name, dict(zip(told.to_pylist(), np.sum(sums, 0), strict=True)), layout)

    def activity(self) -> Activity:
        numbers, sizes = np.zeros((2, len(self._days)))
        for amounts in self._amounts:
            ledger.tally(self._when, amounts, numbers, sizes)
        return ledger.by_day(self._days, self._seconds, numbers, sizes)

    def post(self, plan: Plan) -> pa.Table:
        """Sum the rows to leaves, and return what the checks need to know of each."""
        period = plan.calendar.locate(self._days).astype(np.int32)[self._when]
        self._leaves = ledger.post(self._keys, self._leaf, period, self._amounts, plan)
        del self._leaf, self._when, self._amounts
        return self._leaves.select([*plan.layout.slots, *SURVEYED])

    def run(self, plan: Plan, progress: Progress) -> pa.Table:
        with threadpool_limits(1):
            progress("Cleaning and summing")
            nodes = self._assemble(plan)
            progress("Learning from a sample")
            lowest = np.argsort(nodes["lot"].to_numpy())[: sample_size(plan)]
            history = nodes.select(["history"])
            plan = taught(plan, pa.concat_tables(history.slice(row, 1) for row in lowest))
            del history
            nodes = pa.concat_tables(_fit(nodes, plan, progress))
            if plan.settles:
                progress("Reconciling")
                nodes = _settle(nodes, plan)
            batches = slices(nodes, _BATCHES * batch_rows(plan))
            nodes = pa.concat_tables(in_threads(partial(finish, plan=plan), batches))
            return in_order(nodes, plan.layout)

    def _assemble(self, plan: Plan) -> pa.Table:
        batches = slices(self._leaves, _BATCHES * batch_rows(plan))
        if not plan.backtest:  # The run itself comes last, and needs the room.
            del self._leaves
        assembled = list(in_threads(partial(assemble, plan=plan), batches))
        parts = [part for _, *above in assembled for part in above]
        aggregates = [add_up(pa.concat_tables(parts), plan)] if parts else []
        return pa.concat_tables([*aggregates, *(leaves for leaves, *_ in assembled)])

    def collect(self, series: pa.Table) -> pa.Table:
        return series

    def expand(self, series: pa.Table, function: Step, schema: pa.Schema) -> pa.Table:
        batches = slices(series, 10_000)
        return pa.concat_tables(in_threads(lambda rows: function(rows).cast(schema), batches))


def _fit(nodes: pa.Table, plan: Plan, progress: Progress) -> Iterator[pa.Table]:
    batches, done = slices(nodes, batch_rows(plan)), 0
    for fitted in plan.recipe.map(partial(fit_nodes, plan=plan), batches):
        progress(f"Forecasting: {(done := done + len(fitted)):,} of {len(nodes):,} series")
        yield fitted


def _settle(fitted: pa.Table, plan: Plan) -> pa.Table:
    layout = plan.layout
    needed = fitted.append_column("id", [np.arange(len(fitted))])
    needed = sort_by(needed.select([*layout.slots, *RECONCILED]), layout.by_slots)
    # Small hierarchies hold Python's lock, so threads would only take turns.
    settled = pa.concat_tables(settle(group, plan) for group in split_groups(needed, layout))
    settled, fitted = sort_by(settled, ["id"]), fitted.drop_columns(["mean", "errors"])
    return fitted.append_column("mean", settled["mean"]).append_column("pinned", settled["pinned"])
