"""Running a function of Arrow tables on Spark partitions, and choosing those partitions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from millpond.pipelines.conditions import instant
from millpond.pipelines.tables.schema import TIME

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class Stretch(NamedTuple):
    """How many rows lie between two times, both included."""

    start_us: int
    end_us: int
    rows: int


def whole(
    function: Callable[[pa.Table], pa.Table], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Apply a function to a partition as one table, whatever the session's time zone."""
    if found := list(batches):
        rows = pa.Table.from_batches(found)
        in_utc = [f.with_type(TIME) if pa.types.is_timestamp(f.type) else f for f in rows.schema]
        rows = rows.cast(pa.schema(field.with_nullable(True) for field in in_utc))
        yield from function(rows.combine_chunks()).to_batches(max_chunksize=50_000)


def by_time(rows: DataFrame, column: str, stretches: Sequence[Stretch], size: int) -> DataFrame:
    """Return rows in partitions of about this size, each of one stretch of time.

    The stretches stand in for Spark's own sampling, which would read all rows once more.
    """
    from pyspark.sql import functions as F

    bounds = even_cuts(stretches, size)
    if not bounds:
        return rows.coalesce(1)

    def number(low: int, high: int) -> str:
        if low == high:
            return str(low)
        middle = (low + high) // 2
        halves = f"{number(low, middle)}, {number(middle + 1, high)}"
        return f"IF({column} <= {instant(bounds[middle])}, {halves})"

    return rows.repartitionById(len(bounds) + 1, F.expr(number(0, len(bounds))))


def even_cuts(stretches: Sequence[Stretch], size: int) -> list[int]:
    """Return the times that cut rows into equal parts of at most about this size."""
    total = sum(stretch.rows for stretch in stretches)
    if total <= size:
        return []
    start, end, rows = np.array(stretches, np.float64).T
    times = np.concatenate([start - 1, end])
    order = np.argsort(times)
    rate = rows / (end - start + 1)  # Rows are taken to be spread evenly within a stretch.
    rates = np.cumsum(np.concatenate([rate, -rate])[order])[:-1].clip(min=0)
    before = np.concatenate([[0], np.cumsum(rates * np.diff(times[order]))])
    shares = np.linspace(0, before[-1], -(-total // size) + 1)[1:-1]
    return sorted({round(time) for time in np.interp(shares, before, times[order])})
