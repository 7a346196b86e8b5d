"""`read_table`: any table that a user names, as typed Arrow columns."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal, cast

import pyarrow as pa

from millpond.core.errors import InputError
from millpond.core.tables import cells, databases, delimited, excel, numbers
from millpond.core.tables.columns import Options, typed_table
from millpond.core.tables.grid import TextTable
from millpond.core.tables.names import distinct_names

type Format = Literal["database", "delta", "parquet", "text"]

_NOT_PARQUET = {".csv", ".tsv", ".txt", *excel.SUFFIXES}


def read_table(
    source: str | Path,
    *,
    text_columns: Iterable[str] = (),
    date_columns: Iterable[str] = (),
    timezone: str = "UTC",
    day_first: bool | None = None,
    decimal: str | None = None,
    fiscal_year_start: int = 1,
    sheet: str | None = None,
    query: str | None = None,
    encoding: str = "utf-8",
) -> pa.Table:
    """Read CSV (also .gz), Excel, Parquet, Delta, or a database's table or SELECT (`query`).

    The columns of CSV and Excel come back as int64, float64, `timestamp[us, timezone]` or text,
    with null for what is missing. The other formats keep their types. In all of them,
    `text_columns` are text and `date_columns` are timestamps; a name that the table lacks is
    ignored. What is ambiguous or mixed raises an InputError with the line, the value and the fix.
    """
    numbers.check_decimal(decimal)
    named = tuple(text_columns), tuple(date_columns)
    options = Options(*named, timezone, day_first, decimal, fiscal_year_start)
    form = format_of(source)
    if form == "database":
        return _with_options(databases.read_database(str(source), query), "The query", options)
    name = str(source)
    with reading_errors(name, encoding):
        if form == "text":
            with Path(source).open("rb") as stream:
                return typed_table(open_text_table(stream, name, encoding, sheet), name, options)
        stored = _read_delta(name) if form == "delta" else _read_parquet(Path(source))
    return _with_options(stored, name, options)


def format_of(source: str | Path) -> Format:
    """Tell what kind of table a source is. Excel counts as text: its cells can be anything."""
    if databases.is_database(source):
        return "database"
    if "://" in str(source):
        raise InputError("Give a local file or folder, or a database's URL. Download others first.")
    path = Path(source)
    with reading_errors(str(source)):
        if path.is_dir():
            return "delta" if (path / "_delta_log").is_dir() else "parquet"
        if not path.is_file() and path.exists():
            return "text"  # A pipe, which can be read only once.
        with path.open("rb") as stream:
            return (
                "parquet" if stream.read(5) == b"PAR1\x15" or path.suffix == ".parquet" else "text"
            )


def open_text_table(
    stream: IO[bytes], name: str, encoding: str = "utf-8", sheet: str | None = None
) -> TextTable:
    """Start reading a CSV file or a workbook, as its name's ending says."""
    if name.lower().endswith(excel.SUFFIXES):
        return excel.open_sheet(stream, name, sheet)
    return delimited.open_delimited(open_text(stream, name, encoding), name)


def open_text(stream: IO[bytes], name: str, encoding: str = "utf-8") -> IO[str]:
    """Return the text of a file, which may be a .gz."""
    if name.lower().endswith(".gz"):
        stream = cast(IO[bytes], gzip.GzipFile(fileobj=stream))
    return delimited.as_text(stream, encoding)


@contextmanager
def reading_errors(name: str, encoding: str = "utf-8") -> Iterator[None]:
    """Turn what goes wrong with a file into an InputError that names it."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{name} does not exist.") from None
    except UnicodeError:
        raise delimited.undecodable(name, encoding) from None
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        said = getattr(error, "strerror", None) or error
        raise InputError(f"{name} can't be read: {said}") from None


def is_spark(table: object) -> bool:
    """Tell whether this is a Spark DataFrame, classic or Connect, without importing pyspark."""
    return any(
        kind.__name__ == "DataFrame" and kind.__module__.startswith("pyspark.sql")
        for kind in type(table).__mro__
    )


def to_arrow(table: Any) -> pa.Table:
    """Return a pandas, Polars, Arrow or Spark table as Arrow. A named pandas index is kept."""
    if isinstance(table, pa.Table):
        return table
    if is_spark(table):
        return table.toArrow()
    if hasattr(table, "iloc") and hasattr(table, "columns"):
        if any(table.index.names) and not set(table.index.names) & set(table.columns):
            table = table.reset_index()
        columns = [
            databases.from_objects(
                column.dt.start_time if "period" in str(column.dtype) else column
            )
            for _, column in table.items()
        ]
        return pa.table(columns, distinct_names(map(str, table.columns)))
    try:
        return pa.table(table)
    except (TypeError, ValueError, AttributeError):
        kind = type(table).__name__
        raise InputError(f"Expected a pandas, Arrow or Spark table, not a {kind}.") from None


def _read_parquet(path: Path) -> pa.Table:
    import pyarrow.parquet

    if not path.is_dir():
        return pyarrow.parquet.ParquetFile(path).read()
    others = (file for file in path.glob("[!._]*") if file.suffix.lower() in _NOT_PARQUET)
    if other := min(others, default=None):
        raise InputError(
            f"A folder is read as Parquet or Delta, but {path} holds {other.name}. "
            "Name one file, or put the rows of all in one."
        )
    table = pyarrow.parquet.read_table(path)
    if not table.num_columns:
        raise InputError(f"{path} is a folder with no Parquet files or Delta table in it.")
    # The columns that name partitions come as dictionaries.
    plain = [
        kind.value_type if pa.types.is_dictionary(kind) else kind for kind in table.schema.types
    ]
    return table.cast(pa.schema(zip(table.column_names, plain, strict=True)))


def _read_delta(path: str) -> pa.Table:
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    try:
        delta = DeltaTable(path)
        return pa.table(delta.scan()).cast(pa.schema(delta.schema().to_arrow()))
    except DeltaError as error:
        raise InputError(f"{path} can't be read without Spark: {error}") from None


def _locate(name: str, column: str, row: int) -> str:
    return f"{name}, row {row + 1}, column '{column}'"


def _with_options(table: pa.Table, name: str, options: Options) -> pa.Table:
    """Bring the named columns of a table that has types of its own to text and timestamps."""
    names = table.column_names
    as_text, as_dates = options.texts_among(names), options.dates_among(names)
    for place, column in enumerate(names):
        if column in as_dates:
            typed = options.parse_times(table[place], partial(_locate, name, column))
            table = table.set_column(place, column, typed)
        elif column in as_text:
            table = table.set_column(place, column, cells.tidy(table[place]))
    return table
