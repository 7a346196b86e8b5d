"""The same sources on a Spark DataFrame. Spark only picks and groups rows for shared functions.

Only the visits of a cohort's parts are shuffled, and a cohort is a sample when the table is large.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from millpond.core.errors import InputError, MillpondError
from millpond.core.tables import arrays, parse_times
from millpond.rca.columns import Ints
from millpond.rca.data import long, values
from millpond.rca.data.shapes import MAPS, REQUIRED, TEXTS, TIMES
from millpond.rca.data.source import Cohort, Reading, Visitor
from millpond.rca.data.visits import NARROW, Visits, Work, in_process_order
from millpond.rca.data.wide import Slice, Wide

BATCH_PARTS = 4_000  # whole parts that one task holds at a time
_BROADCAST_IDS = 3_000_000  # More are joined by a shuffle.
_HEAD_ROWS = 200
_MAP_TYPES = {"numbers": "map<string,double>", "labels": "map<string,string>"}


def standardized(frame: DataFrame, found: dict[str, str], reading: Reading) -> DataFrame:
    """Return visits or measurements under their standard names, with times in microseconds."""
    kinds = dict(frame.dtypes)
    columns = {name: F.lit(None).cast(_MAP_TYPES[name]) for name in MAPS if "name" not in found}
    for name, given in found.items():
        column = _quoted(given)
        if name in TIMES and kinds[given] != "timestamp":
            frame = _with_parsed(frame, given, f"_{name}", reading.timezone)
            column = F.col(f"_{name}")
        elif name in TIMES:
            column = F.unix_micros(column)
        elif name in TEXTS:
            # A filter on the station must reach the files, so that one is left as it is.
            column = column.cast("string")
            column = column if name == "station" else F.nullif(F.trim(column), F.lit(""))
        elif name in MAPS and not kinds[given].startswith(("map", "void")):
            raise InputError(f"'{given}' must be of type {_MAP_TYPES[name]}, not {kinds[given]}.")
        elif name != "value":
            column = column.cast(_MAP_TYPES.get(name, "array<string>"))
        columns[name] = column
    return frame.select(*(column.alias(name) for name, column in columns.items()))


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
        return self.table.withColumn("numbers", _only("numbers", names))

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
        rows, is_long = self.table, self.is_long
        if keys is not None:
            rows = rows.where(F.col("station").isin(stations))
            for each in () if is_long else MAPS:
                rows = rows.withColumn(each, _only(each, keys))
        rows = _joined(rows, {"part_id": ids, "member": arrays.from_numpy(np.arange(len(ids)))})

        def on_group(name: str, batches: Iterable[pa.RecordBatch]) -> T:
            if is_long:
                batches = long.as_visits(pa.Table.from_batches(batches)).to_batches(10_000)
            return work(name, batches)

        return _apply(rows if is_long else rows.drop("part_id"), "station", len(stations), on_group)

    def by_parts[T](self, cohort: Cohort, work: Work[T], *, narrow: bool) -> list[T]:
        """Do some work on batches of whole parts."""
        # Without their measurements, many more parts fit in a task.
        size = BATCH_PARTS * (1 + 4 * (narrow and not self.is_long))
        rows, on_batch = self._batches(cohort, work, size, narrow=narrow)
        return _apply(rows, "batch", -(-len(cohort.keys) // size), on_batch)

    def map_parts(self, cohort: Cohort, work: Work[pa.Table], schema: pa.Schema) -> DataFrame:
        """Do work that gives rows on batches of whole parts."""
        rows, on_batch = self._batches(cohort, work, BATCH_PARTS)

        def on_group(
            keys: tuple[pa.Scalar, ...], batches: Iterator[pa.RecordBatch]
        ) -> Iterator[pa.RecordBatch]:
            yield from on_batch(keys[0].as_py(), batches).to_batches()

        groups = _grouped(rows, "batch", -(-len(cohort.keys) // BATCH_PARTS))
        return groups.applyInArrow(on_group, from_arrow_schema(schema))  # type: ignore[no-any-return]

    def local_batches(self, cohort: Cohort) -> Iterator[tuple[Visits, Cohort]]:
        """Bring batches of whole parts into this process, one at a time."""
        rows, on_batch = self._batches(cohort, _pickled, BATCH_PARTS)
        results = _results(rows, "batch", -(-len(cohort.keys) // BATCH_PARTS), on_batch)
        for (result,) in results.toLocalIterator():
            yield pickle.loads(result)[1]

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
        self,
        cohort: Cohort,
        work: Work[T],
        size: int,
        *,
        narrow: bool = False,
    ) -> tuple[DataFrame, Callable[[int, Iterable[pa.RecordBatch]], T]]:
        """Return the visits with the `batch` of parts that needs each, and the work on a batch."""
        ids, members = self.members(cohort.keys)
        batches = -(-len(cohort.keys) // size)
        pairs = np.sort(members.member * batches + members.row // size)
        member, batch = np.divmod(pairs[values.changes(pairs)], max(batches, 1))
        names = [each for each in self.columns if each in (*NARROW, "value") or not narrow]
        needed = {"part_id": values.take(ids, member), "batch": arrays.from_numpy(batch)}
        reading = self.reading

        def on_batch(number: int, visits: Iterable[pa.RecordBatch]) -> T:
            start = number * size
            places = [np.flatnonzero(view.rows // size == number) for view in cohort.views]
            views = [
                replace(view, rows=view.rows[at] - start, cutoff=view.cutoff[at])
                for view, at in zip(cohort.views, places, strict=True)
            ]
            local = Visits(pa.Table.from_batches(visits).select(names), reading)
            return work(local, Cohort(cohort.keys[start : start + size], views), places)

        return _joined(self.table.select(*names), needed), on_batch


class SparkWide(Wide):
    """A wide Spark DataFrame. `table` holds only its first rows, to tell the columns' kinds."""

    def __init__(self, frame: DataFrame, reading: Reading) -> None:
        super().__init__(frame.limit(_HEAD_ROWS).toArrow(), reading)
        self.frame = frame
        # The hash of some values shows if rows come in another order when they are read again.
        plain = [name for name in self.names if not pa.types.is_nested(self.table[name].type)]
        self.key = F.xxhash64(F.monotonically_increasing_id(), *map(_quoted, plain[:8]))

    def read(self, names: list[str]) -> pa.Table:
        """Return these columns of all rows, and the rows' keys."""
        return self.frame.select(*map(_quoted, names), self.key.alias("_key")).toArrow()

    def keys(self, table: pa.Table, id_column: str | None) -> pa.Array:
        """Return what finds each row again: its part id if all have one."""
        if id_column is None or table[id_column].null_count:
            return arrays.whole(table["_key"])
        self.key = _quoted(id_column)
        return arrays.whole(table[id_column])

    def visit_slices[T](
        self, cohort: Cohort, slices: list[Slice], visitor: Visitor[T]
    ) -> list[tuple[int, T]]:
        """Cut the cohort's rows into slices of columns, and bring each slice together."""
        names = [name for each in slices for name in each.names]
        # mapInArrow takes a dot in a name for a field of a struct.
        plain = (_quoted(name).alias(f"c{place}") for place, name in enumerate(names))
        rows = self.frame.select(self.key.alias("_key"), *plain)
        numbers = arrays.from_numpy(np.arange(len(cohort.keys)))
        rows = _joined(rows, {"_key": cohort.keys, "_row": numbers})
        parts, views = len(cohort.keys), cohort.views

        def cut(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                named = batch.rename_columns(["_key", *names, "_row"])
                pieces = [pickle.dumps(named.select(["_row", *each.names])) for each in slices]
                yield pa.record_batch({"slice": np.arange(len(slices)), "piece": pieces})

        def on_slice(index: int, batches: Iterable[pa.RecordBatch]) -> list[tuple[int, T]]:
            pieces = (piece for batch in batches for piece in batch["piece"].to_pylist())
            table = pa.Table.from_batches(list(map(pickle.loads, pieces)))
            if len(table) != parts:
                raise InputError("The rows change order between reads. Name the part id column.")
            place = np.argsort(arrays.to_numpy(table["_row"]))
            groups = (slices[index].group(table, place[view.rows]) for view in views)
            return [(number, visitor(number, group)) for number, group in enumerate(groups)]

        pieces = rows.mapInArrow(cut, "slice long, piece binary")
        found = _apply(pieces, "slice", len(slices), on_slice)
        if len(found) < len(slices):
            raise InputError("The rows change order between reads. Name the part id column.")
        return [each for some in found for each in some]


def _grouped(rows: DataFrame, key: str, groups: int) -> Any:
    """Group rows so that Spark doesn't merge their partitions, which look small but are slow."""
    return rows.repartition(int(np.clip(groups, 1, 512)), key).groupBy(key)


def _apply[K, T](
    rows: DataFrame, key: str, groups: int, work: Callable[[K, Iterable[pa.RecordBatch]], T]
) -> list[T]:
    """Return the work's result for each group, in order of key. A user's mistake is raised here."""
    if not groups:
        return []
    table = _results(rows, key, groups, work).toArrow()
    results = sorted(
        (pickle.loads(each.as_buffer()) for each in table[0]), key=lambda each: each[0]
    )
    for _, result in results:
        if isinstance(result, MillpondError):
            raise result
    return [result for _, result in results]


def _results[K, T](
    rows: DataFrame, key: str, groups: int, work: Callable[[K, Iterable[pa.RecordBatch]], T]
) -> DataFrame:
    def on_group(
        keys: tuple[pa.Scalar, ...], batches: Iterator[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        try:
            result: T | MillpondError = work(keys[0].as_py(), batches)
        except MillpondError as error:
            result = error
        yield pa.record_batch({"result": [pickle.dumps((keys[0].as_py(), result))]})

    return _grouped(rows, key, groups).applyInArrow(on_group, "result binary")  # type: ignore[no-any-return]


def _pickled(source: Visits, cohort: Cohort, _: list[Ints]) -> tuple[Visits, Cohort]:
    """A slice would be pickled with all of the array that it was cut from."""
    return source, replace(cohort, keys=pa.concat_arrays([cohort.keys]))


def _only(column: str, keys: list[str]) -> Column:
    """Looking up a few keys is compiled, while filtering all of a map's entries is interpreted."""
    found = F.array(*(F.try_element_at(column, F.lit(key)) for key in keys))
    chosen = F.map_from_arrays(F.array(*map(F.lit, keys)), found).cast(_MAP_TYPES[column])
    return F.map_filter(chosen, lambda _, value: value.isNotNull())


def _joined(rows: DataFrame, columns: dict[str, pa.Array]) -> DataFrame:
    """Keep the rows that match the first of these columns, and add the others."""
    table = pa.table(columns)
    small = rows.sparkSession.createDataFrame(table)
    return rows.join(
        F.broadcast(small) if len(table) <= _BROADCAST_IDS else small, next(iter(columns))
    )


def _with_parsed(frame: DataFrame, name: str, result: str, timezone: str) -> DataFrame:
    """Add a column of microseconds for times that aren't timestamps with a zone."""
    if dict(frame.dtypes)[name] == "timestamp_ntz":
        utc = F.convert_timezone(F.lit(timezone), F.lit("UTC"), _quoted(name))
        epoch = F.expr("TIMESTAMP_NTZ '1970-01-01 00:00:00'")
        return frame.withColumn(result, F.timestamp_diff("MICROSECOND", epoch, utc))
    written = frame.select(_quoted(name)).distinct().toArrow()[0]
    times = parse_times(written, timezone=timezone, locate=lambda _: f"Column '{name}'")
    lookup = frame.sparkSession.createDataFrame(
        pa.table({"_written": written, result: times.cast(pa.int64())})
    )
    return frame.join(lookup, _quoted(name) == F.col("_written"), "left").drop("_written")


def _quoted(name: str) -> Column:
    return F.col("`" + name.replace("`", "``") + "`")
