"""DuckDB over the files of each table's newest commit, in a folder or on S3."""

import glob
import os
import tempfile
import threading
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import duckdb
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from millpond.core.config.lake import LakeConfig
from millpond.core.errors import SetupError
from millpond.pipelines.reader import LakeReader, literal
from millpond.pipelines.tables.schema import Table

MEMORY_LIMIT = "2GB"  # Past this DuckDB spills to a temporary folder.


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A table at one commit: its files, and what Delta's log says of each.

    The newest files come first, so that a query for the newest rows can pass over the others.
    """

    version: int | None
    files: list[str]
    _log: pa.Table
    _statistics: dict[str, list[Any]] = field(default_factory=dict)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.files)}

    def place(self, name: str) -> int:
        """Return a file's place among `files`. One of an earlier commit comes last."""
        return self._places.get(name, len(self.files))

    def statistic(self, name: str) -> list[Any]:
        """Return such as `num_records` or `max.time` for each file; None where it is unknown."""
        if name not in self._statistics:
            known = name in self._log.column_names
            unknown = [None] * len(self.files)
            self._statistics[name] = self._log[name].to_pylist() if known else unknown
        return self._statistics[name]

    def holding[T: (str, datetime)](self, column: str, low: T | None, high: T | None) -> set[str]:
        """Return the files in which a column may have a value from `low` to `high`."""
        names = (f"min.{column}", f"max.{column}", f"null_count.{column}", "num_records")
        facts = zip(self.files, *map(self.statistic, names), strict=True)
        return {
            name
            for name, least, greatest, nulls, rows in facts
            if (nulls is None or nulls != rows)
            and not (low and greatest and _is_below(greatest, low))
            and not (high and least and least > high)
        }

    def holding_any(self, column: str, texts: pa.Array) -> set[str]:
        """Return the files in which a column may have one of these texts, which are in order."""
        bounds = zip(self.statistic(f"min.{column}"), self.statistic(f"max.{column}"), strict=True)
        return {
            name
            for name, (least, greatest) in zip(self.files, bounds, strict=True)
            if (first := bisect_left(texts, least or "", key=str)) < len(texts)
            and not (greatest and _is_below(greatest, str(texts[first])))
        }


def _is_below[T: (str, datetime)](greatest: T, value: T) -> bool:
    """Delta cuts a file's greatest text to its first letters, and a time to the millisecond."""
    if isinstance(greatest, str):
        return greatest < value[: len(greatest)]
    return value - greatest > timedelta(milliseconds=1)


_UNWRITTEN = Snapshot(None, [], pa.table({}))


class Engine:
    """One for a process. It may be shared by threads, each of which takes a `View` of it."""

    def __init__(self, config: LakeConfig) -> None:
        self.config = config
        self._reader = LakeReader(config)
        self.storage = self._reader.storage
        self._snapshots: dict[str, Snapshot] = {}
        self._commit_times: dict[str, int | None] = {}
        self._kept: dict[Hashable, tuple[list[Snapshot], Any]] = {}
        self._keeping: dict[Hashable, threading.Lock] = {}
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
                elif known and self._is_newest(table, known):
                    return known
                opened = self._reader.open(table)
                if opened is None:
                    self._snapshots.pop(table.name, None)
                    return _UNWRITTEN
                if self._snapshots.get(table.name, _UNWRITTEN).version != opened.version():
                    self._snapshots[table.name] = newest = _list_files(table, opened)
                    self._commit_times[table.name] = self._commit_time(table, newest)
            except (DeltaError, OSError) as error:
                self._forget()
                raise SetupError(f"{table.name} can't be read: {error}") from None
            return self._snapshots[table.name]

    def keep[T](self, key: Hashable, snapshots: list[Snapshot], compute: Callable[[], T]) -> T:
        """Compute something once for as long as it is asked of the same commits."""
        with self._keeping.setdefault(key, threading.Lock()):
            if key not in self._kept or self._kept[key][0] != snapshots:
                self._kept[key] = snapshots, compute()
            kept: T = self._kept[key][1]
            return kept

    def forget(self) -> None:
        """Open every table afresh, as after the lake was replaced."""
        with self._opening:
            self._forget()

    def _forget(self) -> None:
        self._snapshots.clear()
        self._reader = LakeReader(self.config)

    def _commit_time(self, table: Table, snapshot: Snapshot) -> int | None:
        """Tell a commit from one of the same number in a folder that was deleted and made anew."""
        entry = self._log_entry(table, snapshot.version or 0)
        return entry.stat().st_mtime_ns if entry.exists() else None

    def _is_newest(self, table: Table, snapshot: Snapshot) -> bool:
        """Tell so in a folder without listing the log, which grows with each commit."""
        following = self._log_entry(table, (snapshot.version or 0) + 1)
        return self._commit_times[table.name] is not None and not following.exists()

    def _log_entry(self, table: Table, version: int) -> Path:
        return Path(self.storage.table_url(table), "_delta_log", f"{version:020}.json")

    def scan(self, table: Table, files: Iterable[str]) -> str:
        """Return SQL that reads some of a table's files, whatever their asset."""
        folder = self.storage.table_url(table)
        # DuckDB takes brackets and stars in a path as a pattern.
        paths = ", ".join(literal(glob.escape(f"{folder}/{name}")) for name in files)
        return f"read_parquet([{paths}], hive_partitioning = false)"


def _list_files(table: Table, opened: DeltaTable) -> Snapshot:
    protocol = opened.protocol()
    features = {"deletionVectors", "columnMapping"} & {*(protocol.reader_features or ())}
    if features or protocol.min_reader_version == 2:
        raise SetupError(
            f"{table.name} has deletion vectors or column mapping, which its files alone don't "
            "show. Remove them with ALTER TABLE ... DROP FEATURE."
        )
    log = pa.table(opened.get_add_actions(flatten=True))
    if (newest := f"max.{table.time}") in log.column_names:
        log = log.sort_by([(newest, "descending")])
    return Snapshot(opened.version(), [unquote(path) for path in log["path"].to_pylist()], log)


def _bucket(config: LakeConfig) -> Any:
    """Return S3 as a file system for DuckDB, whose own needs an extension from the internet."""
    from fsspec.implementations.arrow import ArrowFSWrapper  # type: ignore[import-untyped]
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
