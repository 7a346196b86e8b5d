"""The few rows that a step needs on the driver, read with no Spark job where the lake allows.

A job takes a fifth of a second or more however little it reads, and a refine asks a dozen times.
"""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from millpond.pipelines.lake import Lake
from millpond.pipelines.reader import literal
from millpond.pipelines.tables.schema import Table

type Row = dict[str, Any]

_SPARK_LITERAL = re.compile(r"(?:TIMESTAMP )?'((?:[^'\\]|\\.)*)'", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:u007B|(.))")


def look_up(lake: Lake, table: Table, where: str, columns: Sequence[str] = ()) -> pa.Table:
    """Return the rows for which `where` holds: comparisons, with literals from `conditions`."""
    if not lake.config.catalog:
        return lake.reader.read(table, columns, _SPARK_LITERAL.sub(_standard, where))
    rows = table.arrow_schema.empty_table().select(columns or table.names)
    if not lake.exists(table):
        return rows
    return lake.read(table).where(where).select(*rows.column_names).toArrow().cast(rows.schema)


def rows_where(lake: Lake, table: Table, where: str, columns: Sequence[str] = ()) -> list[Row]:
    """Return what `look_up` does, with times as microseconds."""
    return rows_of(look_up(lake, table, where, columns))


def rows_of(table: pa.Table) -> list[Row]:
    """Return a table's rows, with times as microseconds."""
    kinds = [pa.int64() if pa.types.is_timestamp(kind) else kind for kind in table.schema.types]
    rows: list[Row] = table.cast(pa.schema(zip(table.column_names, kinds, strict=True))).to_pylist()
    return rows


def renew(lake: Lake, table: Table, rows: pa.Table, where: str) -> None:
    """Do as `Lake.replace`, but make no commit if the table has just these rows there already."""
    stored, rows = look_up(lake, table, where), rows.cast(table.arrow_schema)
    order = [(name, "ascending") for name in table.key]
    if len(stored) and not stored.sort_by(order).equals(rows.sort_by(order)):
        lake.replace(table, rows, where)
    elif len(rows) and not len(stored):
        lake.append(table, rows)


def _standard(spark_literal: re.Match[str]) -> str:
    return literal(_ESCAPE.sub(lambda escape: escape[1] or "{", spark_literal[1]))
