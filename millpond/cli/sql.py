"""`millpond sql`."""

from __future__ import annotations

import re
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from millpond.cli.console import DEFAULT_CONFIG, ConfigOption, print_table, progress
from millpond.core.errors import InputError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_ROWS_ON_A_TERMINAL = 200


def command(
    query: Annotated[str, typer.Argument(help="Spark SQL. SHOW TABLES lists the tables.")],
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Query the lake. Times are in UTC, and piped output is CSV with a header.

    \b
    Example: millpond sql "SELECT tag, count(*) FROM silver.readings GROUP BY tag"
    """
    from pyspark.errors import PySparkException

    from millpond.core.config import load
    from millpond.core.tables import write_table
    from millpond.pipelines import query as queries
    from millpond.pipelines.lake import Lake

    lake, on_terminal = Lake(load(config).lake), sys.stdout.isatty()
    try:
        with progress("Querying"):
            result = queries.query(lake, query)
            shown = result.limit(_ROWS_ON_A_TERMINAL + 1) if on_terminal else result
            rows = _printable(shown).toArrow().rename_columns(result.columns)
    except PySparkException as error:
        raise InputError(re.split(r"SQLSTATE|JVM stacktrace", str(error))[0].strip()) from None
    if not on_terminal:
        write_table(rows, sys.stdout.buffer)
        return
    first = rows.slice(0, _ROWS_ON_A_TERMINAL)
    print_table(
        rows.column_names, zip(*(cells.to_pylist() for cells in first.columns), strict=True)
    )
    if rows.num_rows > first.num_rows:
        print(f"These are the first {first.num_rows} rows. Pipe the output to get all.")


def _printable(result: DataFrame) -> DataFrame:
    """Turn bytes into text, and arrays, maps and structures into JSON."""
    from pyspark.sql import functions as F

    numbered = result.toDF(*(f"_{number}" for number in range(len(result.columns))))
    as_text = {
        name: F.make_valid_utf8(F.col(name).cast("string")) if kind == "binary" else F.to_json(name)
        for name, kind in numbered.dtypes
        if kind.startswith(("binary", "array", "map", "struct"))
    }
    return numbered.withColumns(as_text) if as_text else numbered
