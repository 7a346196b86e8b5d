"""From the readings of several files to one row for each reading, and the derived variables."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from millpond.core.config.files import Derived, FileFormat
from millpond.core.expressions import tags_in

_MOMENT = ("asset", "time", "workcycle_counter", "run_id")
_IDENTITY = (*_MOMENT, "sensor", "tag")
_OPERATORS: dict[type, Callable[..., Column]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: F.try_divide,
    ast.Pow: F.pow,
}


def _hash(*names: str) -> Column:
    """Spark's hash passes over a null, so each column also brings whether it is one."""
    return F.xxhash64(*(part for name in names for part in (F.col(name), F.isnull(name))))


def one_row_each(readings: DataFrame, stage: Callable[[DataFrame], DataFrame]) -> DataFrame:
    """Number the repeats of a reading within its file, and keep one file's row for each.

    Sorting all rows would cost more than the rest of a load. So a pass over hashes alone finds
    the few identities that occur more than once, and only their rows are sorted.
    """
    keyed = readings.withColumn("key", _hash(*_IDENTITY))
    contested = stage(keyed.groupBy("key").count().where("count > 1").select("key"))
    alone = keyed.join(contested, "key", "left_anti").withColumn("repeat", F.lit(1))
    in_file = Window.partitionBy(*_IDENTITY, "file_id").orderBy("line")
    by_claim = Window.partitionBy(*_IDENTITY, "repeat").orderBy(F.desc("saved"), F.desc("file_id"))
    rivals = keyed.join(contested, "key", "left_semi").repartition(*_IDENTITY)
    numbered = rivals.withColumn("repeat", F.row_number().over(in_file))
    winners = numbered.withColumn("claim", F.row_number().over(by_claim)).where("claim = 1")
    return alone.unionByName(winners.drop("claim"))


def as_readings(rows: DataFrame, derivations: Sequence[FileFormat]) -> DataFrame:
    """Return numbered rows and the variables derived from them, for silver.readings."""
    parts = [rows.withColumn("reading_id", F.xxhash64("key", "repeat"))]
    for number, settings in enumerate(derivations):
        own = rows.where(F.col("derivation") == number)
        for name, tree in settings.expressions().items():
            computed = derive(own, name, tree, settings.derived[name])
            parts.append(computed.withColumn("reading_id", _hash(*_IDENTITY, "repeat", "origin")))
    united = reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), parts)
    return united.withColumns({"status": F.lit(0), "time_origin": F.lit("source")})


def derive(rows: DataFrame, name: str, tree: ast.expr, derived: Derived) -> DataFrame:
    """Compute a variable wherever its tags were all read at one time, in one work cycle.

    Each sensor that has all the tags gets its own value. Failing that, tags from different
    sensors are combined if each was read only once.
    """
    tags = sorted(tags_in(tree))
    moment = [*_MOMENT, "repeat", "origin"]
    values = [F.when(F.col("tag") == tag, F.col("number")) for tag in tags]
    by_sensor = (
        rows.where(F.col("tag").isin(tags))
        .groupBy(*moment, "sensor")
        .agg(
            F.min("location").alias("location"),
            *(F.max(v).alias(f"v{i}") for i, v in enumerate(values)),
        )
    )
    together = Window.partitionBy(*moment)
    own = {tag: F.col(f"v{place}") for place, tag in enumerate(tags)}
    shared = {
        tag: F.when(F.count(v).over(together) == 1, F.max(v).over(together))
        for tag, v in own.items()
    }
    complete = reduce(operator.and_, (value.isNotNull() for value in own.values()))
    speaks_for_all = ~F.max(complete).over(together) & own[tags[0]].isNotNull()
    number = F.when(complete, _column(tree, own)).when(speaks_for_all, _column(tree, shared))
    computed = by_sensor.select(
        *(*moment, "location"),
        F.when(complete, F.col("sensor")).alias("sensor"),
        number.alias("number"),
        F.lit(name).alias("tag"),
        F.lit(derived.unit).cast("string").alias("unit"),
        F.lit(derived.lower_tolerance).cast("double").alias("lower_tolerance"),
        F.lit(derived.upper_tolerance).cast("double").alias("upper_tolerance"),
    )
    return computed.where(F.abs("number") < float("inf"))  # NaN sorts above infinity.


def _column(node: ast.expr, values: Mapping[str, Column]) -> Column:
    match node:
        case ast.Name(id=tag):
            return values[tag]
        case ast.UnaryOp(operand=operand):
            return -_column(operand, values)
        case ast.BinOp(left=left, op=kind, right=right):
            return _OPERATORS[type(kind)](_column(left, values), _column(right, values))
        case ast.Call(func=ast.Name(id=name), args=[argument]):
            return F.call_function("ln" if name == "log" else name, _column(argument, values))
        case ast.Call(func=ast.Name(id=name), args=pair):
            # Spark's `greatest` passes over a null, but ranks NaN above every number.
            sign, unknown = -1.0 if name == "min" else 1.0, F.lit(float("nan"))
            return sign * F.greatest(
                *(F.coalesce(sign * _column(x, values), unknown) for x in pair)
            )
    return F.lit(float(ast.literal_eval(node)))
