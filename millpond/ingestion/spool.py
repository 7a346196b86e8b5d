"""The disk queue between collecting and sending.

It is one SQLite file, so a source's batches and the note of how far that source has come are
saved together or not at all.
"""

import shutil
import sqlite3
import threading
import time
import zlib
from base64 import b64encode
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

from millpond.core.errors import SetupError
from millpond.ingestion import metrics
from millpond.ingestion.retry import Retry, log

_FORMAT = 1
# Compressing costs as much CPU as decoding, so it waits until a backlog shows an outage.
_COMPRESS_ABOVE_BYTES = 8_000_000
# A full spool takes batches again below this share of its limit.
_REOPEN_SHARE = 0.9
# SQLite needs room even to delete, so a spool that filled its disk could never drain.
_DISK_RESERVE_BYTES = 64_000_000
_LEAST_LIMIT_BYTES = 4_000_000  # However short the disk is.
_PAGE_BYTES = 16384

_LOCK = "BEGIN EXCLUSIVE; COMMIT;"
_SETUP = f"""
PRAGMA page_size = {_PAGE_BYTES};
PRAGMA journal_mode = WAL;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS batches (
    id INTEGER PRIMARY KEY, source TEXT NOT NULL, compressed INTEGER NOT NULL,
    checksum INTEGER NOT NULL, record BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS notes (
    key TEXT PRIMARY KEY, note TEXT NOT NULL, checksum INTEGER NOT NULL
) WITHOUT ROWID;
PRAGMA user_version = {_FORMAT};
COMMIT;
"""
# The casts let a row be read whatever a failing disk has made of its types.
_OLDEST = """
SELECT id, CAST(source AS BLOB), CAST(compressed AS INTEGER), CAST(checksum AS INTEGER),
    CAST(record AS BLOB)
FROM batches ORDER BY id
"""


@dataclass(frozen=True, slots=True)
class Spooled:
    id: int
    source: str
    record: bytes
    stored_bytes: int


@dataclass(frozen=True, slots=True)
class _Write:
    source: str
    records: Sequence[bytes]
    notes: Mapping[str, str]
    done: Future[None]


class Spool:
    """First in, first out. Any thread may write; one thread reads and removes.

    A write is never refused. Sources hold back while `is_full`, so each may pass the limit by one
    delivery, and a gap can always be recorded.
    """

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self.is_full = False
        self._file, self._limit_bytes = folder / "spool.sqlite", limit_bytes
        self._database, self.stored_bytes, self._notes = _open(self._file)
        self._changed = threading.Condition()
        self._writes: SimpleQueue[_Write] = SimpleQueue()
        self._resize(0)
        threading.Thread(target=self._write_forever, name="spool", daemon=True).start()

    def write(
        self, source: str, records: Sequence[bytes], notes: Mapping[str, str] | None = None
    ) -> Future[None]:
        """Save records and notes, in the order of the calls. The future ends once they are safe."""
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()  # The records have their numbers: no calling it off.
        self._writes.put(_Write(source, records, notes or {}, done))
        return done

    def recall(self, key: str) -> str | None:
        return self._notes.get(key)

    def oldest(self, up_to_bytes: int, wait_seconds: float = 0) -> list[Spooled]:
        """Return the oldest records, stopping at the one that passes `up_to_bytes`."""
        entries: list[Spooled] = []
        with self._changed:
            if not self._changed.wait_for(lambda: self.stored_bytes, wait_seconds):
                return entries
            self._resize(0)  # The disk may have room again.
            try:
                with closing(self._database.execute(_OLDEST)) as rows:
                    for row in rows:
                        entries.append(_restore(*row))
                        if (up_to_bytes := up_to_bytes - len(entries[-1].record)) <= 0:
                            break
            except sqlite3.Error as error:
                if not entries:
                    raise SetupError(f"{self._file} {_unusable(error)}") from None
        return entries

    def remove(self, entries: Sequence[Spooled]) -> None:
        """Forget what `oldest` gave. A power cut may undo this, and they are then sent again."""
        with self._changed:
            self._database.execute("PRAGMA synchronous = NORMAL")
            with self._database:
                self._database.execute("DELETE FROM batches WHERE id <= ?", [entries[-1].id])
            self._resize(-sum(entry.stored_bytes for entry in entries))

    def close(self) -> None:
        self._changed.acquire()  # For good, so that no other thread meets a closed database.
        self._database.close()

    def _write_forever(self) -> None:
        retry = Retry("ALARM: collection is held back, as the spool can't be written")
        while True:
            # All that came during the last flush share the next one.
            writes = [self._writes.get() for _ in range(max(1, self._writes.qsize()))]
            while True:
                try:
                    self._commit(writes)
                    break
                except sqlite3.Error as error:
                    metrics.SPOOL_FULL.set(1)
                    time.sleep(retry.failed(error))
            retry.succeeded()
            for write in writes:
                write.done.set_result(None)

    def _commit(self, writes: Sequence[_Write]) -> None:
        compress = self.stored_bytes > _COMPRESS_ABOVE_BYTES
        rows = [
            (write.source, compress, zlib.crc32(one), zlib.compress(one, 1) if compress else one)
            for write in writes
            for one in write.records
        ]
        notes = [
            (key, note, zlib.crc32(note.encode()))
            for write in writes
            for key, note in write.notes.items()
        ]
        with self._changed:
            self._database.execute("PRAGMA synchronous = FULL")
            with self._database:
                self._database.executemany("INSERT INTO batches VALUES (NULL, ?, ?, ?, ?)", rows)
                self._database.executemany("INSERT OR REPLACE INTO notes VALUES (?, ?, ?)", notes)
            self._notes |= {key: note for key, note, _ in notes}
            self._resize(sum(len(row[-1]) for row in rows))
            self._changed.notify()

    def _resize(self, change: int) -> None:
        self.stored_bytes += change
        was_full, limit = self.is_full, min(self._limit_bytes, self._disk_limit())
        self.is_full = self.stored_bytes >= limit * (_REOPEN_SHARE if was_full else 1)
        if self.is_full and not was_full:
            log.error(
                "ALARM: the spool is full, so collection is held back. What the servers can't "
                "keep meanwhile becomes a gap. Restore delivery, or %s.",
                "raise collector.spool_mb" if limit == self._limit_bytes else "free its disk",
            )
        elif was_full and not self.is_full:
            log.info("The spool has room again.")
        metrics.SPOOL_BYTES.set(self.stored_bytes)
        metrics.SPOOL_LIMIT.set(limit)
        metrics.SPOOL_FULL.set(self.is_full)

    def _disk_limit(self) -> int:
        """Return the size at which only the reserve would be left. The file never shrinks."""
        try:
            (unused_pages,) = self._database.execute("PRAGMA freelist_count").fetchone()
            room = shutil.disk_usage(self._file).free + int(unused_pages) * _PAGE_BYTES
        except (OSError, sqlite3.Error):  # The next write will meet it, and say so.
            return self._limit_bytes
        return max(self.stored_bytes + room - _DISK_RESERVE_BYTES, _LEAST_LIMIT_BYTES)


def _restore(
    number: int, name: bytes | None, is_compressed: int, checksum: int, stored: bytes | None
) -> Spooled:
    """A record that the disk has changed goes on as something that the lake is sure to reject."""
    source, stored = (name or b"").decode(errors="replace"), stored or b""
    try:
        record = zlib.decompress(stored) if is_compressed else stored
    except zlib.error:
        record = stored
    if zlib.crc32(record) != checksum:
        log.error("ALARM: %s: the disk has damaged a batch. It becomes a reject.", source)
        record = b"damaged in the collector's spool: " + b64encode(record)
    return Spooled(number, source, record, len(stored))


def _unusable(error: Exception) -> str:
    """Only damage calls for giving up the batches that wait."""
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith("SQLITE_BUSY"):
        return "is in use by another collector. Stop it, or change collector.path."
    if name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY")):
        return f"can't be used: {error}. See that its disk has room, and that this user may write."
    return f"can't be used: {error}. Move it away to start with an empty spool."


def _open(file: Path) -> tuple[sqlite3.Connection, int, dict[str, str]]:
    """Return the database, the bytes that wait in it, and its notes."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o600)  # It holds the tokens of open sessions.
        database = sqlite3.connect(file, timeout=1, check_same_thread=False)
    except (OSError, sqlite3.Error) as error:
        raise SetupError(f"Can't write {file}: {error}. Change collector.path.") from None
    try:
        database.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA secure_delete = OFF;")
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version <= _FORMAT:
            # Nothing is written to a spool that exists, so that it opens on a full disk.
            database.executescript(_LOCK if version else _SETUP)
            sizes = database.execute("SELECT total(length(record)) FROM batches")
            return database, int(sizes.fetchone()[0]), _read_notes(database)
        problem = "was written by a newer Millpond. Upgrade this one."
    except (sqlite3.Error, ValueError) as error:
        problem = _unusable(error)
    database.close()
    raise SetupError(f"{file} {problem}")


def _read_notes(database: sqlite3.Connection) -> dict[str, str]:
    rows = database.execute("SELECT key, note, checksum FROM notes").fetchall()
    if any(zlib.crc32(str(note).encode()) != checksum for _, note, checksum in rows):
        raise ValueError("the disk has damaged it")
    return {key: note for key, note, _ in rows}
