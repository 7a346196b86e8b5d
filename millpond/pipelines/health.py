"""The step that keeps gold.pipeline_health: the windows that a load touched are counted anew."""

from __future__ import annotations

from typing import TYPE_CHECKING

from millpond.pipelines.conditions import Span, during, one_of
from millpond.pipelines.load import Load, spans_of
from millpond.pipelines.messages import parse_topic
from millpond.pipelines.tables.health import PIPELINE_HEALTH, WINDOW_SECONDS
from millpond.pipelines.tables.streams import GAPS, MESSAGES, REJECTS

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

_WINDOW_US = WINDOW_SECONDS * 1_000_000


def refine(load: Load) -> None:
    ends = (Span(gap.asset, gap.end_us, gap.end_us) for gap in load.touched(GAPS))
    spans = [*ends, *load.touched(REJECTS)]
    if not spans and not load.topics:
        return
    from pyspark.sql import functions as F

    if (new := load.new(MESSAGES)) is not None:
        spans += spans_of(new.withColumn("time", F.coalesce("collected_time", "received_time")))
    windows = [_whole_windows(span) for span in spans]
    collected, received = during("collected_time", windows), during("received_time", windows)
    messages = load.lake.read(MESSAGES).where(
        f"{collected} OR (collected_time IS NULL AND {received})"
    )
    gaps = load.lake.read(GAPS).where(during("end_time", windows))
    rejects = load.lake.read(REJECTS).where(during("time", windows))
    topics = messages.where("kind = 'message'").select("topic").distinct().collect()
    unknown = one_of("topic", (topic for (topic,) in topics if parse_topic(topic).type is None))
    health = measure(messages.withColumn("unknown", F.expr(unknown)), gaps, rejects)
    load.lake.replace(PIPELINE_HEALTH, health, during("window_start", windows))


def measure(messages: DataFrame, gaps: DataFrame, rejects: DataFrame) -> DataFrame:
    """Return the rows of gold.pipeline_health. `messages` has the further column `unknown`."""
    from pyspark.sql import Window
    from pyspark.sql import functions as F

    time = F.coalesce("collected_time", "received_time")
    timed = messages.withColumns({"time": time, "window_start": _window_start(time)})
    streams = Window.partitionBy("source", "stream", "window_start")
    on_arrival = streams.orderBy("batch", "arrival", "sequence")
    step = F.abs(F.col("sequence") - F.lag("sequence").over(on_arrival))
    latency_us = F.unix_micros("received_time") - F.unix_micros("sampled_time")
    parts = [
        timed.select(
            *("source", "window_start", "time", "unknown"),
            F.coalesce("count", F.lit(1)).alias("samples"),
            (latency_us / 1e6).alias("latency"),
        ),
        timed.where("sequence IS NOT NULL").select("source", "window_start", step.alias("step")),
        gaps.select("source", _window_start(F.col("end_time")), F.lit(True).alias("gap")),
        rejects.select("source", _window_start(F.col("time")), F.lit(True).alias("reject")),
    ]
    events = parts[0]
    for part in parts[1:]:
        events = events.unionByName(part, allowMissingColumns=True)
    samples = F.coalesce(F.sum("samples"), F.lit(0))
    mean, least, most = F.avg("latency"), F.min("latency"), F.max("latency")
    return events.groupBy("source", "window_start").agg(
        F.count("time").alias("messages"),
        samples.alias("samples"),
        (samples / WINDOW_SECONDS).alias("samples_per_second"),
        mean.alias("latency_seconds"),
        least.alias("latency_min"),
        most.alias("latency_max"),
        F.try_divide(mean - least, most - least).alias("latency_scaled"),
        F.avg("step").alias("order"),
        F.count("gap").alias("gaps"),
        F.count("reject").alias("rejects"),
        F.count_if("unknown").alias("unknown"),
        F.max("time").alias("last_time"),
    )


def _window_start(time: Column) -> Column:
    from pyspark.sql import functions as F

    microseconds = F.unix_micros(time)
    start = microseconds - F.pmod(microseconds, F.lit(_WINDOW_US))
    return F.timestamp_micros(start).alias("window_start")


def _whole_windows(span: Span) -> tuple[int, int]:
    first, last = span.start_us // _WINDOW_US, span.end_us // _WINDOW_US
    return first * _WINDOW_US, (last + 1) * _WINDOW_US - 1
