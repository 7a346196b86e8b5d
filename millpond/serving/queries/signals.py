"""Signals and their readings."""

import math
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from millpond.pipelines.reader import literal
from millpond.pipelines.tables.signals import SIGNALS
from millpond.pipelines.tables.streams import READINGS
from millpond.serving.queries.freshness import last_times
from millpond.serving.view import NotFoundError, Row, View, instant, under

_COLUMNS = 'time, number, text, "array", status, sensor'


@dataclass(frozen=True)
class Selection:
    """One signal over a span of time; with no `sensor`, from all that measure it."""

    asset: str
    tag: str
    start: datetime
    end: datetime
    sensor: str = ""


@dataclass(frozen=True)
class Readings:
    """`count` readings, of which `rows` may be only the extremes."""

    rows: pa.Table
    count: int

    @property
    def downsampled(self) -> bool:
        return len(self.rows) < self.count


def listing(view: View, asset: str = "") -> str:
    def catalogue() -> str:
        return f"""
            SELECT asset, tag, subsystem, quantity, unit, lower_limit, upper_limit, concept,
                description, last_time
            FROM {view.table(SIGNALS)} FULL JOIN {last_times(view, READINGS)} USING (asset, tag)"""

    return f"""
        FROM {view.kept("signals", (SIGNALS, READINGS), catalogue)}
        WHERE {under([asset]) if asset else "true"} ORDER BY asset, tag"""


def find(view: View, asset: str, tag: str) -> Row:
    """Return a signal's row of the catalogue, with the time of its last reading."""
    this = f"asset = {literal(asset)} AND tag = {literal(tag)}"
    listed = view.rows(f"FROM ({listing(view, asset)}) WHERE {this}")
    if not listed:
        raise NotFoundError(f"There is no signal '{tag}' on the asset '{asset}'.")
    if listed[0]["last_time"] is None:
        newest = view.value(f"SELECT max(time) FROM {view.table(READINGS)} WHERE {this}")
        listed[0]["last_time"] = newest or datetime.now(UTC)
    return listed[0]


def every_reading(view: View, chosen: Selection) -> str:
    sensor = f"sensor = {literal(chosen.sensor)}" if chosen.sensor else "true"
    return f"""(
        FROM {view.table(READINGS, chosen.start, chosen.end)}
        WHERE asset = {literal(chosen.asset)} AND tag = {literal(chosen.tag)} AND {sensor})"""


def sensors(view: View, chosen: Selection) -> list[str]:
    """Return the sensors that measured this tag, as a press export may have several."""
    readings = every_reading(view, replace(chosen, sensor=""))
    rows = view.rows(f"SELECT DISTINCT sensor FROM {readings} WHERE sensor > '' ORDER BY sensor")
    return [row["sensor"] for row in rows]


def newest(view: View, chosen: Selection, found: Readings, count: int) -> pa.Table:
    """Return the last `count` of the readings that `found` stands for, with their tolerances."""
    if len(found.rows) > count:  # Those are readings too, so the search need not go further back.
        chosen = replace(chosen, start=found.rows["time"][-count].as_py())
    return view.query(f"""
        FROM (
            SELECT {_COLUMNS}, lower_tolerance, upper_tolerance
            FROM {every_reading(view, chosen)} ORDER BY time DESC LIMIT {count})
        ORDER BY time""")


def downsampled(view: View, chosen: Selection, points: int) -> Readings:
    """Return at most `points` readings: all, or the lowest and highest of each slice of time.

    A slice with no finite number gives its last reading.
    """
    readings = every_reading(view, chosen)
    extent = view.rows(f"SELECT min(time), max(time), count(*) FROM {readings}")
    first, last, count = extent[0].values()
    if count <= points:
        return Readings(view.query(f"SELECT {_COLUMNS} FROM {readings} ORDER BY time"), count)
    width = math.ceil(((last - first) / timedelta(microseconds=1) + 1) / (points // 2))
    extremes = view.query(f"""
        WITH slices AS (
            SELECT min(finite) AS low, arg_min(time, finite) AS low_time,
                max(finite) AS high, arg_max(time, finite) AS high_time,
                max(time) AS last_time, arg_max(text, time) AS last_text
            FROM (SELECT *, if(isfinite(number), number, NULL) AS finite FROM {readings})
            GROUP BY (epoch_us(time) - epoch_us({instant(first)})) // {width})
        SELECT coalesce(low_time, last_time) AS time, low AS number,
            if(low IS NULL, last_text, NULL) AS text FROM slices
        UNION SELECT high_time, high, NULL FROM slices WHERE high IS NOT NULL
        ORDER BY time, number""")
    return Readings(extremes, count)
