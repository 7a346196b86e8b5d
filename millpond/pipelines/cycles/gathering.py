"""Looking at readings with Spark, and bringing each block's events together to be cut."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from millpond.core.config.cycles import CycleConfig
from millpond.pipelines.conditions import HOUR_US, Span, covering, instant, one_of
from millpond.pipelines.cycles.cutting import CUT, EVENTS, cut
from millpond.pipelines.cycles.planning import Block, Hour, Machine, Window
from millpond.pipelines.lake import Lake
from millpond.pipelines.tables.parts import PARTS
from millpond.pipelines.tables.schema import spark_schema
from millpond.pipelines.tables.streams import GAPS, READINGS

_BAD = 1 << 31  # The OPC UA status bit of a value that must not be used.


def probe(
    lake: Lake, machines: Mapping[str, Machine], windows: Sequence[Window]
) -> list[list[Hour]]:
    """Return what each window holds, hour by hour."""
    found: list[list[Hour]] = [[] for _ in windows]
    if windows:
        readings = _readings(lake, machines, windows)
        last = F.max(F.struct("time_us", "reading_id", "number", "text"))
        hours = (
            readings.groupBy("window", F.floor(F.col("time_us") / HOUR_US))
            .agg(F.min("time_us").alias("first_us"), last.alias("last"))
            .select("window", "first_us", "last.*")
            .toArrow()
            .sort_by("first_us")
        )
        for window, *hour in zip(*hours.to_pydict().values(), strict=True):
            found[window].append(Hour(*hour))
    return found


def cut_blocks(
    lake: Lake, machines: Mapping[str, Machine], stale: Sequence[Span], blocks: Sequence[Block]
) -> DataFrame:
    """Return the cycles that begin in these blocks, as rows of CUT."""
    rules = {asset: machine.rule for asset, machine in machines.items()}
    windows = [
        Window(signal, span.start_us, span.end_us + rules[span.asset].longest_us)
        for span in stale
        for signal in machines[span.asset].signals
    ]
    events = _readings(lake, machines, _disjoint(windows)).withColumn(
        "kind", F.lit(None).cast("string")
    )
    if lake.exists(PARTS):
        events = events.unionByName(_parts(lake, rules, stale), allowMissingColumns=True)
    together = _held(lake, blocks).unionByName(
        _place(lake, rules, blocks, events), allowMissingColumns=True
    )
    if lake.exists(GAPS):
        together = together.unionByName(_gaps(lake, machines, blocks), allowMissingColumns=True)
    key = ["machine", "block_start", "block_end"]
    groups = together.select(*key, *EVENTS.names).groupBy(key)
    return groups.applyInArrow(lambda group: _cut_group(rules, group), spark_schema(CUT))


def _cut_group(rules: Mapping[str, CycleConfig], group: pa.Table) -> pa.Table:
    machine, start, end = (group[name][0].as_py() for name in group.column_names[:3])
    return cut(rules[machine], start, end, group.select(EVENTS.names).cast(EVENTS))


def _readings(lake: Lake, machines: Mapping[str, Machine], windows: Sequence[Window]) -> DataFrame:
    """Return the readings in some windows, on the machine's clock.

    A bad reading has no value. A bad counter or trigger is left out, so that it starts no cycle.
    """
    wanted = _small(
        lake,
        [
            {
                "window": index,
                "machine": signal.machine,
                "signal": signal.name,
                "asset": signal.asset,
                "tag": signal.tag,
                "offset_us": signal.offset_us,
                "from_us": start,
                "to_us": end,
                "is_marker": signal.name == machines[signal.machine].rule.marker,
            }
            for index, (signal, start, end) in enumerate(windows)
        ],
    )
    spans = {Span(s.asset, start - s.offset_us, end - s.offset_us) for s, start, end in windows}
    tags = one_of("tag", (window.signal.tag for window in windows))
    time = F.unix_micros("time") + F.col("offset_us")
    usable = F.coalesce(F.col("status").bitwiseAND(_BAD) == 0, F.lit(True))
    has_value = F.col("text").isNotNull() | F.nanvl("number", F.lit(None)).isNotNull()
    return (
        lake.read(READINGS)
        .where(f"{covering(spans)} AND {tags}")
        .join(wanted, ["asset", "tag"], "inner")
        .where(time.between(F.col("from_us"), F.col("to_us")))
        .where(~F.col("is_marker") | (usable & has_value))
        .select(
            "window",
            "machine",
            "signal",
            time.alias("time_us"),
            "reading_id",
            *(F.when(usable, F.col(name)).alias(name) for name in ("number", "text", "array")),
        )
    )


def _disjoint(windows: Sequence[Window]) -> list[Window]:
    """Trim windows so that no reading is in two."""
    trimmed: list[Window] = []
    for window in sorted(windows):
        if trimmed and trimmed[-1].signal == window.signal:
            window = window._replace(start_us=max(window.start_us, trimmed[-1].end_us + 1))
        trimmed.append(window)
    return trimmed


def _parts(lake: Lake, rules: Mapping[str, CycleConfig], stale: Sequence[Span]) -> DataFrame:
    spans = []
    for span in stale:
        rule = rules[span.asset]
        reach, offset = rule.longest_us, rule.parts.offset_us
        start, end = span.start_us - reach - offset, span.end_us + reach - offset
        spans.append(Span(rule.parts_asset, start, end))
    makers = [
        {"machine": asset, "asset": rule.parts_asset, "offset_us": rule.parts.offset_us}
        for asset, rule in rules.items()
    ]
    parts = lake.read(PARTS).where(covering(spans, "begin_time"))
    return parts.join(_small(lake, makers), "asset", "inner").select(
        "machine",
        F.lit("part").alias("kind"),
        F.col("aid").alias("signal"),
        F.col("uid").alias("text"),
        *_on_clock("begin_time", "end_time"),
    )


def _place(
    lake: Lake, rules: Mapping[str, CycleConfig], blocks: Sequence[Block], events: DataFrame
) -> DataFrame:
    """Give a copy of each event to every block whose cycles it may fall in."""
    reaches = [
        {**_key(block), "hour": hour, "reach": reach}
        for block in blocks
        if (reach := rules[block.machine].longest_us)
        for hour in range(
            (block.start_us - reach) // HOUR_US, (block.end_us + reach) // HOUR_US + 1
        )
    ]
    time, longest = F.col("time_us"), F.col("reach")
    back = F.when(F.col("kind") == "part", longest).otherwise(0)
    return (
        events.withColumn("hour", F.floor(time / HOUR_US))
        .join(_small(lake, reaches), ["machine", "hour"], "inner")
        .where((time >= F.col("block_start") - back) & (time < F.col("block_end") + longest))
    )


def _held(lake: Lake, blocks: Sequence[Block]) -> DataFrame:
    rows = [
        {**_key(block), "signal": name, **hour._asdict()}
        for block in blocks
        for name, hour in block.held.items()
    ]
    keys = [("machine", pa.string()), ("block_start", pa.int64()), ("block_end", pa.int64())]
    table = pa.Table.from_pylist(rows, pa.schema([*keys, *EVENTS]))
    return lake.spark.createDataFrame(table, spark_schema(table.schema))


def _gaps(lake: Lake, machines: Mapping[str, Machine], blocks: Sequence[Block]) -> DataFrame:
    """Return, for each block, the gaps in any of its machine's signals that reach into it."""
    signals = [
        {"machine": s.machine, "asset": s.asset, "wanted": s.tag, "offset_us": s.offset_us}
        for machine in machines.values()
        for s in machine.signals
    ]
    reaches = [{**_key(b), "reach": machines[b.machine].rule.longest_us} for b in blocks]
    latest_clock = max(signal.offset_us for m in machines.values() for signal in m.signals)
    since = min(block.start_us for block in blocks) - latest_clock
    return (
        lake.read(GAPS)
        .where(f"end_time > {instant(since)}")
        .join(_small(lake, signals), "asset", "inner")
        .where(F.col("tag").isNull() | (F.col("tag") == F.col("wanted")))
        .select("machine", F.lit("gap").alias("kind"), *_on_clock("start_time", "end_time"))
        .join(_small(lake, reaches), "machine", "inner")
        .where("end_us > block_start AND time_us < block_end + reach")
    )


def _on_clock(start: str, end: str) -> list[Column]:
    return [
        (F.unix_micros(column) + F.col("offset_us")).alias(name)
        for column, name in ((start, "time_us"), (end, "end_us"))
    ]


def _key(block: Block) -> dict[str, Any]:
    return {"machine": block.machine, "block_start": block.start_us, "block_end": block.end_us}


def _small(lake: Lake, rows: list[dict[str, Any]]) -> DataFrame:
    return F.broadcast(lake.spark.createDataFrame(pa.Table.from_pylist(rows)))
