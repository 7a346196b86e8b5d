"""DuckDB over the files of each table's newest commit, in a folder or on S3."""

import os
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import duckdb
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from millpond.core.config.lake import LakeConfig
from millpond.core.errors import SetupError
from millpond.pipelines.reader import LakeReader, literal
from millpond.pipelines.tables.schema import TIME, Table

MEMORY_LIMIT = "2GB"  # Past this DuckDB spills to a temporary folder.
_STATISTICS_STEP = timedelta(milliseconds=1)  # Delta cuts a file's greatest time to this.


class File(NamedTuple):
    """What Delta's log says of a file. Any of it may be unknown."""

    rows: int | None
    least_time: datetime | None
    greatest_time: datetime | None


@dataclass(frozen=True)
class Snapshot:
    """A table at one commit: its files, by name."""

    version: int | None = None
    files: dict[str, File] = field(default_factory=dict)
    _kept: dict[Hashable, Any] = field(default_factory=dict)
    _keeping: threading.RLock = field(default_factory=threading.RLock)

    def between(self, start: datetime | None, end: datetime | None) -> list[str]:
        """Return the files that may hold a row of this span."""
        return [
            name
            for name, (_, least, greatest) in self.files.items()
            if not (start and greatest and greatest + _STATISTICS_STEP < start)
            and not (end and least and least > end)
        ]

    def keep[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute something once for this commit."""
        with self._keeping:
            if key not in self._kept:
                self._kept[key] = compute()
            kept: T = self._kept[key]
            return kept


class Engine:
    """One for a process. It may be shared by threads, each of which takes a `View` of it."""

    def __init__(self, config: LakeConfig) -> None:
        self.config = config
        self._reader = LakeReader(config)
        self.storage = self._reader.storage
        self._snapshots: dict[str, Snapshot] = {}
        self._commit_times: dict[str, int | None] = {}
        self._opening = threading.Lock()
        self._spill = tempfile.TemporaryDirectory(prefix="millpond-")
        self._database = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "memory_limit": MEMORY_LIMIT,
                "temp_directory": self._spill.name,
                "threads": os.cpu_count() or 1,
            }
        )
        # A Delta file never changes, so what is cached of it needs no check.
        self._database.execute("""
            SET GLOBAL TimeZone = 'UTC';
            SET GLOBAL parquet_metadata_cache = true;
            SET GLOBAL validate_external_file_cache = 'NO_VALIDATION'""")
        if config.on_s3:
            self._database.register_filesystem(_bucket(config))

    def cursor(self) -> duckdb.DuckDBPyConnection:
        return self._database.cursor()

    def snapshot(self, table: Table) -> Snapshot:
        """Return the table's newest commit."""
        with self._opening:
            try:
                known = self._snapshots.get(table.name)
                if known and self._commit_times[table.name] != self._commit_time(table, known):
                    self._forget()
                opened = self._reader.open(table)
                if opened is None:
                    self._snapshots.pop(table.name, None)
                    return Snapshot()
                if self._snapshots.get(table.name, Snapshot()).version != opened.version():
                    self._snapshots[table.name] = newest = _list_files(table, opened)
                    self._commit_times[table.name] = self._commit_time(table, newest)
            except (DeltaError, OSError) as error:
                self._forget()
                raise SetupError(f"{table.name} can't be read: {error}") from None
            return self._snapshots[table.name]

    def forget(self) -> None:
        """Open every table afresh, as after the lake was replaced."""
        with self._opening:
            self._forget()

    def _forget(self) -> None:
        self._snapshots.clear()
        self._reader = LakeReader(self.config)

    def _commit_time(self, table: Table, snapshot: Snapshot) -> int | None:
        """Tell a commit from one of the same number in a folder that was deleted and made anew."""
        entry = Path(self.storage.table_url(table), "_delta_log", f"{snapshot.version:020}.json")
        return entry.stat().st_mtime_ns if entry.exists() else None

    def scan(self, table: Table, files: Iterable[str]) -> str:
        """Return SQL that reads some of a table's files, whatever their asset."""
        folder = self.storage.table_url(table)
        paths = ", ".join(literal(f"{folder}/{name}") for name in files)
        return f"read_parquet([{paths}], hive_partitioning = false)"


def _list_files(table: Table, opened: DeltaTable) -> Snapshot:
    protocol = opened.protocol()
    features = {"deletionVectors", "columnMapping"} & {*(protocol.reader_features or ())}
    if features or protocol.min_reader_version == 2:
        raise SetupError(
            f"{table.name} has deletion vectors or column mapping, which its files alone don't "
            "show. Remove them with ALTER TABLE ... DROP FEATURE."
        )
    actions = pa.table(opened.get_add_actions(flatten=True))
    time = table.time if table.time and table.arrow_schema.field(table.time).type == TIME else None
    wanted = ("path", "num_records", f"min.{time}", f"max.{time}")
    columns = [
        actions[name].to_pylist() if name in actions.column_names else [None] * len(actions)
        for name in wanted
    ]
    files = {unquote(path): File(*known) for path, *known in zip(*columns, strict=True)}
    return Snapshot(opened.version(), files)


def _bucket(config: LakeConfig) -> Any:
    """Return S3 as a file system for DuckDB, whose own needs an extension from the internet."""
    from fsspec.implementations.arrow import ArrowFSWrapper
    from pyarrow.fs import S3FileSystem

    class Bucket(ArrowFSWrapper):  # type: ignore[misc]
        protocol = "s3a"

    s3 = config.s3
    return Bucket(
        S3FileSystem(
            access_key=s3.access_key and s3.access_key.get_secret_value(),
            secret_key=s3.secret_key and s3.secret_key.get_secret_value(),
            region=s3.region,
            endpoint_override=s3.endpoint,
        )
    )
