"""Forecasting a Spark DataFrame. Series are fitted in Arrow batches, and each independent
hierarchy is summed and reconciled by one task."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from itertools import groupby
from operator import or_
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from threadpoolctl import threadpool_limits

from millpond.core.errors import InputError
from millpond.forecasting import ledger
from millpond.forecasting.arrays import Integers
from millpond.forecasting.engines import Progress, sample_size, split_groups, taught
from millpond.forecasting.layout import Layout
from millpond.forecasting.periods import Days
from millpond.forecasting.stages.assemble import assemble
from millpond.forecasting.stages.fit import batch_rows, fit_nodes
from millpond.forecasting.stages.plan import Plan
from millpond.forecasting.stages.settle import settle

type Step = Callable[[pa.Table], pa.Table]
type Batches = Iterator[pa.RecordBatch]

# What one task fits, and what is brought to the driver at once, in bytes of history.
_TASK_BYTES = 16 << 20
_FETCH_BYTES = 256 << 20
_NUMERIC = re.compile(r"(tiny|small|big)?int|float|double|decimal.*|boolean|void")


class SparkEngine:
    """Has the methods of `LocalEngine`. Each stage's output is kept on the executors' disks."""

    def __init__(
        self, frame: DataFrame, layout: Layout, timezone: str | None, day_first: bool | None
    ) -> None:
        self._layout, types = layout, dict(frame.dtypes)
        keys = [
            F.coalesce(
                F.nullif(F.trim(_column(key).cast("string")), F.lit("")), F.lit(ledger.BLANK)
            ).alias(slot)
            for key, slot in zip(layout.keys, layout.slots, strict=True)
        ]
        amounts = []
        for place, name in enumerate(layout.columns):
            amount = _column(name).cast("double")
            if not _NUMERIC.fullmatch(types[name]):
                frame = _parsed(frame, name, partial(_read_amounts, name=name, to=f"_v{place}"))
                amount = F.col(f"_v{place}")
            amounts.append(F.nanvl(amount, F.lit(None)))
        if layout.time is None:
            days = F.array(*(F.lit(int(day.astype(np.int64))) for day in layout.headers))
            cells = F.inline(F.arrays_zip(days.alias("day"), F.array(*amounts).alias("v0")))
            self._rows = frame.select(*keys, cells, F.lit(0).alias("second"))
            return
        if types[layout.time] in ("timestamp", "timestamp_ntz", "date"):
            clock = _column(layout.time).cast("timestamp_ntz")
            if timezone and types[layout.time] == "timestamp":
                clock = F.convert_timezone(None, F.lit(timezone), clock)
            day, second = (
                F.unix_date(clock.cast("date")),
                F.hour(clock) * 3600 + F.minute(clock) * 60,
            )
        else:
            read = partial(_read_days, name=layout.time, timezone=timezone, day_first=day_first)
            frame, day, second = _parsed(frame, layout.time, read), F.col("_day"), F.col("_second")
        values = [amount.alias(f"v{place}") for place, amount in enumerate(amounts)]
        self._rows = frame.select(*keys, day.alias("day"), second.alias("second"), *values)

    def days(self) -> tuple[Days, Integers]:
        places = range(len(self._layout.measures))
        filled = reduce(or_, (F.col(f"v{place}").isNotNull() for place in places))
        summary = self._rows.groupBy("day").agg(F.max("second"), F.max(filled))
        days, seconds, used = summary.toArrow().columns
        if days.null_count:
            raise ledger.no_time(self._layout.time)
        return ledger.distinct_days(
            days.to_numpy().astype("M8[D]"), seconds.to_numpy(), used.to_numpy()
        )

    def post(self, plan: Plan) -> None:
        names = [f"v{place}" for place in range(len(plan.layout.measures))]
        cells = F.collect_list(F.struct("day", *names)).alias("cells")
        grouped = self._rows.groupBy(*plan.layout.slots).agg(cells)
        self._leaves = self.expand(grouped, partial(_post, plan=plan), plan.schema("ledger"))

    def run(self, plan: Plan, progress: Progress) -> DataFrame:
        with _users_errors():
            progress("Cleaning and summing")
            order, stage = plan.layout.slots[len(plan.layout.by) :], partial(assemble, plan=plan)
            nodes = _by_hierarchy(self._leaves, order, stage, plan.layout, plan.schema("assemble"))
            progress("Learning from a sample")
            sample = nodes.orderBy("lot").limit(sample_size(plan)).select("history").toArrow()
            with threadpool_limits(1):
                plan = taught(plan, sample)
            count = nodes.count()
            progress(f"Forecasting and reconciling {count:,} series")
            tasks = (
                count // 16
                if plan.recipe.function
                else count * plan.calendar.length * 8 // _TASK_BYTES
            )
            spread = nodes.repartition(min(max(tasks, 2), 2_000), "lot")
            fitted = self.expand(spread, partial(_fit, plan=plan), plan.schema("fit"))
            stage = partial(settle, plan=plan)
            return _by_hierarchy(fitted, ["row"], stage, plan.layout, plan.schema("settle"))

    def collect(self, series: DataFrame) -> pa.Table:
        """Fetch the series in slices, each well under the driver's limit on results."""
        width = F.sum(F.length("actuals") + 3 * F.length("forecast"))
        size, last = series.agg(width, F.max("row")).collect()[0]
        step = last // (size // _FETCH_BYTES + 1) + 1
        order = [
            (name, "ascending") for name in (*self._layout.slots[: len(self._layout.by)], "row")
        ]
        parts = [
            series.where(F.col("row").between(first, first + step - 1)).toArrow().sort_by(order)
            for first in range(0, last + 1, step)
        ]
        whole = pa.concat_tables(parts)
        return whole.sort_by(order) if self._layout.by else whole

    def total(self, series: DataFrame, column: str) -> int:
        return int(series.agg(F.sum(column)).collect()[0][0])

    def expand(self, series: DataFrame, function: Step, schema: pa.Schema) -> DataFrame:
        def each(batches: Batches) -> Batches:
            with threadpool_limits(1):
                for batch in filter(len, batches):
                    yield from function(pa.table(batch)).cast(schema).to_batches()

        return series.mapInArrow(each, from_arrow_schema(schema))


def _column(name: str) -> Column:
    return F.col("`" + name.replace("`", "``") + "`")


def _parsed(
    frame: DataFrame, name: str, parse: Callable[[pa.ChunkedArray], dict[str, Any]]
) -> DataFrame:
    """Parse a column's distinct values here, by the reader's rules, and join the results back."""
    written = frame.select(_column(name)).distinct().toArrow()[0]
    lookup = frame.sparkSession.createDataFrame(pa.table({"_written": written, **parse(written)}))
    return frame.join(F.broadcast(lookup), _column(name) == F.col("_written"), "left").drop(
        "_written"
    )


def _read_amounts(written: pa.ChunkedArray, name: str, to: str) -> dict[str, Any]:
    return {to: ledger.read_amounts(written, name)}


def _read_days(
    written: pa.ChunkedArray, name: str, timezone: str | None, day_first: bool | None
) -> dict[str, Any]:
    days, seconds = ledger.read_days(written, name, timezone, day_first)
    return {"_day": days.astype(np.int32), "_second": seconds}


def _post(grouped: pa.Table, plan: Plan) -> pa.Table:
    cells = grouped["cells"].combine_chunks()
    days, *amounts = (each.to_numpy(zero_copy_only=False) for each in cells.flatten().flatten())
    leaf = np.arange(len(cells)).repeat(pc.list_value_length(cells))
    period = plan.calendar.locate(days.astype("M8[D]"))
    return ledger.post(
        grouped.select(plan.layout.slots), leaf, period, amounts, plan.layout, plan.calendar
    )


def _fit(nodes: pa.Table, plan: Plan) -> pa.Table:
    size = batch_rows(plan)
    return pa.concat_tables(
        fit_nodes(nodes.slice(at, size), plan) for at in range(0, len(nodes), size)
    )


def _by_hierarchy(
    rows: DataFrame, order: list[str], stage: Step, layout: Layout, schema: pa.Schema
) -> DataFrame:
    """Call a stage once for each hierarchy, and keep the result.

    Spark puts the rows in order, as it can spill to disk where the task would need a copy.
    """
    by = layout.slots[: len(layout.by)]

    def each(batches: Batches) -> Batches:
        pieces = (piece for batch in batches for piece in split_groups(pa.table(batch), layout))
        with threadpool_limits(1):
            for _, group in groupby(pieces, lambda piece: piece.select(by)[:1].to_pylist()):
                yield from stage(pa.concat_tables(group)).to_batches(10_000)
        pa.default_memory_pool().release_unused()

    gathered = rows.repartition(*by) if by else rows.repartition(1)
    ordered = gathered.sortWithinPartitions(*by, *order) if by or order else gathered
    result = ordered.mapInArrow(each, from_arrow_schema(schema))
    return result.localCheckpoint(storageLevel=StorageLevel.DISK_ONLY)


@contextmanager
def _users_errors() -> Iterator[None]:
    """Raise a mistake that a task found as the error that it was there."""
    try:
        yield
    except PySparkException as error:
        if said := re.search(r"millpond\.core\.errors\.InputError: (.*)", str(error)):
            raise InputError(said[1]) from None
        raise
