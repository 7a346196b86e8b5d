"""Bringing the four cycle tables up to date where new data has made them stale."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from millpond.core.config.cycles import CycleConfig
from millpond.pipelines.catalogue import extents
from millpond.pipelines.conditions import HOUR_US, Span, during, one_of, text
from millpond.pipelines.cycles import fingerprint, gathering
from millpond.pipelines.cycles.cutting import CUT
from millpond.pipelines.cycles.fingerprint import SHOT_COLUMNS, Die, Fingerprint
from millpond.pipelines.cycles.planning import Machine, blocks_of, stale_spans
from millpond.pipelines.lake import Lake
from millpond.pipelines.load import Load, spans_of
from millpond.pipelines.lookup import look_up
from millpond.pipelines.tables.cycles import CYCLE_DRIFT, CYCLE_MATRICES, CYCLES, FINGERPRINTS
from millpond.pipelines.tables.schema import spark_schema
from millpond.pipelines.tables.streams import READINGS

_USABLE_SHOT = "complete AND shot_time IS NOT NULL"


def update(
    load: Load,
    machines: Mapping[str, Machine],
    readings: Sequence[Span],
    others: Sequence[Span],
    changed: Mapping[str, CycleConfig | None],
) -> None:
    """Cut the stale cycles again. `changed` has the former rule, if any, of each changed one."""
    lake = load.lake
    rules = {asset: machine.rule for asset, machine in machines.items()}
    history = _history(load, changed)
    for span in history:
        if former := changed[span.asset]:
            _touch(load, former, span)
    if dropped := changed.keys() - rules.keys():
        for table in (CYCLES, CYCLE_MATRICES, CYCLE_DRIFT, FINGERPRINTS):
            lake.delete(table, one_of("asset", dropped))

    probe = partial(gathering.probe, lake, machines)
    readings = [span for span in readings if span.asset not in changed]
    others = [*others, *(span for span in history if span.asset in rules)]
    stale = stale_spans(machines, readings, others, probe)
    if blocks := blocks_of(machines, stale, probe):
        fresh = load.stage(gathering.cut_blocks(lake, machines, stale, blocks))
    elif stale and lake.exists(CYCLE_MATRICES):
        fresh = lake.spark.createDataFrame([], spark_schema(CUT))
    else:
        return
    lake.replace(CYCLE_MATRICES, fresh, _within(stale))
    first_shot = F.min(F.when(F.expr(_USABLE_SHOT), F.unix_micros("start_time")))
    made = fresh.groupBy("asset", "die").agg(F.count("*"), first_shot).collect()
    load.counts["cycles"] += sum(count for _, _, count, _ in made)

    stored = look_up(lake, FINGERPRINTS, one_of("asset", (span.asset for span in stale)))
    old = fingerprint.by_die(stored)
    firsts_us = {(asset, die): first for asset, die, _, first in made if first is not None}
    unsettled = fingerprint.unsettled(stored, firsts_us, stale, rules)
    unsettled |= {die for die in old if die[0] in changed}
    fitted = _fit(lake, rules, unsettled)
    usual = {die: old[die] for die in old.keys() - unsettled} | fingerprint.by_die(fitted)
    unsettled &= old.keys() | usual.keys()  # A die with too few shots has no distances to mend.

    rescored = _write_cycles(lake, fresh, stale, unsettled, usual)
    if usual or old:
        _write_drift(lake, stale, unsettled, usual)
    # Last, so that after a crash the same dies are found unsettled again.
    if len(fitted):
        lake.replace(FINGERPRINTS, fitted, _of_dies(unsettled))
    elif unsettled:
        lake.delete(FINGERPRINTS, _of_dies(unsettled))
    for span in (*stale, *rescored):
        _touch(load, rules[span.asset], span)


def _history(load: Load, changed: Mapping[str, CycleConfig | None]) -> list[Span]:
    """Return the span of each changed machine's readings. Cycles older than those are kept."""
    known = extents(load)
    starts = {asset: min(first for first, _ in known[asset].values()) for asset in changed}
    if cut_before := [asset for asset, former in changed.items() if former]:
        readings = load.lake.read(READINGS).where(one_of("asset", cut_before))
        starts |= dict(
            map(tuple, readings.groupBy("asset").agg(F.min(F.unix_micros("time"))).collect())
        )
    return [
        Span(asset, start, max(last for _, last in known[asset].values()))
        for asset, start in starts.items()
    ]


def _fit(lake: Lake, rules: Mapping[str, CycleConfig], dies: set[Die]) -> pa.Table:
    if not dies:
        return FINGERPRINTS.arrow_schema.empty_table()
    wanted = [rules[asset] for asset in sorted({asset for asset, _ in dies})]
    eligible, most = F.lit(True), F.lit(0)
    for rule in wanted:
        is_its = F.col("asset") == rule.asset
        most = F.when(is_its, rule.usual_cycles).otherwise(most)
        if rule.usual_from:
            since = round(rule.usual_from.timestamp() * 1e6)
            eligible &= ~is_its | (F.unix_micros("start_time") >= since)
    place = F.row_number().over(Window.partitionBy("asset", "die").orderBy("start_time"))
    baselines = (
        _shots(lake, _of_dies(dies))
        .where(eligible)
        .withColumn("place", place)
        # A constant bound lets Spark drop the later shots before it shuffles them.
        .where(F.col("place") <= max(rule.usual_cycles for rule in wanted))
        .where(F.col("place") <= most)
    )
    fitted = baselines.groupBy("asset", "die").applyInArrow(
        fingerprint.fit, FINGERPRINTS.spark_schema
    )
    return fitted.toArrow().cast(FINGERPRINTS.arrow_schema)


def _write_cycles(
    lake: Lake,
    fresh: DataFrame,
    stale: Sequence[Span],
    unsettled: set[Die],
    usual: Mapping[Die, Fingerprint],
) -> list[Span]:
    """Write the fresh cycles, and older ones whose usual curve moved. Return where those are."""
    schema = pa.schema([CUT.field(name) for name in (*CYCLES.names, *SHOT_COLUMNS)])
    cycles, rescored = fresh.select(schema.names), []
    if unsettled and lake.exists(CYCLES):
        elsewhere = f"{_of_dies(unsettled)} AND NOT {_within(stale)}"
        older = lake.read(CYCLES).where(elsewhere)
        if rescored := spans_of(older, "start_time"):
            shots = lake.read(CYCLE_MATRICES).where(elsewhere).select(*CYCLES.key, *SHOT_COLUMNS)
            cycles = cycles.unionByName(older.join(shots, list(CYCLES.key), "left"))

    def score(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            scored = fingerprint.score(pa.table(batch).cast(schema), usual)
            yield from scored.select(CYCLES.names).to_batches()

    scored = (
        cycles.mapInArrow(score, spark_schema(CYCLES.arrow_schema)) if usual or rescored else cycles
    )
    lake.replace(CYCLES, scored, f"{_within(stale)} OR {_of_dies(unsettled)}")
    return rescored


def _write_drift(
    lake: Lake, stale: Sequence[Span], unsettled: set[Die], usual: Mapping[Die, Fingerprint]
) -> None:
    hours = [
        Span(
            span.asset,
            span.start_us // HOUR_US * HOUR_US,
            (span.end_us // HOUR_US + 1) * HOUR_US - 1,
        )
        for span in stale
    ]
    shots = _shots(lake, f"{_within(hours)} OR {_of_dies(unsettled)}")
    by_hour = shots.withColumn("hour", F.floor(F.unix_micros("start_time") / HOUR_US))
    drift = by_hour.groupBy("asset", "die", "hour").applyInArrow(
        lambda hour: fingerprint.drift(hour, usual), CYCLE_DRIFT.spark_schema
    )
    lake.replace(CYCLE_DRIFT, drift, f"{_within(hours, 'hour')} OR {_of_dies(unsettled)}")


def _shots(lake: Lake, where: str) -> DataFrame:
    shots = lake.read(CYCLE_MATRICES).where(where).where(_USABLE_SHOT)
    return shots.select("asset", "die", "start_time", *SHOT_COLUMNS)


def _touch(load: Load, rule: CycleConfig, span: Span) -> None:
    """Tell later steps of these cycles, and of when their parts can have begun."""
    reach = rule.longest_us + abs(rule.parts.offset_us)
    assets = {rule.asset, rule.parts_asset}
    load.touch(
        CYCLES, [Span(asset, span.start_us - reach, span.end_us + reach) for asset in assets]
    )


def _within(spans: Iterable[Span], column: str = "start_time") -> str:
    """Return a condition that holds in these spans and nowhere else."""
    return _any(
        f"asset = {text(span.asset)} AND {during(column, [(span.start_us, span.end_us)])}"
        for span in spans
    )


def _of_dies(dies: set[Die]) -> str:
    return _any(
        f"asset = {text(asset)} AND {one_of('die', (die for of, die in dies if of == asset))}"
        for asset in sorted({asset for asset, _ in dies})
    )


def _any(conditions: Iterable[str]) -> str:
    return f"({' OR '.join(conditions) or 'false'})"
