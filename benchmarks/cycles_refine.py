"""The catalogue and cycle steps on Spark: a backfill, and one new hour on ten times the history."""

import tempfile

from pyspark.sql import functions as F

from benchmarks.harness import FULL, record, timed
from millpond.core import jars
from millpond.core.config import Config
from millpond.core.spark import session
from millpond.pipelines import catalogue, cycles
from millpond.pipelines.conditions import HOUR_US, Span
from millpond.pipelines.lake import Lake
from millpond.pipelines.load import Load
from millpond.pipelines.tables.streams import READINGS

ASSET, START_US, SIGNALS = "acme/aachen/hpdc1", 1_780_002_000_000_000, 20
HISTORY_HOURS = (20, 200) if FULL else (4, 40)
RULE = {
    "asset": ASSET,
    "counter": "counter",
    "die": "die",
    "phases": {f"phase{step}": {"tag": "step", "value": step} for step in range(5)},
    "shot": {"path": "s", "velocity": "v", "pressure": "p", "step_seconds": 0.004},
}
# A cycle a minute. Each entry is a tag, the seconds between readings, and a value from `second`.
SHOT = "transform(sequence(0, 399), i -> ({}) + sin(i * second) / 50)"
TAGS = [
    ("counter", 60, "number", "second / 60"),
    ("step", 12, "number", "second % 60 / 12"),
    ("die", 10**9, "text", "'D-417'"),
    ("s", 60, "array", SHOT.format("least(i, 220)")),
    ("v", 60, "array", SHOT.format("CASE WHEN i < 200 THEN 0.6 WHEN i < 220 THEN 4 ELSE 0 END")),
    ("p", 60, "array", SHOT.format("greatest(20, least(800, (i - 210) * 30))")),
]


def write_hours(lake, first, count):
    seconds = lake.spark.range(first * 3600, (first + count) * 3600).toDF("second")
    base = seconds.withColumns(
        {
            "asset": F.lit(ASSET),
            "time": F.timestamp_micros(START_US + F.col("second") * 1_000_000),
            "reading_id": F.col("second"),
        }
    )
    names = F.array(*(F.lit(f"signal{index}") for index in range(SIGNALS)))
    readings = base.withColumn("tag", F.explode(names)).withColumn("number", F.rand(0))
    for tag, step, column, value in TAGS:
        sent = base.where(f"second % {step} = 0").withColumns(
            {"tag": F.lit(tag), column: F.expr(value)}
        )
        readings = readings.unionByName(sent, allowMissingColumns=True)
    lake.append(READINGS, readings)


def refine_hours(config, lake, memory, first, count):
    write_hours(lake, first, count)
    load = Load(config, lake, {}, memory)
    start, end = (START_US + hour * HOUR_US for hour in (first, first + count))
    load.touch(READINGS, [Span(ASSET, start, end - 1_000_000)])
    with timed() as elapsed:
        catalogue.refine(load)
        cycles.refine(load)
    assert 60 * count <= load.counts["cycles"] <= 60 * count + 10
    return elapsed.wall


def main():
    spark = session(jars.DELTA)
    with tempfile.TemporaryDirectory() as folder:
        lakes = {}
        for hours in HISTORY_HOURS:
            config = Config.model_validate(
                {"lake": {"path": f"{folder}/{hours}"}, "cycles": [RULE]}
            )
            lakes[hours] = config, Lake(config.lake, spark), {}
            backfill = refine_hours(*lakes[hours], 0, hours)
        record(
            f"Cycles from {hours} hours of readings",
            hours * 3600 * SIGNALS / backfill,
            "readings a s",
        )
        # In turns, so that neither lake gets the warmer JVM.
        rounds = [
            [refine_hours(*lakes[h], h + turn, 1) for h in HISTORY_HOURS] for turn in range(2)
        ]
    for hours, seconds in zip(HISTORY_HOURS, zip(*rounds, strict=True), strict=True):
        record(f"Cycles of one new hour, after {hours} hours", min(seconds), "s")


if __name__ == "__main__":
    main()
