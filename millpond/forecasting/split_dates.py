"""A time that a ledger splits over two columns, as in `--time year,month`."""

import re
from typing import Any

import pyarrow.compute as pc

from millpond.core.tables import cells, find_column, is_spark, match_column
from millpond.core.tables.spark import column
from millpond.forecasting.layout import split_names

# What a bare number in the second column counts, by that column's name. Otherwise it is the month.
_LETTERS = {r"quart|qtr|^q$": "Q", r"week|woche|^[kc]?w": "W", r"per|fisc": "P"}


def with_time(table: Any, time: str | None) -> Any:
    """Return the table with a text column of this name, if that names two of its columns."""
    names = table.columns if is_spark(table) else table.column_names
    if not time or match_column(names, time) or len(parts := split_names(time)) != 2:
        return table
    year, within = (find_column(names, part) for part in parts)
    letter = next((_LETTERS[words] for words in _LETTERS if re.search(words, within.lower())), "")
    if is_spark(table):
        from pyspark.sql import functions as F

        first, second = (F.trim(column(name).cast("string")) for name in (year, within))
        second = F.regexp_replace(second, r"^0*(\d+)$", f"{letter}$1")
        return table.withColumn(time, F.concat(first, F.lit(" "), second))
    first, second = (cells.tidy(table[name]) for name in (year, within))
    second = pc.replace_substring_regex(second, r"^0*(\d+)$", rf"{letter}\1")
    return table.append_column(time, pc.binary_join_element_wise(first, second, " "))
