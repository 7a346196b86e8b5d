"""Signals and their readings."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import accumulate, batched
from weakref import WeakKeyDictionary

import pyarrow as pa
import pyarrow.compute as pc

from millpond.pipelines.reader import literal
from millpond.pipelines.tables.signals import SIGNALS
from millpond.pipelines.tables.streams import READINGS
from millpond.serving.engine import Engine
from millpond.serving.view import NotFoundError, Row, View, instant, under

SURVEY_ROWS = 200_000_000  # How far back a server looks, on starting, for each signal's last time.
_SURVEY_FILES = 200  # In one query.
_NEVER = datetime.max.replace(tzinfo=UTC)
_LAST_TIMES = pa.schema([READINGS.arrow_schema.field(name) for name in ("asset", "tag", "time")])
_COLUMNS = 'time, number, text, "array", status'

_surveys: WeakKeyDictionary[Engine, dict[str, pa.Table]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Readings:
    """`count` readings, of which `rows` may be only the extremes."""

    rows: pa.Table
    count: int

    @property
    def downsampled(self) -> bool:
        return len(self.rows) < self.count


def last_times(view: View) -> str:
    """Return SQL for the time of each signal's last reading."""
    surveyed = view.snapshot(READINGS).keep("last times", lambda: _survey(view))
    seen = under(view.assets) if view.assets else "true"
    return f"(FROM {view.hold('last_times', surveyed)} WHERE {seen})"


def _survey(view: View) -> pa.Table:
    """Find last times for all assets, whoever asks. Each file is read for this only once."""
    files = view.snapshot(READINGS).files
    newest_first = sorted(files, key=lambda name: files[name].greatest_time or _NEVER, reverse=True)
    rows_before = accumulate((files[name].rows or 0 for name in newest_first), initial=0)
    wanted = [n for n, rows in zip(newest_first, rows_before, strict=False) if rows < SURVEY_ROWS]
    known = _surveys.get(view.engine, {})
    known = {name: known[name] for name in wanted if name in known}
    for names in batched([name for name in wanted if name not in known], _SURVEY_FILES):
        found = view.query(f"""
            SELECT file_index, asset, tag, max(time) AS time
            FROM {view.engine.scan(READINGS, names)} GROUP BY ALL""")
        for place, name in enumerate(names):
            own = found.filter(pc.field("file_index") == place)
            known[name] = own.select(_LAST_TIMES.names).cast(_LAST_TIMES)
    _surveys[view.engine] = known
    every = pa.concat_tables([_LAST_TIMES.empty_table(), *known.values()]).combine_chunks()
    every_file = view.hold("last_times_by_file", every)
    return view.query(f"SELECT asset, tag, max(time) AS time FROM {every_file} GROUP BY ALL")


def listing(view: View, asset: str = "") -> str:
    return f"""
        SELECT asset, tag, subsystem, quantity, unit, lower_limit, upper_limit, concept,
            description, time AS last_time
        FROM {view.table(SIGNALS)} FULL JOIN {last_times(view)} USING (asset, tag)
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


def every_reading(view: View, asset: str, tag: str, start: datetime, end: datetime) -> str:
    return f"""(
        FROM {view.table(READINGS, start, end)}
        WHERE asset = {literal(asset)} AND tag = {literal(tag)})"""


def newest(
    view: View, asset: str, tag: str, start: datetime, end: datetime, found: Readings, count: int
) -> pa.Table:
    """Return the last `count` of the readings that `found` stands for, with their tolerances."""
    if len(found.rows) > count:  # Those are readings too, so the search need not go further back.
        start = found.rows["time"][-count].as_py()
    return view.query(f"""
        FROM (
            SELECT {_COLUMNS}, lower_tolerance, upper_tolerance
            FROM {every_reading(view, asset, tag, start, end)} ORDER BY time DESC LIMIT {count})
        ORDER BY time""")


def downsampled(
    view: View, asset: str, tag: str, start: datetime, end: datetime, points: int
) -> Readings:
    """Return at most `points` readings: all, or the lowest and highest of each slice of time.

    A slice with no finite number gives its last reading.
    """
    readings = every_reading(view, asset, tag, start, end)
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
