"""One exported table in a SQL database: its columns, and rows going in and out."""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from millpond.serving.view import nested_as_json, to_rows

KEY_LENGTH = 255  # Characters of a text key, where a database can't index text of any length.


class Target:
    """Names and values reach the database only through SQLAlchemy's and the driver's quoting."""

    def __init__(
        self,
        connection: sa.Connection,
        name: str,
        schema: str | None,
        columns: pa.Schema,
        key: Sequence[str],
    ) -> None:
        self.connection = connection
        self._columns = columns
        self._on_postgres = connection.dialect.driver == "psycopg"
        # A column's own name could be anything, so its parameter is named by its place.
        declared = {
            field.name: sa.Column(field.name, self._type(field, key), key=f"c{place}")
            for place, field in enumerate(columns)
        }
        self.table = sa.Table(name, sa.MetaData(), *declared.values(), schema=schema)
        self._key = [declared[name] for name in key]

    def create(self) -> None:
        self.connection.execute(sa.schema.CreateTable(self.table))

    def index(self) -> None:
        if self._key:
            sa.Index(f"{self.table.name}_key", *self._key).create(self.connection, checkfirst=True)

    def alter(self, drop: Sequence[str]) -> None:
        """Drop these columns, and add all that the table then lacks. Views and grants stay."""
        dialect = self.connection.dialect
        alter = f"ALTER TABLE {dialect.identifier_preparer.format_table(self.table)}"
        found = sa.inspect(self.connection).get_columns(self.table.name, self.table.schema)
        present = {column["name"] for column in found}
        for name in present.intersection(drop):
            name = dialect.identifier_preparer.quote(name)
            self.connection.exec_driver_sql(f"{alter} DROP COLUMN {name}")
        for column in self.table.columns:
            if column.name not in present or column.name in drop:
                declaration = sa.schema.CreateColumn(column).compile(dialect=dialect)
                self.connection.exec_driver_sql(f"{alter} ADD {declaration}")

    def clear(self) -> None:
        """Delete every row. Unlike TRUNCATE, this lets dashboards go on reading the old ones."""
        self.connection.execute(self.table.delete())

    def delete(self, keys: Iterable[pa.RecordBatch]) -> int:
        """Delete the rows with these keys, and return their number."""
        count = 0
        for batch in self._storable(keys):
            by_nulls: defaultdict[tuple[bool, ...], list[dict[str, Any]]] = defaultdict(list)
            for row in to_rows(batch):
                known = {f"k{i}": cell for i, cell in enumerate(row.values()) if cell is not None}
                by_nulls[tuple(cell is None for cell in row.values())].append(known)
            for nulls, rows in by_nulls.items():
                same = (
                    column.is_(None) if nulls[i] else column == sa.bindparam(f"k{i}")
                    for i, column in enumerate(self._key)
                )
                count += self.connection.execute(self.table.delete().where(*same), rows).rowcount
        return count

    def insert(self, rows: Iterable[pa.RecordBatch]) -> int:
        """Insert rows, and return their number."""
        count = 0
        for batch in self._storable(rows):
            count += len(batch)
            if self._on_postgres:
                self._copy(batch)
            else:
                renamed = batch.rename_columns(self.table.columns.keys())
                self.connection.execute(self.table.insert(), to_rows(renamed))
        return count

    def _copy(self, batch: pa.RecordBatch) -> None:
        from psycopg import sql

        statement = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT csv)").format(
            sql.Identifier(*filter(None, (self.table.schema, self.table.name))),
            sql.SQL(", ").join(map(sql.Identifier, self._columns.names)),
        )
        lines = io.BytesIO()
        pyarrow.csv.write_csv(batch, lines, pyarrow.csv.WriteOptions(include_header=False))
        driver: Any = self.connection.connection.driver_connection
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            copy.write(lines.getbuffer())

    def _type(self, field: pa.Field, key: Sequence[str]) -> sa.types.TypeEngine[Any]:
        kind, dialect = field.type, self.connection.dialect.name
        if self._on_postgres and pa.types.is_nested(kind):
            return postgresql.ARRAY(sa.Double()) if _is_numbers(kind) else postgresql.JSON()
        if pa.types.is_timestamp(kind):
            return sa.DateTime(timezone=True)
        for test, declared in (
            (pa.types.is_boolean, sa.Boolean()),
            (pa.types.is_integer, sa.BigInteger()),
            (pa.types.is_floating, sa.Double()),
            (pa.types.is_date, sa.Date()),
            (pa.types.is_binary, sa.LargeBinary()),
        ):
            if test(kind):
                return declared
        short = field.name in key and dialect not in ("postgresql", "sqlite")
        return sa.Unicode(KEY_LENGTH) if short else sa.UnicodeText()

    def _storable(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Yield the same rows in forms that the database can take."""
        for batch in filter(len, batches):
            yield nested_as_json(
                pa.record_batch([*map(self._cells, batch.columns)], batch.schema.names)
            )

    def _cells(self, column: pa.Array) -> pa.Array:
        if pa.types.is_string(column.type):  # PostgreSQL's text can't hold a NUL.
            return pc.replace_substring(column, "\0", "\ufffd")
        if self._on_postgres and _is_numbers(column.type):
            numbers = column.values.cast(pa.string()).fill_null("NULL")
            joined = pc.binary_join(pa.ListArray.from_arrays(column.offsets, numbers), ",")
            literals = pc.binary_join_element_wise("{", joined, "}", "")
            return pc.if_else(column.is_valid(), literals, None)
        if self._on_postgres and pa.types.is_binary(column.type):
            cells = column.to_pylist()
            return pa.array([None if c is None else rf"\x{c.hex()}" for c in cells], pa.string())
        return column


def _is_numbers(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) and pa.types.is_floating(kind.value_type))
