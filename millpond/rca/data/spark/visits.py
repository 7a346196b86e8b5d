"""Visits and measurements on Spark.

Only the visits of a cohort's parts are shuffled, and a cohort is a sample when the table is large.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from millpond.core.tables import arrays
from millpond.rca.columns import Ints
from millpond.rca.data import long, maps, values
from millpond.rca.data.shapes import MAPS, REQUIRED
from millpond.rca.data.source import Cohort, Reading
from millpond.rca.data.spark import groups
from millpond.rca.data.spark.groups import Batches, GroupWork
from millpond.rca.data.visits import NARROW, Visits, Work, in_process_order

UNIT_PARTS = 128  # the fewest whole parts that are worked on together
_TASK_PARTS = 1_024, 20_000  # Fewer don't pay for a task, and more make it long.
_HEAD_ROWS = 200
_LOOKED_UP = 60  # names; more are cheaper to find by going through a map once


class SparkVisits(Visits):
    """Visits or measurements in a Spark DataFrame."""

    table: DataFrame

    def __init__(self, frame: DataFrame, reading: Reading) -> None:
        super().__init__(frame, reading)
        self.all_rows = frame
        for name in (*REQUIRED, "name")[: 3 + self.is_long]:
            self.table = self.table.where(F.col(name).isNotNull())

    def distinct(self, column: str) -> pa.Array:
        """Return a column's distinct values, reading no other column."""
        found = self.all_rows.select(column).distinct().toArrow()[0]
        return arrays.whole(found.drop_null()).cast(pa.string())

    def with_numbers(self, names: list[str]) -> DataFrame:
        """Return the frame with only these names in `numbers`."""
        return self.table.withColumn("numbers", _only(names))

    def joinings(self) -> pa.Table:
        """Return the visits that have parents."""
        return (
            self.table.where(F.size("parents") > 0).select("part_id", "time", "parents").toArrow()
        )

    def names(self, station: str, *, quick: bool) -> dict[str, set[str]]:
        """Return the names at a station, with the columns that each is in."""
        rows = self.table.where(F.col("station") == station)
        keys = {each: F.map_keys(each) for each in MAPS}
        keys = {"name": F.array("name")} if self.is_long else keys
        listed = rows.select(*(column.alias(holder) for holder, column in keys.items()))
        table = (listed.limit(_HEAD_ROWS) if quick else listed.distinct()).toArrow()
        found: dict[str, set[str]] = {}
        for holder in keys:
            for name in arrays.whole(table[holder]).flatten().unique().to_pylist():
                found.setdefault(name, set()).add(holder)
        return found

    def results(self, tests: Sequence[tuple[str, str, set[str]]]) -> pa.Table:
        """Return the rows at the tests' stations, with the result of test N as `result_N`."""
        rows = self.table.where(F.col("station").isin([test[0] for test in tests]))

        def result(key: str, holders: set[str]) -> Column:
            if self.is_long:
                return F.when(F.col("name") == key, F.col("value"))
            found = [F.try_element_at(each, F.lit(key)) for each in sorted(holders)]
            return F.coalesce(found[0], found[1].cast("string")) if found[1:] else found[0]

        names = [each for each in ("part_id", "station", "time", "product") if each in self.columns]
        results = (result(*test[1:]).alias(f"result_{n}") for n, test in enumerate(tests))
        if not self.is_long:
            return rows.select(*names, *results).toArrow()
        # Of the other measurements, one row a part is enough to show that it has no result.
        arrivals = rows.groupBy(*(n for n in names if n != "time")).agg(F.min("time").alias("time"))
        rows = rows.where(F.col("name").isin([test[1] for test in tests])).select(*names, *results)
        return rows.unionByName(arrivals, allowMissingColumns=True).toArrow()

    def by_station[T](
        self,
        ids: pa.Array,
        stations: list[str],
        keys: list[str] | None,
        work: Callable[[str, Iterable[pa.RecordBatch]], T],
    ) -> list[T]:
        """Do some work on each station's visits by these parts."""
        if not stations:
            return []
        rows, is_long = self.table, self.is_long
        if keys is not None:
            rows = rows if is_long else self.with_numbers(keys)
            rows = rows.where(F.col("station").isin(stations))
        rows = groups.joined(rows, {"part_id": ids, "member": _places(ids)})
        rows = groups.joined(
            rows, {"station": arrays.strings(stations), "group": _places(stations)}
        )

        def on_station(number: int, batches: Batches) -> Iterator[T]:
            if is_long:
                tables = map(long.as_visits, groups.chunks(batches, "member"))
                batches = (batch for table in tables for batch in table.to_batches())
            yield work(stations[number], batches)

        if is_long:
            return groups.collected(groups.grouped(rows, len(stations), "member"), on_station)
        rows = _packed(rows.drop("part_id", "station"))
        return groups.collected(groups.grouped(rows, len(stations)), on_station)

    def by_parts[T](self, cohort: Cohort, work: Work[T], *, narrow: bool) -> list[T]:
        """Do some work on batches of whole parts."""
        rows = self.table
        if narrow:
            rows = rows.select(*(each for each in self.columns if each in NARROW))
        return groups.collected(*self._batches(rows, cohort, work))

    def map_parts(self, cohort: Cohort, work: Work[pa.Table], schema: pa.Schema) -> DataFrame:
        """Do work that gives rows on batches of whole parts."""
        rows, on_group = self._batches(self.table, cohort, work)

        def as_rows(group: int, batches: Batches) -> Iterator[pa.RecordBatch]:
            for table in on_group(group, batches):
                yield from table.to_batches()

        return groups.mapped(rows, as_rows, from_arrow_schema(schema))

    def local_batches(self, cohort: Cohort) -> Iterator[tuple[Visits, Cohort]]:
        """Bring batches of whole parts into this process, one at a time."""
        return groups.streamed(*self._batches(self.table, cohort, _to_send, most=_TASK_PARTS[0]))

    def widened(self, matrix: DataFrame) -> DataFrame:
        """Return a frame from `map_parts` with a column for each name in its maps."""
        names = F.concat(F.map_keys("labels"), F.map_keys("numbers"))
        listed = matrix.select(F.posexplode(names), F.size("labels").alias("labels"))
        found = listed.groupBy("col").agg(
            F.max(F.when(F.col("pos") < F.col("labels"), F.col("pos")))
        )
        places = {row[0]: row[1] for row in found.collect()}
        labels = {name: place for name, place in places.items() if place is not None}
        features = (
            F.try_element_at("labels" if name in labels else "numbers", F.lit(name)).alias(name)
            for name in in_process_order(places, labels)
        )
        return matrix.select("part_id", "time", "target", *features)

    def _batches[T](
        self, rows: DataFrame, cohort: Cohort, work: Work[T], most: int = _TASK_PARTS[1]
    ) -> tuple[DataFrame, GroupWork[T]]:
        """Return the visits, grouped by the parts that need them, and the work on a group.

        Parts travel in small units, and a task joins as many as fit in a chunk. So its memory is
        the same for ten measurements a part as for fifteen thousand.
        """
        ids, members = self.members(cohort.keys)
        parts, reading = len(cohort.keys), self.reading
        units = parts // UNIT_PARTS + 1
        pairs = np.sort(members.member * units + members.row // UNIT_PARTS)
        member, unit = np.divmod(pairs[values.changes(pairs)], units)
        usual = str(rows.sparkSession.conf.get("spark.sql.shuffle.partitions"))  # or "auto"
        tasks = max(int(usual) if usual.isdigit() else 200, parts // most)
        tasks = min(tasks, parts // _TASK_PARTS[0] + 1)
        needed = {
            "part_id": values.take(ids, member),
            "unit": arrays.from_numpy(unit),
            "group": arrays.from_numpy(unit * tasks // units),
        }

        def on_group(_: int, batches: Batches) -> Iterator[T]:
            for visits in groups.chunks(batches, "unit"):
                unit = arrays.to_numpy(visits["unit"])
                local = Visits(_once_each(visits, unit).drop_columns("unit"), reading)
                yield work(local, *_part_of(cohort, unit[0], unit[-1]))

        return groups.grouped(_packed(groups.joined(rows, needed)), tasks, "unit"), on_group


def _part_of(cohort: Cohort, first: int, last: int) -> tuple[Cohort, list[Ints]]:
    """Return the parts of these units as a cohort, and their positions in each view."""
    start, end = int(first) * UNIT_PARTS, (int(last) + 1) * UNIT_PARTS
    places = [np.flatnonzero((view.rows >= start) & (view.rows < end)) for view in cohort.views]
    views = [
        replace(view, rows=view.rows[at] - start, cutoff=view.cutoff[at])
        for view, at in zip(cohort.views, places, strict=True)
    ]
    return replace(cohort, keys=cohort.keys[start:end], views=views), places


def _once_each(visits: pa.Table, unit: Ints) -> pa.Table:
    """A lot's visits come with every unit that it went into. Keep those of the first."""
    part = values.encode(visits["part_id"])[0]
    first = unit == unit[np.unique(part, return_index=True)[1]][part]
    return visits if first.all() else visits.filter(arrays.from_numpy(first))


def _to_send(source: Visits, cohort: Cohort, _: list[Ints]) -> tuple[Visits, Cohort]:
    """A slice would be pickled with all of the array that it was cut from."""
    return source, replace(cohort, keys=pa.concat_arrays([cohort.keys]))


def _packed(rows: DataFrame) -> DataFrame:
    """Give `numbers` in the packed form of `maps`."""
    if "numbers" not in rows.columns:
        return rows
    names = F.concat_ws(maps.SEPARATOR, F.map_keys("numbers")).alias("names")
    return rows.withColumn("numbers", F.struct(names, F.map_values("numbers").alias("values")))


def _only(names: list[str]) -> Column:
    """Looking up a few names is compiled, while filtering all of a map's entries is interpreted."""
    if len(names) > _LOOKED_UP:
        return F.map_filter("numbers", lambda name, _: name.isin(names))
    found = F.array(*(F.try_element_at("numbers", F.lit(name)) for name in names))
    chosen = F.map_from_arrays(F.array(*map(F.lit, names)), found).cast("map<string,double>")
    return F.map_filter(chosen, lambda _, value: value.isNotNull())


def _places(items: Sequence[object]) -> pa.Array:
    return arrays.from_numpy(np.arange(len(items)))
