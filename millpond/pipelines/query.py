"""Users' Spark SQL over the lake's tables."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from millpond.core.errors import InputError
from millpond.pipelines.lake import Lake
from millpond.pipelines.tables import all_tables, find_table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_TABLE_OR_QUOTED = re.compile(
    r"""'(?:\\.|[^'\\])*' | "(?:\\.|[^"\\])*" | --[^\n]* | /\*.*?\*/
    | (?<![\w.`/])`?(?P<layer>bronze|silver|gold)`?\.`?(?P<name>\w+)`?""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_READS = re.compile(
    r"(\s|\(|--[^\n]*|/\*.*?\*/)*+(select|with|from|table|values|desc|describe|explain|show)\b",
    re.IGNORECASE | re.DOTALL,
)


def query(lake: Lake, sql: str) -> DataFrame:
    """Run a query in which tables go by their own names, such as `silver.readings`.

    Each stands as a temporary view of its newest commit, so the session's catalog is left alone.
    """
    if not (start := _READS.match(sql)):
        raise InputError("Only queries run here: begin with SELECT, WITH, DESCRIBE or SHOW TABLES.")
    if re.fullmatch(r"\s*show\s+tables\s*;?\s*", sql, re.IGNORECASE):
        listed = [(name, table.comment) for name, table in all_tables().items()]
        return lake.spark.createDataFrame(listed, "name string, comment string")
    views: dict[str, str] = {}

    def as_view(match: re.Match[str]) -> str:
        if match["layer"] is None:
            return match[0]
        table = find_table(f"{match['layer']}.{match['name']}")
        if table.name not in views:
            # The short name lets `readings.tag` qualify a column, unless the query has taken it.
            short = table.name.partition(".")[2]
            taken = short in views.values() or re.search(rf"(?i)\b{short}`?\s+as\s*\(", sql)
            views[table.name] = f"{table.layer}_{short}" if taken else short
        return views[table.name]

    rewritten = _TABLE_OR_QUOTED.sub(as_view, sql)
    if start[2].lower() in ("with", "from"):  # These can lead up to an INSERT, but not in brackets.
        rewritten = f"SELECT * FROM ({rewritten.rstrip().rstrip(';')}\n)"
    for name, view in views.items():
        lake.read(find_table(name)).createOrReplaceTempView(view)
    return lake.spark.sql(rewritten)
