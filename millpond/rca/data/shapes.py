"""Telling a table's shape and engine, and bringing visits to their standard columns."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.errors import InputError, suggest
from millpond.core.tables import (
    arrays,
    cells,
    find_column,
    is_spark,
    match_column,
    parse_times,
    to_arrow,
)
from millpond.rca.data import maps
from millpond.rca.data.source import Reading, Source
from millpond.rca.data.stations import ASSIGNMENTS
from millpond.rca.data.visits import Visits
from millpond.rca.data.wide import Wide

REQUIRED = ("part_id", "station", "time")
TEXTS = ("part_id", "station", "name", *ASSIGNMENTS)
TIMES = ("time", "end_time")
MAPS = {"numbers": maps.NUMBERS, "labels": maps.LABELS}


def open_source(table: Any, reading: Reading) -> Source:
    """Return a Spark, pandas or Arrow table of any shape as a source of features."""
    if is_spark(table):
        from millpond.rca.data.spark import columns, visits, wide

        if found := standard_columns(table.columns, reading):
            return visits.SparkVisits(columns.standardized(table, found, reading), reading)
        return wide.SparkWide(table, reading)
    table = _as_arrow(table)
    if found := standard_columns(table.column_names, reading):
        return Visits(_standardized(table, found, reading), reading)
    return Wide(table, reading)


def open_visits(table: Any, reading: Reading) -> Visits:
    """Like `open_source`, for work that a wide table can't do."""
    if isinstance(source := open_source(table, reading), Visits):
        return source
    raise InputError(
        "This needs the visits shape (part_id, station, time, numbers, labels)"
        " or the long shape (part_id, station, time, name, value)."
    )


def standard_columns(names: Sequence[str], reading: Reading) -> dict[str, str]:
    """Return the table's name for each standard column, or nothing if the table is wide."""

    def matches(*wanted: str) -> dict[str, str]:
        return {each: found for each in wanted if (found := match_column(names, each))}

    if not matches("station"):
        return {}
    held, long = matches(*MAPS), matches("name", "value")
    if not held and len(long) < 2:
        return {}
    given = {"part_id": reading.part_id, "time": reading.time}
    for each, name in given.items():
        if not name and not matches(each):
            option = "--" + each.replace("_", "-")
            raise InputError(
                f"There is no column '{each}'. Name it with {option}. {suggest(each, names)}"
            )
    required = {each: find_column(names, given.get(each) or each) for each in REQUIRED}
    return (
        required | matches(*ASSIGNMENTS) | (held | matches("end_time", "parents") if held else long)
    )


def _as_arrow(table: Any) -> pa.Table:
    """Arrow reads pandas' dicts as structs and its pairs as lists, unless it is told the type."""
    if not hasattr(table, "iloc") or "station" not in table or not set(MAPS) & set(table.columns):
        return to_arrow(table)
    held = [name for name in MAPS if name in table]
    converted = to_arrow(table.drop(columns=held))
    for name in held:
        try:
            converted = converted.append_column(name, pa.array(table[name], MAPS[name]))
        except pa.ArrowException as error:
            raise InputError(f"'{name}' must hold a dict for each visit: {error}") from None
    return converted


def _standardized(table: pa.Table, found: dict[str, str], reading: Reading) -> pa.Table:
    columns = {}
    for name, given in found.items():
        column = table[given]
        if name in TEXTS:
            column = cells.tidy(column)
        elif name in TIMES:
            column = _micros(column, given, reading.timezone)
        elif name == "parents":
            column = _typed(column, given, pa.list_(pa.string()))
        elif name in MAPS:
            column = _typed(column, given, MAPS[name])
        columns[name] = column
    if "name" not in columns:
        columns |= {name: pa.nulls(len(table), MAPS[name]) for name in MAPS if name not in columns}
    standard = pa.table(columns)
    for name in (*REQUIRED, "name"):
        if name in columns and columns[name].null_count:
            standard = standard.filter(pc.is_valid(standard[name]))
    return standard


def _micros(column: arrays.Column, name: str, timezone: str) -> pa.Array:
    times = parse_times(column, timezone=timezone, locate=lambda row: f"'{name}', row {row + 1}")
    return times.cast(pa.int64())


def _typed(column: pa.ChunkedArray, name: str, kind: pa.DataType) -> arrays.Column:
    try:
        return (
            pa.nulls(len(column), kind) if column.null_count == len(column) else column.cast(kind)
        )
    except pa.ArrowException:
        raise InputError(f"'{name}' must be of type {kind}, not {column.type}.") from None
