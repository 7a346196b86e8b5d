"""The readings that have tolerances or a control chart, handed out a tag and a day at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.control_charts import Mask, Values
from millpond.core.tables import arrays
from millpond.core.tables.arrays import Integers
from millpond.pipelines.conditions import one_of, text
from millpond.pipelines.kpis.days import Scope
from millpond.pipelines.load import Load
from millpond.pipelines.tables.schema import Table, spark_schema
from millpond.pipelines.tables.streams import READINGS

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_NOT_GOOD = 0xC000_0000  # The severity bits of an OPC UA status.


@dataclass(frozen=True)
class Readings:
    """One sensor's finite readings of one tag on one day, in order. An absent limit is infinite."""

    asset: str
    tag: str
    sensor: str | None
    day: date
    times: Integers
    values: Values
    lower: Values
    upper: Values

    @property
    def outside(self) -> Mask:
        return (self.values < self.lower) | (self.values > self.upper)

    def only(self, rows: Any) -> Readings:
        columns = (column[rows] for column in (self.times, self.values, self.lower, self.upper))
        return Readings(self.asset, self.tag, self.sensor, self.day, *columns)

    def by_tolerances(self) -> Iterator[Series]:
        """Part the readings by their tolerances, which change with the product."""
        order = np.lexsort((self.upper, self.lower))
        lower, upper = self.lower[order], self.upper[order]
        edges = np.flatnonzero((lower[1:] != lower[:-1]) | (upper[1:] != upper[:-1])) + 1
        starts, ends = np.append(0, edges), np.append(edges, len(order))
        # A lone reading has no spread; tolerances that move with each reading make many such.
        for start, end in zip(starts[ends - starts > 1], ends[ends - starts > 1], strict=True):
            limits = [
                float(side[start]) if np.isfinite(side[start]) else None for side in (lower, upper)
            ]
            identity = repr((self.asset, self.tag, self.sensor, *limits)).encode()
            series_id = blake2b(identity, digest_size=8).hexdigest()
            yield Series(series_id, limits[0], limits[1], self.only(order[start:end]))


@dataclass(frozen=True)
class Series:
    """Readings under one pair of tolerances."""

    series_id: str
    lower: float | None
    upper: float | None
    readings: Readings


def map_readings(
    load: Load, scope: Scope, table: Table, function: Callable[[Readings], list[dict[str, Any]]]
) -> DataFrame:
    """Return the rows of `table` that the function makes of each sensor's day of readings."""
    schema = table.arrow_schema
    limits = {  # The first section that gives one prevails.
        (each.asset, each.tag, side): limit
        for each in reversed(load.config.limits)
        for side, limit in (("lower", each.lower), ("upper", each.upper))
        if limit is not None
    }

    def of_group(group: pa.Table) -> pa.Table:
        rows = [row for readings in _by_sensor(group, limits) for row in function(readings)]
        return pa.Table.from_pylist(rows, schema)

    # Spark would look up these hints, which are strings here, in the wrong module.
    of_group.__annotations__ = {}
    grouped = _judged(load, scope).groupBy("asset", "tag", "day")
    rows = grouped.applyInArrow(of_group, spark_schema(schema))
    # If a day begins in the hour that comes twice, Spark's clock puts a few readings before it.
    return rows.where(scope.condition("start_time"))


def _judged(load: Load, scope: Scope) -> DataFrame:
    """Return press readings, any others with tolerances, and the tags that `[[limits]]` names."""
    from pyspark.sql import functions as F

    readings = load.lake.read(READINGS).where(scope.condition("time"))
    tags = defaultdict(list)
    for limits in load.config.limits:
        tags[limits.asset].append(limits.tag)
    terms = (f"asset = {text(asset)} AND {one_of('tag', some)}" for asset, some in tags.items())
    named = F.expr(" OR ".join(terms) or "false")
    own = F.expr("origin = 'press' OR lower_tolerance IS NOT NULL OR upper_tolerance IS NOT NULL")
    usable = F.expr(f"abs(number) < double('inf') AND coalesce(status, 0) & {_NOT_GOOD} = 0")
    return readings.where((own | named) & usable).select(
        *("asset", "tag", "sensor", "number", "lower_tolerance", "upper_tolerance"),
        scope.calendar.day_column().alias("day"),
        F.unix_micros("time").alias("time"),
        F.coalesce("workcycle_counter", F.lit(0)).alias("cycle"),
        "reading_id",
    )


def _by_sensor(group: pa.Table, limits: dict[tuple[str, str, str], float]) -> Iterator[Readings]:
    asset, tag, day = (group[name][0].as_py() for name in ("asset", "tag", "day"))
    sensors = pc.dictionary_encode(arrays.whole(group["sensor"]), "encode")
    codes = arrays.to_numpy(sensors.indices)
    keys = [arrays.to_numpy(group[name]) for name in ("reading_id", "cycle", "time")]
    order = np.argsort(keys[-1], kind="stable")
    if not np.diff(keys[-1][order]).all():  # Readings of one time need an order that never varies.
        order = np.lexsort(keys)
    order = order[np.argsort(codes[order], kind="stable")]
    columns = [arrays.to_numpy(group[name]) for name in ("time", "number")]
    for side, none in (("lower", -np.inf), ("upper", np.inf)):
        filled = group[f"{side}_tolerance"].fill_null(limits.get((asset, tag, side), none))
        columns.append(arrays.to_numpy(filled))
    parts = np.split(order, np.cumsum(np.bincount(codes))[:-1])
    for sensor, rows in zip(sensors.dictionary.to_pylist(), parts, strict=True):
        yield Readings(asset, tag, sensor, day, *(column[rows] for column in columns))
