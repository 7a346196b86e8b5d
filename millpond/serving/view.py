"""What one caller sees of the lake. Every query goes through here, and so does every limit."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, Self

import duckdb
import pyarrow as pa
from pydantic_core import to_json

from millpond.core.errors import InputError
from millpond.pipelines.reader import literal
from millpond.pipelines.tables.causes import CAUSES
from millpond.pipelines.tables.schema import Table
from millpond.serving.engine import Engine, Snapshot

type Row = dict[str, Any]
BATCH_ROWS = 50_000
_NEWEST_FILES = (4, 64, 1024)  # How many are tried, in turn, for a table's newest rows.
# A trace asks for ranges of uids. Each file left unopened saves a third of a millisecond.
_KEY_RANGE = re.compile(r"\((\w+) >= '(\w+)' AND \1 <= '(\w+)'\)")


class NotFoundError(InputError):
    """What was asked for does not exist, or is not the caller's to see."""


class TooLargeError(InputError):
    """The whole answer would pass a stated limit."""


class View:
    """Each table at one commit, cut down to some assets. For use by one thread at a time.

    With `assets`, a row shows only if each asset and finding that it names is theirs. A table with
    no column `asset` is then empty, since its rows could be anyone's.
    """

    def __init__(self, engine: Engine, assets: Sequence[str] | None = None) -> None:
        self.engine = engine
        self.assets = None if assets is None else tuple(assets)
        self.cursor = engine.cursor()
        self._snapshots: dict[str, Snapshot] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cursor.close()

    def snapshot(self, table: Table) -> Snapshot:
        if table.name not in self._snapshots:
            self._snapshots[table.name] = self.engine.snapshot(table)
        return self._snapshots[table.name]

    def table(
        self, table: Table, start: datetime | None = None, end: datetime | None = None
    ) -> str:
        """Return SQL for a table's rows, or for those whose time is from `start` to `end`."""
        if not start and not end:
            return self.files(table, self.snapshot(table).files)
        rows = self.files(table, self.snapshot(table).holding(str(table.time), start, end))
        limits = (
            f"{quoted(str(table.time))} {sign} {instant(time)}"
            for sign, time in ((">=", start), ("<=", end))
            if time
        )
        return f"(FROM {rows} WHERE {' AND '.join(limits)})"

    def newest(
        self, table: Table, where: str, start: datetime | None, end: datetime | None, count: int
    ) -> str:
        """Return SQL for the rows in a span for which `where` holds: at least the `count` newest.

        So the first pages of a listing open a few files, however many the table has.
        """
        snapshot = self.snapshot(table)
        files = sorted(snapshot.holding(str(table.time), start, end), key=snapshot.place)
        times = snapshot.statistic(f"max.{table.time}")
        for name in (files[place] for place in _NEWEST_FILES if 4 * place < len(files)):
            if since := times[snapshot.place(name)]:
                rows = f"(FROM {self.table(table, max(since, start or since), end)} WHERE {where})"
                if self.value(f"SELECT count(*) FROM (FROM {rows} LIMIT {count})") == count:
                    return rows
        return f"(FROM {self.table(table, start, end)} WHERE {where})"

    def around(self, table: Table, column: str, values: pa.ChunkedArray) -> str:
        """Return SQL for a table, less the files that can't have any of these texts."""
        texts = values.drop_null().unique().sort()
        return self.files(table, self.snapshot(table).holding_any(column, texts))

    def files(self, table: Table, files: Collection[str]) -> str:
        """Return SQL for the rows in some of a table's files."""
        if not files or (self.assets is not None and "asset" not in table.names):
            return self.hold(f"no_{table.name}", table.arrow_schema.empty_table())
        owners = [name for name in table.names if name == "asset" or name.endswith("_asset")]
        seen = " AND ".join(under(self.assets, name) for name in owners) if self.assets else "true"
        if self.assets and "finding_id" in table.names and table is not CAUSES:
            findings = f"SELECT finding_id FROM {self.table(CAUSES)}"
            seen += f" AND (finding_id IS NULL OR finding_id IN ({findings}))"
        columns = ", ".join(map(quoted, table.names))
        ordered = sorted(files, key=self.snapshot(table).place)
        return f"(SELECT {columns} FROM {self.engine.scan(table, ordered)} WHERE {seen})"

    def keep[T](self, key: Hashable, tables: Iterable[Table], compute: Callable[[], T]) -> T:
        """Compute something once for these assets, until one of the tables changes."""
        return self.engine.keep((key, self.assets), [*map(self.snapshot, tables)], compute)

    def kept(self, name: str, tables: Iterable[Table], sql: Callable[[], str]) -> str:
        """Return SQL for a small result, which is computed as by `keep`."""
        return self.hold(name, self.keep(name, tables, lambda: self.query(sql())))

    def hold(self, name: str, rows: pa.Table) -> str:
        """Return SQL for rows that are in memory."""
        self.cursor.register(name, rows)
        return quoted(name)

    def store(self, name: str, sql: str) -> None:
        """Keep a result of any size as a table of this view's, with `rowid` counting from 0."""
        self._relation(f"CREATE OR REPLACE TEMPORARY TABLE {name} AS {sql}")

    def query(self, sql: str) -> pa.Table:
        """Run SQL, into which text goes by `literal` and names by `quoted`."""
        return self._relation(sql).to_arrow_table()

    def rows(self, sql: str) -> list[Row]:
        return to_rows(self.query(sql))

    def value(self, sql: str) -> Any:
        """Return the first cell of the answer, or None if it has no row."""
        return next((cell for row in self.rows(sql) for cell in row.values()), None)

    def stream(self, sql: str) -> Iterator[pa.RecordBatch]:
        """Run SQL once its first batch is wanted. Take the last before the next query."""
        yield from self._relation(sql).to_arrow_reader(BATCH_ROWS)

    def read(
        self, table: Table, columns: Sequence[str] | None = None, where: str | None = None
    ) -> pa.Table:
        """Read as `LakeReader.read` does, so that the pipelines' own readers can take a view."""
        schema = pa.schema([table.arrow_schema.field(name) for name in columns or table.names])
        listed = ", ".join(map(quoted, schema.names))
        snapshot = self.snapshot(table)
        files: Collection[str] = snapshot.files
        ranges = [_KEY_RANGE.fullmatch(term) for term in (where or "").split(" OR ")]
        if all(ranges):
            files = set().union(*(snapshot.holding(r[1], r[2], r[3]) for r in ranges if r))
        if not files:
            return schema.empty_table()
        rows = self.query(
            f"SELECT {listed} FROM {self.files(table, files)} WHERE {where or 'true'}"
        )
        return rows.cast(schema)

    def _relation(self, sql: str) -> duckdb.DuckDBPyRelation:
        # A statement can't hold a NUL, which only a literal would bring.
        return self.cursor.sql(sql.replace("\0", "' || chr(0) || '"))


def to_rows(table: pa.Table) -> list[Row]:
    rows: list[Row] = table.to_pylist(maps_as_pydicts="lossy")
    return rows


def nested_as_json(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Return rows with their lists, maps and structures as JSON text, in which NaN is null."""
    for place, field in enumerate(batch.schema):
        if pa.types.is_nested(field.type):
            cells = batch.column(place).to_pylist(maps_as_pydicts="lossy")
            texts = [None if c is None else to_json(c, inf_nan_mode="null") for c in cells]
            batch = batch.set_column(place, field.name, pa.array(texts, pa.string()))
    return batch


def quoted(name: str) -> str:
    """Return a name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def instant(time: datetime) -> str:
    return f"TIMESTAMPTZ '{time.astimezone(UTC).isoformat()}'"


def among(column: str, values: Iterable[str]) -> str:
    """Return the condition that a column has one of these values."""
    listed = ", ".join(map(literal, values))
    return f"{column} IN ({listed})" if listed else "false"


def under(assets: Iterable[str], column: str = "asset") -> str:
    """Return the condition that an asset is one of these, or lies below one."""
    tests = (
        f"{column} = {literal(top)} OR starts_with({column}, {literal(top + '/')})"
        for top in (asset.rstrip("/") for asset in assets)
    )
    return f"({' OR '.join(tests)})"
