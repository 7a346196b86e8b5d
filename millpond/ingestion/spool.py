"""The disk queue between collecting and sending.

It is one SQLite file, so a source's batches and the note of how far that source has come are
saved together or not at all.
"""

import sqlite3
import threading
import time
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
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

_SETUP = f"""
PRAGMA page_size = 16384;
PRAGMA journal_mode = WAL;
PRAGMA secure_delete = OFF;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS batches (
    id INTEGER PRIMARY KEY, source TEXT NOT NULL, compressed INTEGER NOT NULL, record BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS notes (key TEXT PRIMARY KEY, note TEXT NOT NULL) WITHOUT ROWID;
PRAGMA user_version = {_FORMAT};
COMMIT;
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
        self.limit_bytes = limit_bytes
        self.is_full = False
        self._database = _open(folder / "spool.sqlite")
        sizes = self._database.execute("SELECT total(length(record)) FROM batches")
        self.stored_bytes = int(sizes.fetchone()[0])
        self._changed = threading.Condition()
        self._writes: SimpleQueue[_Write] = SimpleQueue()
        metrics.SPOOL_LIMIT.set(limit_bytes)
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
        with self._changed:
            row = self._database.execute("SELECT note FROM notes WHERE key = ?", [key]).fetchone()
        return str(row[0]) if row else None

    def oldest(self, up_to_bytes: int, wait_seconds: float = 0) -> list[Spooled]:
        """Return the oldest records, stopping at the one that passes `up_to_bytes`."""
        entries: list[Spooled] = []
        with self._changed:
            if not self._changed.wait_for(lambda: self.stored_bytes, wait_seconds):
                return entries
            rows = self._database.execute("SELECT * FROM batches ORDER BY id")
            for number, source, is_compressed, stored in rows:
                record = zlib.decompress(stored) if is_compressed else stored
                entries.append(Spooled(number, source, record, len(stored)))
                if (up_to_bytes := up_to_bytes - len(record)) <= 0:
                    break
            rows.close()
        return entries

    def remove(self, entries: Sequence[Spooled]) -> None:
        """Forget what `oldest` gave. A power cut may undo this, and they are then sent again."""
        with self._changed:
            self._database.execute("PRAGMA synchronous = NORMAL")
            with self._database:
                self._database.execute("DELETE FROM batches WHERE id <= ?", [entries[-1].id])
            self._resize(-sum(entry.stored_bytes for entry in entries))

    def close(self) -> None:
        with self._changed:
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
            (write.source, compress, zlib.compress(record, 1) if compress else record)
            for write in writes
            for record in write.records
        ]
        notes = [note for write in writes for note in write.notes.items()]
        with self._changed:
            self._database.execute("PRAGMA synchronous = FULL")
            with self._database:
                self._database.executemany("INSERT INTO batches VALUES (NULL, ?, ?, ?)", rows)
                self._database.executemany("INSERT OR REPLACE INTO notes VALUES (?, ?)", notes)
            self._resize(sum(len(row[2]) for row in rows))
            self._changed.notify()

    def _resize(self, change: int) -> None:
        self.stored_bytes += change
        was_full = self.is_full
        self.is_full = self.stored_bytes >= self.limit_bytes * (_REOPEN_SHARE if was_full else 1)
        if self.is_full and not was_full:
            log.error(
                "ALARM: the spool is full, so collection is held back. What the servers can't "
                "keep meanwhile becomes a gap. Restore delivery, or raise collector.spool_mb."
            )
        elif was_full and not self.is_full:
            log.info("The spool has room again.")
        metrics.SPOOL_BYTES.set(self.stored_bytes)
        metrics.SPOOL_FULL.set(self.is_full)


def _open(file: Path) -> sqlite3.Connection:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o600)  # It holds the tokens of open sessions.
        database = sqlite3.connect(file, timeout=1, check_same_thread=False)
    except (OSError, sqlite3.Error) as error:
        raise SetupError(f"Can't write {file}: {error}. Change collector.path.") from None
    try:
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        if database.execute("PRAGMA user_version").fetchone()[0] <= _FORMAT:
            database.executescript(_SETUP)
            return database
        problem = "was written by a newer Millpond. Upgrade this one."
    except sqlite3.Error as error:
        problem = f"can't be used: {error}. Move it away to start with an empty spool."
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            problem = "is in use by another collector. Stop it, or change collector.path."
    database.close()
    raise SetupError(f"{file} {problem}")
