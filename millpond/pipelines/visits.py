"""The step that makes silver.visits and gold.station_counts from parts, tags, links and cycles."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from functools import partial, reduce
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import pyarrow as pa

from millpond.core.config.parts import is_storage
from millpond.pipelines.conditions import HOUR_US, Span, covering, during, one_of, text
from millpond.pipelines.load import Load, spans_of
from millpond.pipelines.tables.cycles import CYCLES
from millpond.pipelines.tables.parts import PART_LINKS, PART_TAGS, PARTS, STATION_COUNTS, VISITS
from millpond.pipelines.tables.schema import spark_schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_DAY_US = 24 * HOUR_US
_FIRST_DAY = date(1970, 1, 1)
_RECORDS_A_PARTITION = 500_000


def refine(load: Load) -> None:
    settings = [load.config.parts.stations, load.config.lake.timezone]
    known, load.memory["visits"] = load.memory.get("visits", settings), settings
    states = load.touched(PARTS)
    others = [span for table in (PART_TAGS, PART_LINKS, CYCLES) for span in load.touched(table)]
    if not (states or others or known != settings) or not load.lake.exists(PARTS):
        return
    if known != settings:  # Stations or days are defined anew.
        states = [*states, *spans_of(load.lake.read(PARTS), "begin_time")]
    _write_visits(load, [*states, *others])
    _write_counts(load, states)


def _write_visits(load: Load, spans: Sequence[Span]) -> None:
    from pyspark.sql import functions as F

    from millpond.pipelines.parts.partitions import Stretch, by_time, whole
    from millpond.pipelines.visits_assembly import assemble

    records = _records(load, spans)
    time = F.unix_micros("begin_time")
    hours = records.groupBy(F.floor(time / HOUR_US)).agg(F.min(time), F.max(time), F.count("*"))
    stretches = [Stretch(*hour[1:]) for hour in hours.collect()]
    records = by_time(records, "begin_time", stretches, _RECORDS_A_PARTITION).drop("begin_time")
    function = partial(whole, partial(assemble, settings=load.config.parts))
    visits = records.mapInArrow(function, spark_schema(VISITS.arrow_schema))
    load.lake.replace(VISITS, visits, covering(spans))
    load.touch(VISITS, spans)


def _records(load: Load, spans: Sequence[Span]) -> DataFrame:
    """Return all that is known of the states in these spans, as `assemble` takes it."""
    from pyspark.sql import functions as F

    lake, began = load.lake, covering(spans, "begin_time")
    states = lake.read(PARTS).where(began)
    sources = [
        states.selectExpr(
            *("'state' AS kind", "uid", "product AS name", "begin_time AS time", "part_id AS text"),
            *("CAST(is_scrap AS DOUBLE) AS number", "aid", "asset", "begin_time", "end_time"),
        )
    ]
    if lake.exists(PART_TAGS):
        tags = lake.read(PART_TAGS).where(began)
        values = ("uid", "begin_time", "name", "time", "number", "text")
        sources.append(tags.selectExpr("'tag' AS kind", *values))
    if lake.exists(PART_LINKS):
        links = lake.read(PART_LINKS).where(f"{began} AND child_aid IS DISTINCT FROM parent_aid")
        columns = ("child_uid AS uid", "begin_time", "lot_of AS name", "parent_part_id AS text")
        sources.append(links.selectExpr("'link' AS kind", *columns))
    if lake.exists(CYCLES):
        near = during("start_time", ((s.start_us - _DAY_US, s.end_us + _DAY_US) for s in spans))
        cycles = lake.read(CYCLES).where(near).withColumn("uid", F.explode("part_uids"))
        tied = cycles.join(states.select("uid", "begin_time"), "uid", "inner")
        features = """inline(concat(
            transform(coalesce(map_entries(features), array()),
                it -> struct(it.key AS name, it.value AS number, string(NULL) AS text)),
            array(
                struct('tool' AS name, double(NULL) AS number, nullif(die, '') AS text),
                struct('cycle' AS name, double(NULL) AS number,
                    IF(complete, 'complete', 'incomplete') AS text))))"""
        sources.append(
            tied.selectExpr("'cycle' AS kind", "uid", "begin_time", "start_time AS time", features)
        )
    return reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), sources)


def _write_counts(load: Load, spans: Sequence[Span]) -> None:
    """Count each local day that the spans lie in."""
    from pyspark.sql import functions as F

    from millpond.pipelines.visits_assembly import station_of

    if not (spans := [span for span in spans if not is_storage(span.asset)]):
        return
    zone = ZoneInfo(load.config.lake.timezone)

    def day_of(microseconds: int) -> int:
        return (datetime.fromtimestamp(microseconds // 10**6, zone).date() - _FIRST_DAY).days

    days = sorted({n for s in spans for n in range(day_of(s.start_us), day_of(s.end_us) + 1)})
    assets = one_of("asset", (span.asset for span in spans))
    near = during("begin_time", (((day - 1) * _DAY_US, (day + 2) * _DAY_US) for day in days))
    day = F.expr(f"unix_micros(from_utc_timestamp(begin_time, {text(zone.key)})) DIV {_DAY_US}")
    states = load.lake.read(PARTS).where(f"{assets} AND {near}").where(day.isin(days))
    counted = states.groupBy(day, "asset").agg(F.count_if("is_scrap"), F.count("*")).collect()
    rows = [
        {"day": day, "station": station_of(asset, None, load.config.parts), "asset": asset}
        | {"good": total - scrap, "scrap": scrap, "total": total}
        for day, asset, scrap, total in counted
    ]
    dates = ", ".join(f"DATE '{_FIRST_DAY + timedelta(day)}'" for day in days)
    counts = pa.Table.from_pylist(rows, STATION_COUNTS.arrow_schema)
    load.lake.replace(STATION_COUNTS, counts, f"{assets} AND day IN ({dates})")
