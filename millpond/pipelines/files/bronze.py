"""Watched folders into bronze.files, and the lines of `messages` files into bronze.messages."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Iterator
from hashlib import blake2b
from itertools import batched
from pathlib import Path

import pyarrow as pa

from millpond.core.config import Config
from millpond.pipelines.conditions import during, one_of
from millpond.pipelines.files import originals, watching
from millpond.pipelines.files.staging import Staging
from millpond.pipelines.files.versions import DETAILS
from millpond.pipelines.files.watching import Found, Watcher
from millpond.pipelines.lake import Lake
from millpond.pipelines.lookup import Row, look_up, rows_of, rows_where
from millpond.pipelines.tables.files import FILES
from millpond.pipelines.tables.streams import MESSAGES

log = logging.getLogger(__name__)

STATE = "checkpoints/folders.json"
_SCRATCH = "scratch/folders"
_BYTES_A_COMMIT = 128 << 20  # Of small files, which wait in memory.
_MESSAGES_AT_ONCE = 50_000
_MESSAGE_COLUMNS = ("message_id", "source", "topic", "payload", "sampled_time", "arrival")


def ingest(config: Config, lake: Lake, follow: bool = False) -> Counter[str]:
    """Load each complete file that is new. Without `follow`, wait for fresh ones to settle."""
    known = lake.storage.read_state(STATE)
    # Without its table, what was seen before is not in this lake.
    stale = known and not config.lake.catalog and not lake.exists(FILES)
    seen = {key: mark for key, mark in known.items() if mark[1] or not stale}
    watcher = Watcher(config.folders, Path(config.lake.path), seen)
    complete, unsettled = watcher.complete_files(wait=not follow)
    counts: Counter[str] = Counter()
    unended = {id(found) for found in complete if _is_unended_run(found)}
    ready = [
        found
        for found in complete
        if id(found) not in unended
        or watcher.seconds_unchanged(found) >= 60 * found.folder.unfinished_minutes
    ]
    if not follow:
        counts["files still being written"] = unsettled + len(complete) - len(ready)
    try:
        for some in _commits(ready):
            for found in _Landing(config, lake, counts).land(some):
                if id(found) in unended or watching.clear_away(found):
                    watcher.mark_done(found)
    finally:
        if ready:
            lake.storage.remove_folder(_SCRATCH)
    if watcher.state != known:
        lake.storage.write_state(STATE, watcher.state)
    return counts


def _is_unended_run(found: Found) -> bool:
    if found.folder.format != "run":
        return False
    from millpond.pipelines.files.runs import is_unended

    return is_unended(found.path, found.folder.encoding)


def _is_inline(found: Found) -> bool:
    return found.status.st_size <= originals.INLINE_BYTES and found.folder.format != "images"


def _commits(files: list[Found]) -> Iterator[list[Found]]:
    start = size = 0
    for place, found in enumerate(files, 1):
        size += 1000 + found.status.st_size * _is_inline(found)
        if size >= _BYTES_A_COMMIT or place == len(files):
            yield files[start:place]
            start, size = place, 0


def _content(row: Row) -> tuple[str, ...]:
    """Return what makes two files the same. Messages are read here, so their settings count."""
    reading = row["settings"] if row["format"] == "messages" else row["format"]
    return row["source"], row["asset"], row["sha256"], reading


class _Landing:
    """One commit's files. Messages go first: their ids make it harmless to load them again."""

    def __init__(self, config: Config, lake: Lake, counts: Counter[str]) -> None:
        self.config, self.lake, self.counts = config, lake, counts
        schema = pa.schema(MESSAGES.arrow_schema.field(name) for name in _MESSAGE_COLUMNS)
        self.messages = Staging(lake, _SCRATCH, schema)
        self.message_times: list[tuple[int, int]] = []
        self.received_us = time.time_ns() // 1000
        self.settings = {
            id(folder): folder.file_format(config.lake.timezone).model_dump_json()
            for folder in config.folders
        }

    def land(self, files: list[Found]) -> list[Found]:
        """Commit the files whose content is new, and return all whose content is now in bronze."""
        kept = [(found, original) for found in files if (original := self._keep(found))]
        latest = self._latest_versions([found.name for found, _ in kept])
        hashes = one_of("sha256", (original.sha256 for _, original in kept))
        contents = set(map(_content, rows_where(self.lake, FILES, hashes, DETAILS)))
        rows = []
        for found, original in kept:
            before = latest.get((found.folder.name, found.name))
            row = self._row(found, original, before["version"] + 1 if before else 1)
            # Known content under a known name is no copy: it undoes a correction.
            if _content(row) in ({_content(before)} if before else contents):
                self.counts["files loaded before"] += 1
                continue
            if found.folder.format == "messages":
                row["bad_lines"] = self._stage(found, original)
            contents.add(_content(row))
            rows.append(row)
        self._land_messages()
        if rows:
            table = pa.Table.from_pylist(rows, FILES.arrow_schema)
            staged = Staging(self.lake, _SCRATCH, FILES.arrow_schema)
            staged.add({name: table[name].combine_chunks() for name in FILES.names}, len(table))
            self.lake.land(FILES, staged.frame())
            self.counts["files"] += len(rows)
        return [found for found, _ in kept]

    def _keep(self, found: Found) -> originals.Original | None:
        try:
            with found.path.open("rb") as source:
                original = originals.keep(
                    self.lake.storage, source, found.path.suffix, _is_inline(found), _SCRATCH
                )
        except OSError as error:
            log.warning("%s is left for the next round: %s.", found.path, error.strerror or error)
            return None
        return original if found.is_unchanged() else None

    def _latest_versions(self, names: list[str]) -> dict[tuple[str, str], Row]:
        """Return rows by source and name. An export that reuses its name has very many."""
        versions = look_up(self.lake, FILES, one_of("name", names), DETAILS).sort_by("version")
        numbered = versions.append_column("place", pa.arange(0, len(versions)))
        last = numbered.group_by(["source", "name"]).aggregate([("place", "max")])["place_max"]
        return {(row["source"], row["name"]): row for row in rows_of(versions.take(last))}

    def _row(self, found: Found, original: originals.Original, version: int) -> Row:
        folder = found.folder
        identity = f"{folder.name}\n{found.name}\n{version}\n{original.sha256}"
        return vars(original) | {
            "file_id": blake2b(identity.encode(), digest_size=12).hexdigest(),
            "source": folder.name,
            "name": found.name,
            "version": version,
            "format": folder.format,
            "asset": folder.asset,
            "size": found.status.st_size,
            "modified_time": found.status.st_mtime_ns // 1000,
            "received_time": self.received_us,
            "settings": self.settings[id(folder)],
        }

    def _stage(self, found: Found, original: originals.Original) -> int:
        """Stage a file's messages, and return the number of lines that are none."""
        from millpond.pipelines.files.message_files import Message, read_messages

        bad_lines = 0
        with original.open(self.lake.storage) as stream:
            lines = read_messages(stream, found.name, found.folder.encoding)
            for some in batched(lines, _MESSAGES_AT_ONCE):
                messages = [line for line in some if type(line) is Message]
                bad_lines += len(some) - len(messages)
                if not messages:
                    continue
                numbers, topics, payloads, stamps = zip(*messages, strict=True)
                if known := [stamp for stamp in stamps if stamp]:
                    self.message_times.append((min(known) * 1000, max(known) * 1000))
                sampled = pa.array(stamps, pa.timestamp("ms", "UTC"))
                columns = {
                    "source": found.folder.name,
                    "topic": pa.array(topics, pa.string()),
                    "payload": pa.array(payloads, pa.binary()),
                    "sampled_time": sampled.cast(pa.timestamp("us", "UTC")),
                    "arrival": pa.array(numbers, pa.int64()),
                }
                self.messages.add(columns, len(messages))
        return bad_lines

    def _land_messages(self) -> None:
        if not self.messages.rows:
            return
        from pyspark.sql import functions as F

        staged = self.messages.frame()
        identity = F.md5(F.concat(F.encode("topic", "UTF-8"), F.lit(b"\n"), F.col("payload")))
        rows = staged.withColumns(
            {
                "message_id": F.concat(F.lit("file:"), identity),
                "kind": F.lit("message"),
                "received_time": F.timestamp_micros(F.lit(self.received_us)),
            }
        )
        sampled = during("sampled_time", self.message_times)
        self.lake.land(
            MESSAGES, rows, f"collected_time IS NULL AND (sampled_time IS NULL OR {sampled})"
        )
        self.counts["messages from files"] += self.messages.rows
