"""The rows of bronze.files as files to read, and which of their rows later versions replace."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from typing import Any

from millpond.core.config import Config
from millpond.core.config.files import FileFormat
from millpond.pipelines.conditions import one_of
from millpond.pipelines.files.extracts import Source
from millpond.pipelines.files.originals import Original
from millpond.pipelines.lake import Lake
from millpond.pipelines.lookup import look_up
from millpond.pipelines.tables.files import FILES

type Range = tuple[int, int]

DETAILS = [name for name in FILES.names if name != "content"]
_BYTES_AT_ONCE = 128 << 20


@dataclass
class Version:
    """One version of one file: its row of bronze.files, and of silver.files once it is read."""

    row: dict[str, Any]
    summary: dict[str, Any] = field(default_factory=dict)

    @property
    def span(self) -> Range | None:
        return self._range("start_time", "end_time")

    @property
    def stops(self) -> Range | None:
        return self._range("first_interruption", "last_interruption")

    @property
    def reach(self) -> Range | None:
        """From the start of the file's first interruption to the end of its last."""
        return self._range("first_interruption", "interrupted_until")

    def _range(self, first: str, last: str) -> Range | None:
        return (
            None if self.summary.get(first) is None else (self.summary[first], self.summary[last])
        )

    def replaced_by(self, later: Version) -> Range | None:
        """Return the time in which a later version's rows take the place of this one's."""
        if later.summary["asset"] != self.summary["asset"] or not later.span:
            return None
        run_id = self.summary.get("run_id")
        if (
            self.span
            and run_id
            and run_id == later.summary["run_id"]
            and overlap(self.span, later.span)
        ):
            return self.span  # The same run again replaces all of it.
        return later.span


def overlap(one: Range, other: Range) -> bool:
    return one[0] <= other[1] and other[0] <= one[1]


class Settings:
    """How each file is read: by its folder's entry in the config, or as it was when it landed."""

    def __init__(self, config: Config) -> None:
        self._entries = defaultdict(list)
        for folder in config.folders:
            self._entries[folder.name].append((folder, folder.file_format(config.lake.timezone)))
        self._stored: dict[str, FileFormat] = {}

    def of(self, row: dict[str, Any]) -> FileFormat:
        for folder, settings in self._entries.get(row["source"], ()):
            if folder.format == row["format"] and folder.takes(row["name"]):
                return settings
        if row["settings"] not in self._stored:
            self._stored[row["settings"]] = FileFormat.model_validate_json(row["settings"])
        return self._stored[row["settings"]]

    def digests(self, formats: Iterable[str]) -> dict[str, str]:
        """Return a hash of each folder's settings, for noticing a change."""
        formats = set(formats)
        return {
            name: sha256(json.dumps(chosen).encode()).hexdigest()[:16]
            for name, entries in self._entries.items()
            if (
                chosen := [
                    s.model_dump(exclude_defaults=True) for _, s in entries if s.format in formats
                ]
            )
        }

    def changed(self, formats: Iterable[str], memory: dict[str, str]) -> list[str]:
        """Return the folders whose settings differ from those in `memory`, and update that."""
        now = self.digests(formats)
        changed = [name for name, digest in now.items() if memory.get(name, digest) != digest]
        memory.update(now)
        return changed


def with_sources(
    lake: Lake, settings: Settings, versions: list[Version]
) -> Iterator[tuple[Version, Source]]:
    """Yield each version ready to be opened, fetching small files' bytes many at a time."""
    contents: dict[str, bytes] = {}
    for place, version in enumerate(versions):
        row = version.row
        if row["location"] is None and row["file_id"] not in contents:
            contents = _contents(lake, [later.row for later in versions[place:]])
        original = Original(row["sha256"], contents.get(row["file_id"]), row["location"])
        opener = partial(original.open, lake.storage)
        yield version, Source(row["name"], settings.of(row), row["modified_time"], opener)


def _contents(lake: Lake, rows: list[dict[str, Any]]) -> dict[str, bytes]:
    wanted, size = [], 0
    for row in rows:
        if row["location"] is None and size < _BYTES_AT_ONCE:
            wanted.append(row)
            size += row["size"]
    batches = ", ".join({str(row["batch"]) for row in wanted})
    chosen = f"batch IN ({batches}) AND {one_of('file_id', (row['file_id'] for row in wanted))}"
    found = look_up(lake, FILES, chosen, ["file_id", "content"])
    return dict(zip(*found.to_pydict().values(), strict=True))
