"""Results out: CSV, Parquet, Excel, Delta and SQL. A file appears whole or not at all."""

import gzip
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json

from millpond.core.errors import InputError
from millpond.core.tables import arrays, databases
from millpond.core.tables.threads import in_threads

EXCEL_ROWS, EXCEL_COLUMNS = 1_048_576, 16_384
_BATCH_ROWS = 65_536
# A spreadsheet runs a cell that starts like this. A signed number or a lone dash is harmless.
_FORMULA = r"^([=@\t\r]|[-+].*[^-+\d.,eE% ])"

type Rows = pa.Table | pa.RecordBatchReader


def write_table(
    table: Rows,
    destination: str | Path | IO[bytes],
    *,
    name: str | None = None,
    format: str = "csv",
) -> None:
    """Write a table in the format that the destination shows, replacing what is there.

    That is a `.csv`, `.tsv` (each also `.gz`), `.parquet` or `.xlsx` file, a Delta folder (no
    ending, or `.delta`) or a database's URL. A binary stream gets `format`: csv, tsv, parquet or
    xlsx. `name` names the database's table or the workbook's sheet. A reader is streamed.
    """
    if not isinstance(destination, str | Path):
        _write_stream(table, destination, format, name)
        return
    if databases.is_database(destination):
        if not name:
            raise InputError("Name the table to write in the database.")
        databases.write_database(table.schema, _batches(table), str(destination), name)
        return
    path = Path(destination)
    format = Path(path.name.lower().removesuffix(".gz")).suffix[1:]
    if format in ("", "delta"):
        _write_delta(table, path)
        return
    with _replacing(path) as stream:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", 3, stream) as packed:
                _write_stream(table, cast(IO[bytes], packed), format, name)
        else:
            _write_stream(table, stream, format, name)


def write_workbook(sheets: Mapping[str, pa.Table], path: str | Path) -> None:
    """Write a sheet for each table, with a frozen, filterable header. Text is never a formula."""
    with _replacing(Path(path)) as stream:
        _write_sheets(sheets, stream)


def _batches(table: Rows) -> Iterable[pa.RecordBatch]:
    return cast(
        Iterable[Any], table.to_reader(_BATCH_ROWS) if isinstance(table, pa.Table) else table
    )


def _write_stream(table: Rows, stream: IO[bytes], format: str, name: str | None) -> None:
    match format:
        case "csv" | "tsv":
            _write_delimited(table, stream, "," if format == "csv" else "\t")
        case "parquet":
            import pyarrow.parquet

            # Fractions seldom repeat, so trying a dictionary on them only takes time.
            repeating = [each.name for each in table.schema if not pa.types.is_floating(each.type)]
            with pyarrow.parquet.ParquetWriter(
                stream, table.schema, compression="zstd", use_dictionary=repeating
            ) as writer:
                for batch in _batches(table):
                    writer.write_batch(batch)
        case "xlsx":
            batches, rows = [], 0
            for batch in _batches(table):
                batches.append(batch)
                _check_fits(name or "Data", rows := rows + len(batch), batch.num_columns)
            _write_sheets({name or "Data": pa.Table.from_batches(batches, table.schema)}, stream)
        case _:
            raise InputError(f"Can't write '{format}'. Use csv, tsv, parquet, xlsx or delta.")


def _check_fits(name: str, rows: int, columns: int) -> None:
    if rows >= EXCEL_ROWS or columns > EXCEL_COLUMNS:
        raise InputError(
            f"'{name}' is too large for Excel, whose sheets hold {EXCEL_ROWS:,} rows and"
            f" {EXCEL_COLUMNS:,} columns. Write CSV or Parquet."
        )


def _write_sheets(sheets: Mapping[str, pa.Table], stream: IO[bytes]) -> None:
    import xlsxwriter

    for name, table in sheets.items():
        _check_fits(name, *table.shape)
    with xlsxwriter.Workbook(stream, {"constant_memory": True, "use_zip64": True}) as workbook:
        for place, (name, table) in enumerate(sheets.items(), 1):
            title = re.sub(r"[\[\]:*?/\\']", " ", name)[:31]
            if any(title.lower() == sheet.name.lower() for sheet in workbook.worksheets()):
                title = f"{title[:26]} {place}"
            _write_sheet(workbook, workbook.add_worksheet(title), table)


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as stream:
                yield stream
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path} can't be written: {error.strerror or error}") from None


def _write_delta(table: Rows, path: Path) -> None:
    from deltalake import write_deltalake

    is_other = path.is_file() or (path.is_dir() and any(path.iterdir()))
    if is_other and not (path / "_delta_log").is_dir():
        raise InputError(f"{path} exists and is not a Delta table. Choose a new folder.")
    if odd := set("[]|") & set(str(path.absolute())):  # The library panics on these.
        raise InputError(f"A Delta table can't go under a path with '{min(odd)}'. Choose another.")
    write_deltalake(path, table, mode="overwrite", schema_mode="overwrite")


def _write_delimited(table: Rows, stream: IO[bytes], separator: str) -> None:
    """Quote only where needed, which Arrow's own writer can't."""
    between, end, nothing = arrays.strings([separator, "\n", ""])
    names = _quoted(arrays.strings(table.schema.names), separator).to_pylist()
    stream.write(f"{separator.join(names)}\n".encode())

    def lines(batch: pa.RecordBatch) -> pa.Array:
        columns = [_csv_cells(column, separator) for column in batch.columns]
        columns[-1] = pc.binary_join_element_wise(
            columns[-1], nothing, end, null_handling="replace"
        )
        return pc.binary_join_element_wise(*columns, between, null_handling="replace")

    for text in in_threads(lines, _batches(table)):
        stream.write(arrays.to_bytes(text)[1].data)


def _csv_cells(column: pa.Array, separator: str) -> pa.Array:
    kind = column.type
    if pa.types.is_dictionary(kind):
        if len(column.dictionary) > len(column):
            return _csv_cells(column.dictionary_decode(), separator)
        return _csv_cells(column.dictionary, separator).take(column.indices)
    if pa.types.is_floating(kind):
        return arrays.null_where(column, np.isnan(arrays.to_numpy(column))).cast(pa.string())
    if pa.types.is_timestamp(kind):
        in_utc = column.cast(pa.timestamp("us", kind.tz and "UTC"), safe=False)
        return pc.replace_substring(in_utc.cast(pa.string()), ".000000", "")
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.string())
    return _quoted(_as_text(column), separator)


def _as_text(column: pa.Array) -> pa.Array:
    try:
        return column.cast(pa.string())
    except pa.ArrowException:
        spelled = [to_json(cell, bytes_mode="hex").decode() for cell in column.to_pylist()]
        return arrays.null_where(arrays.strings(spelled), arrays.to_numpy(column.is_null()))


def _quoted(texts: pa.Array, separator: str) -> pa.Array:
    data = arrays.to_bytes(texts)[1].tobytes()
    if any(start in data for start in b"=@\t\r-+"):
        texts = pc.replace_substring_regex(texts, f"(?s){_FORMULA}", r"'\1", max_replacements=1)
    if not any(special in data for special in f'{separator}"\n\r'.encode()):
        return texts
    quote, nothing = arrays.strings(['"', ""])
    wrapped = pc.binary_join_element_wise(
        quote, pc.replace_substring(texts, '"', '""'), quote, nothing
    )
    return pc.if_else(pc.match_substring_regex(texts, f'[{separator}"\n\r]'), wrapped, texts)


def _write_sheet(workbook: Any, sheet: Any, table: pa.Table) -> None:
    bold = workbook.add_format({"bold": True, "bottom": 1})
    columns = []
    for place, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        values, method, pattern = _sheet_column(arrays.whole(column))
        style = workbook.add_format({"num_format": pattern}) if pattern else None
        widest = max([len(name) + 3, len(pattern), *(len(str(value)) for value in values[:200])])
        sheet.set_column(place, place, min(widest + 1, 50 if method == "write_string" else 21))
        sheet.write_string(0, place, name, bold)
        columns.append((place, values, getattr(sheet, method), style))
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, len(table), max(table.num_columns - 1, 0))
    for row in range(len(table)):
        for place, values, write, style in columns:
            if values[row] is not None:
                write(row + 1, place, values[row], style)


def _sheet_column(column: pa.Array) -> tuple[list[Any], str, str]:
    """Return a column's cells, the XlsxWriter method that writes them, and their number format."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_timestamp(kind):
        local = pc.local_timestamp(column).cast(pa.timestamp("us"), safe=False)
        return local.to_pylist(), "write_datetime", "yyyy-mm-dd hh:mm:ss"
    if pa.types.is_date(kind):
        return column.to_pylist(), "write_datetime", "yyyy-mm-dd"
    if pa.types.is_boolean(kind):
        return column.to_pylist(), "write_boolean", ""
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        values = arrays.to_numpy(column.cast(pa.float64()))
        finite = np.isfinite(values)
        pattern = "#,##0.00" if finite.any() and np.median(np.abs(values[finite])) >= 10 else ""
        return arrays.from_numpy(values, finite).to_pylist(), "write_number", pattern
    # Excel keeps 15 digits, so a longer serial number goes in as text.
    if pa.types.is_integer(kind) and np.abs(arrays.to_numpy(column)).max(initial=0) < 1e15:
        return column.to_pylist(), "write_number", "0"
    return _as_text(column).to_pylist(), "write_string", ""
