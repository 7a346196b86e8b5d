"""Forecasting an Arrow table in this process, with a thread on each core."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from millpond.forecasting import ledger
from millpond.forecasting.arrays import Integers
from millpond.forecasting.engines import Progress, sample_size, split_groups, taught
from millpond.forecasting.layout import Layout
from millpond.forecasting.periods import Days
from millpond.forecasting.stages.assemble import assemble
from millpond.forecasting.stages.fit import batch_rows, fit_nodes
from millpond.forecasting.stages.plan import Plan
from millpond.forecasting.stages.settle import settle


class LocalEngine:
    """Reads the table when made, posts it to leaves once the calendar is known, and then runs."""

    def __init__(
        self, table: pa.Table, layout: Layout, timezone: str | None, day_first: bool | None
    ) -> None:
        self._keys, self._leaf = ledger.find_leaves(table, layout)
        self._amounts = [ledger.read_amounts(table[name], name) for name in layout.columns]
        self._seconds: Integers
        if layout.time is None:
            self._days = np.array(layout.headers)
            self._seconds = np.zeros(len(self._days), np.int64)
            self._when = np.arange(len(self._days), dtype=np.int32).repeat(len(table))
            self._leaf = np.tile(self._leaf, len(self._days))
            self._amounts = [np.concatenate(self._amounts)]
        else:
            times = pc.dictionary_encode(
                ledger.plain(table[layout.time]), "encode"
            ).combine_chunks()
            written = pa.chunked_array([times.dictionary])
            self._days, self._seconds = ledger.read_days(written, layout.time, timezone, day_first)
            self._when = times.indices.to_numpy()

    def days(self) -> tuple[Days, Integers]:
        """Return the days that have a number, each with the second of its last row."""
        filled = np.zeros(len(self._days), bool)
        for amounts in self._amounts:
            filled[self._when[~np.isnan(amounts)]] = True
        return ledger.distinct_days(self._days, self._seconds, filled)

    def post(self, plan: Plan) -> None:
        period = plan.calendar.locate(self._days).astype(np.int32)[self._when]
        self._leaves = ledger.post(
            self._keys, self._leaf, period, self._amounts, plan.layout, plan.calendar
        )
        del self._leaf, self._when, self._amounts

    def run(self, plan: Plan, progress: Progress) -> pa.Table:
        with threadpool_limits(1):
            progress("Cleaning and summing")
            nodes = _each(partial(assemble, plan=plan), split_groups(self._leaves, plan.layout))
            if not plan.backtest:  # The run itself comes last, and needs the room.
                del self._leaves
            progress("Learning from a sample")
            lowest = np.argsort(nodes["lot"].to_numpy(), kind="stable")[: sample_size(plan)]
            plan = taught(plan, pa.concat_tables(nodes.slice(row, 1) for row in lowest))
            size, total = batch_rows(plan), len(nodes)

            def fit(first: int) -> pa.Table:
                progress(f"Forecasting: {first:,} of {total:,} series")
                return fit_nodes(nodes.slice(first, size), plan)

            # A user's function is not assumed to be safe in threads.
            nodes = _each(fit, range(0, total, size), threads=not plan.recipe.function)
            progress("Reconciling")
            return _each(partial(settle, plan=plan), split_groups(nodes, plan.layout))

    def collect(self, series: pa.Table) -> pa.Table:
        return series

    def total(self, series: pa.Table, column: str) -> int:
        return int(pc.sum(series[column]).as_py())

    def expand(
        self, series: pa.Table, function: Callable[[pa.Table], pa.Table], schema: pa.Schema
    ) -> pa.Table:
        return function(series).cast(schema)


def _each[T](
    function: Callable[[T], pa.Table], items: Iterable[T], threads: bool = True
) -> pa.Table:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with ThreadPoolExecutor(cores if threads else 1) as pool:
        return pa.concat_tables(pool.map(function, items))
