"""Forecasting a Spark DataFrame in Arrow batches. Only reconciliation takes a task a hierarchy."""

import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from itertools import groupby
from operator import add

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
from millpond.core.tables.spark import column, with_parsed
from millpond.forecasting import ledger
from millpond.forecasting.dating import Activity
from millpond.forecasting.engines import (
    Progress,
    Step,
    in_order,
    sample_size,
    slices,
    split_groups,
    taught,
)
from millpond.forecasting.layout import BLANK, Layout, Reading
from millpond.forecasting.stages.assemble import add_up, assemble
from millpond.forecasting.stages.checks import TELLING, check_unused
from millpond.forecasting.stages.finish import finish
from millpond.forecasting.stages.fit import batch_rows, fit_nodes
from millpond.forecasting.stages.plan import RECONCILED, SETTLED, SURVEYED, Plan
from millpond.forecasting.stages.settle import settle

type Tables = Iterator[pa.Table]

# What is brought to the driver at once: half of Spark's default limit on a job's results.
_FETCH_BYTES = 512 << 20
# What one task fits: a second or two of work, so that no core waits long for the last task.
_TASK_VALUES, _TASK_USER_SERIES = 750_000, 16
_TASK_ROWS = 100_000  # Fewer don't pay for a task, and Spark merges none of a cached result.
_NUMERIC = re.compile(r"(tiny|small|big)?int|float|double|decimal.*|boolean|void")


class SparkEngine:
    """Has the methods of `LocalEngine`. Each stage's output is cached on the executors' disks.

    What a lost executor held is computed again, and must come out the same.
    """

    def __init__(self, frame: DataFrame, layout: Layout) -> None:
        self._layout, types, reading = layout, dict(frame.dtypes), layout.reading
        keys, amounts = _keys(layout), []
        self._stages: list[DataFrame] = []
        for place, name in enumerate(layout.columns):
            amount = column(name).cast("double")
            if not _NUMERIC.fullmatch(types[name]):
                read = partial(_read_amounts, name=name, reading=reading, to=f"_v{place}")
                frame, amount = with_parsed(frame, name, read), F.col(f"_v{place}")
            amounts.append(F.nanvl(amount, F.lit(None)))
        _check_unused(frame, layout, amounts)
        if layout.time is None:
            days = F.array(*(F.lit(int(day.astype(np.int64))) for day in layout.headers))
            cells = F.inline(F.arrays_zip(days.alias("day"), F.array(*amounts).alias("v0")))
            self._rows = frame.select(*keys, cells, F.lit(0).alias("second"))
            return
        if types[layout.time] == "date":
            day, second = F.unix_date(column(layout.time)), F.lit(0)
        elif types[layout.time] in ("timestamp", "timestamp_ntz"):
            clock = column(layout.time).cast("timestamp_ntz")
            if reading.timezone and types[layout.time] == "timestamp":
                clock = F.convert_timezone(None, F.lit(reading.timezone), clock)
            day = F.unix_date(clock.cast("date"))
            second = F.hour(clock) * 3600 + F.minute(clock) * 60
        else:
            read = partial(_read_days, name=layout.time, reading=reading)
            frame = with_parsed(frame, layout.time, read)
            day, second = F.col("_day"), F.col("_second")
        values = [amount.alias(f"v{place}") for place, amount in enumerate(amounts)]
        self._rows = frame.select(*keys, day.alias("day"), second.alias("second"), *values)

    def activity(self) -> Activity:
        names = [f"v{place}" for place in range(len(self._layout.measures))]
        numbers = reduce(add, map(F.count, names))
        sizes = reduce(add, (F.zeroifnull(F.sum(F.abs(name))) for name in names))
        summary = self._rows.groupBy("day").agg(F.max("second"), numbers, sizes)
        days, *facts = summary.toArrow().columns
        if days.null_count:
            raise ledger.no_time(self._layout.time)
        self._numbers = pc.sum(facts[1]).as_py() or 0
        return ledger.by_day(days.to_numpy().astype("M8[D]"), *(each.to_numpy() for each in facts))

    def post(self, plan: Plan) -> pa.Table:
        names = [f"v{place}" for place in range(len(plan.layout.measures))]
        cells = F.collect_list(F.struct("day", *names)).alias("cells")
        grouped = self._rows.groupBy(*plan.layout.slots).agg(cells)
        grouped = grouped.coalesce(self._numbers // _TASK_ROWS + 1)
        self._leaves = _kept(self.expand(grouped, partial(_post, plan=plan), plan.schema("ledger")))
        survey = _fetch(self._leaves.select(*plan.layout.slots, *SURVEYED))
        self._series = len(survey) * len(names)
        return survey

    def run(self, plan: Plan, progress: Progress) -> DataFrame:
        progress("Cleaning and summing")
        layout, schema = plan.layout, plan.schema("assemble")
        most_tasks = self._series * plan.calendar.length // _TASK_ROWS + 1
        nodes = self._stage(self.expand(self._leaves, partial(_assemble, plan=plan), schema))
        if layout.totals:
            parts = nodes.where("NOT leaf").repartition(*layout.slots).coalesce(most_tasks)
            aggregates = self._stage(_map(parts, partial(_add_up, plan=plan), schema))
            nodes = nodes.where("leaf").union(aggregates)
        progress("Learning from a sample")
        sample = nodes.orderBy("lot").limit(sample_size(plan)).select("history").toArrow()
        with threadpool_limits(1):
            plan = taught(plan, sample)
        progress("Forecasting")
        each = _TASK_USER_SERIES if plan.recipe.function else _TASK_VALUES // plan.calendar.length
        nodes = nodes.repartition(min(4 * (self._series // (4 * each) + 1), 4_000), "lot")
        nodes = nodes.sortWithinPartitions("lot", "depth", *layout.slots)  # It fixes each `id`.
        nodes = self.expand(nodes, partial(_fit, plan=plan), plan.schema("fit"))
        if plan.settles:
            nodes = self._stage(nodes.withColumn("id", F.monotonically_increasing_id()))
            progress("Reconciling")
            needed, by = nodes.select(*layout.slots, *RECONCILED), layout.by_slots
            groups = needed.repartition(*by).sortWithinPartitions(*by) if by else needed.coalesce(1)
            settled = _map(groups, partial(_settle, plan=plan), SETTLED)
            nodes = nodes.drop("mean", "doubt", "errors").join(settled.hint("merge"), "id", "inner")
            nodes = nodes.coalesce(most_tasks)
        finished = _kept(self.expand(nodes, partial(finish, plan=plan), plan.schema("finish")))
        for frame in self._stages if plan.backtest else [*self._stages, self._leaves]:
            frame.unpersist()
        self._stages = [finished] if plan.backtest else []
        return finished

    def _stage(self, frame: DataFrame) -> DataFrame:
        """Keep rows until the run ends."""
        self._stages.append(_kept(frame))
        return frame

    def collect(self, series: DataFrame) -> pa.Table:
        return in_order(_fetch(series), self._layout)

    def expand(self, series: DataFrame, function: Step, schema: pa.Schema) -> DataFrame:
        return _map(series, partial(map, function), schema)


def _map(frame: DataFrame, stage: Callable[[Tables], Tables], schema: pa.Schema) -> DataFrame:
    """Call a stage with the batches of each partition."""

    def each(_: uuid.UUID, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with threadpool_limits(1):
            for table in stage(map(pa.table, filter(len, batches))):
                yield from table.cast(schema).to_batches(10_000)
        pa.default_memory_pool().release_unused()

    # With an equal plan, Spark would answer from an earlier run's cache though the files changed.
    return frame.mapInArrow(partial(each, uuid.uuid4()), from_arrow_schema(schema))


def _kept(frame: DataFrame) -> DataFrame:
    with _users_errors():
        frame.persist(StorageLevel.DISK_ONLY).count()
    return frame


def _fetch(frame: DataFrame) -> pa.Table:
    """Bring kept rows to the driver, in no order, in as many jobs as their size needs."""
    texts = [name for name, kind in frame.dtypes if kind in ("string", "binary")]
    widths = (F.zeroifnull(F.octet_length(name)) for name in texts)
    size = frame.agg(F.sum(reduce(add, widths, F.lit(8 * len(frame.columns))))).collect()[0][0]
    jobs = size // _FETCH_BYTES + 1
    keys = (name for name, kind in frame.dtypes if kind == "string")
    share = F.pmod(F.xxhash64(F.lit(0), *keys), F.lit(jobs))
    return pa.concat_tables(frame.where(share == job).toArrow() for job in range(jobs))


def _keys(layout: Layout) -> list[Column]:
    """Return the keys as `ledger.find_leaves` reads them."""
    spaces = F.lit(" \t\n\r\xa0")
    texts = [F.trim(column(key).cast("string"), spaces) for key in layout.keys]
    keys = [F.coalesce(F.nullif(text, F.lit("")), F.lit(BLANK)) for text in texts]
    for place, slot in enumerate(layout.slots):
        usual, exceptions = layout.users_of(slot)
        if exceptions:
            keys[place] = F.when(keys[0].isin(exceptions) != usual, keys[place])
    return [key.alias(slot) for key, slot in zip(keys, layout.slots, strict=True)]


def _check_unused(frame: DataFrame, layout: Layout, amounts: list[Column]) -> None:
    names = [name for name, kind in frame.dtypes if name in layout.unused and kind == "string"]
    if not names:
        return
    labels = (F.when(~each.rlike(TELLING), "").otherwise(each) for each in map(column, names))
    amount = F.aggregate(F.array(*map(F.zeroifnull, amounts)), F.lit(0.0), add)
    cells = frame.select(F.posexplode(F.array(*labels)), amount.alias("amount"))
    sums = cells.groupBy("pos", "col").sum("amount").collect()
    for place, name in enumerate(names):
        check_unused(name, {label: total for pos, label, total in sums if pos == place}, layout)


def _read_amounts(written: pa.ChunkedArray, name: str, reading: Reading, to: str) -> pa.Table:
    return pa.table({to: ledger.read_amounts(written, name, reading)})


def _read_days(written: pa.ChunkedArray, name: str, reading: Reading) -> pa.Table:
    days, seconds = ledger.read_days(written, name, reading)
    return pa.table({"_day": days.astype(np.int32), "_second": seconds})


def _post(grouped: pa.Table, plan: Plan) -> pa.Table:
    cells = grouped["cells"].combine_chunks()
    days, *amounts = (each.to_numpy(zero_copy_only=False) for each in cells.flatten().flatten())
    leaf = np.arange(len(cells)).repeat(pc.list_value_length(cells))
    period = plan.calendar.locate(days.astype("M8[D]"))
    return ledger.post(grouped.select(plan.layout.slots), leaf, period, amounts, plan)


def _assemble(leaves: pa.Table, plan: Plan) -> pa.Table:
    return pa.concat_tables(assemble(leaves, plan))


def _add_up(batches: Tables, plan: Plan) -> Tables:
    if parts := list(batches):
        yield add_up(pa.concat_tables(parts), plan)


def _fit(nodes: pa.Table, plan: Plan) -> pa.Table:
    return pa.concat_tables(fit_nodes(rows, plan) for rows in slices(nodes, batch_rows(plan)))


def _settle(batches: Tables, plan: Plan) -> Tables:
    """Settle each hierarchy of a partition that is in the order of its `by` keys."""
    by = plan.layout.by_slots
    pieces = (piece for batch in batches for piece in split_groups(batch, plan.layout))
    for _, group in groupby(pieces, lambda piece: [piece[slot][0].as_py() for slot in by]):
        yield settle(pa.concat_tables(group), plan)


@contextmanager
def _users_errors() -> Iterator[None]:
    """Raise a mistake that a task found as the error that it was there."""
    try:
        yield
    except PySparkException as error:
        if said := re.search(r"millpond\.core\.errors\.InputError: (.*)", str(error)):
            raise InputError(said[1]) from None
        raise
