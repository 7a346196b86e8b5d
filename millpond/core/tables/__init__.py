"""Users' tables in and out: CSV, Excel, Parquet, Delta and SQL, as people really save them."""

from millpond.core.tables.cells import Parsed
from millpond.core.tables.names import find_column, match_column
from millpond.core.tables.numbers import parse_numbers, try_numbers
from millpond.core.tables.reading import is_spark, read_table, to_arrow
from millpond.core.tables.spark import read_spark
from millpond.core.tables.times import parse_times, try_times
from millpond.core.tables.writing import write_table, write_workbook

__all__ = [
    "Parsed",
    "find_column",
    "is_spark",
    "match_column",
    "parse_numbers",
    "parse_times",
    "read_spark",
    "read_table",
    "to_arrow",
    "try_numbers",
    "try_times",
    "write_table",
    "write_workbook",
]
