"""Which files of the watched folders are new and complete, and what becomes of them afterwards."""

import logging
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from millpond.core.config.files import FolderConfig

log = logging.getLogger(__name__)

# Hidden files, Office's locks, Windows' thumbnails, and the names that uploads have while they run.
_PASSED_OVER = re.compile(
    r"^(\.|~\$|thumbs\.db$|desktop\.ini$)|(~|\.(tmp|temp|part|partial|filepart|crdownload|lock))$",
    re.IGNORECASE,
)
_WAITS = 3  # A file that is still growing after this many waits is left for the next ingest.


@dataclass(frozen=True)
class Found:
    """A file as it was seen. Its `signature` changes with any write to it."""

    folder: FolderConfig
    path: Path
    name: str
    status: os.stat_result

    @property
    def signature(self) -> str:
        return _signature(self.status)

    @property
    def age_seconds(self) -> float:
        """Time since its last change. A copy can bring an old mtime along, but not a ctime."""
        return time.time() - max(self.status.st_mtime, self.status.st_ctime)

    @property
    def is_cleared_away(self) -> bool:
        return self.folder.delete or self.folder.move_to is not None

    def is_unchanged(self) -> bool:
        try:
            return _signature(self.path.stat()) == self.signature
        except OSError:
            return False


class Watcher:
    """Remembers each file's signature, when that was first seen, and whether it was dealt with.

    This only saves work: with `state` lost, files are hashed again and found to be in bronze.
    """

    def __init__(self, folders: Sequence[FolderConfig], lake: Path, state: dict[str, Any]) -> None:
        self.folders = folders
        self.state = state
        # A folder inside another belongs to its own entry, and our own files are never input.
        archives = [folder.move_to for folder in folders if folder.move_to]
        self._apart = {path.resolve() for path in [lake, *archives, *(f.path for f in folders)]}

    def complete_files(self, wait: bool) -> tuple[list[Found], int]:
        """Return the files to load, and the number that are still being written."""
        for _ in range(_WAITS if wait else 0):
            longest = max(map(self._seconds_to_settle, self._new_files()), default=0)
            if longest <= 0:
                break
            time.sleep(longest)
        new = self._new_files()
        complete = [found for found in new if self._seconds_to_settle(found) <= 0]
        return complete, len(new) - len(complete)

    def mark_done(self, found: Found) -> None:
        self.state[_key(found)] = [found.signature, None]

    def seconds_unchanged(self, found: Found) -> float:
        return max(found.age_seconds, self._seconds_watched(found))

    def _seconds_watched(self, found: Found) -> float:
        return float(time.time() - self.state[_key(found)][1])

    def _seconds_to_settle(self, found: Found) -> float:
        # A share's clock may be wrong, so a file that will be removed is timed by ours alone.
        timer = self._seconds_watched if found.is_cleared_away else self.seconds_unchanged
        return found.folder.settle_seconds - timer(found)

    def _new_files(self) -> list[Found]:
        before, self.state, new = self.state, {}, []
        taken = set()
        for folder in self.folders:
            for found in self._files_in(folder):
                if found.path in taken:
                    continue  # An earlier entry's pattern fits it too.
                taken.add(found.path)
                key = _key(found)
                signature, since = before.get(key, (None, None))
                self.state[key] = [
                    found.signature,
                    since if signature == found.signature else time.time(),
                ]
                if self.state[key][1] is not None:
                    new.append(found)
        return new

    def _files_in(self, folder: FolderConfig) -> Iterator[Found]:
        def warn(error: OSError) -> None:
            _warn_once(f"{error.filename} can't be watched: {error.strerror}.")

        for parent, folders, names in folder.path.walk(on_error=warn):
            folders[:] = [
                name
                for name in sorted(folders)
                if not name.startswith(".") and (parent / name).resolve() not in self._apart
            ]
            below = parent.relative_to(folder.path).parts
            for bare in sorted(names):
                name = os.fsencode("/".join([*below, bare])).decode(errors="backslashreplace")
                if _PASSED_OVER.search(bare) or not folder.takes(name):
                    continue
                try:
                    status = (parent / bare).stat()
                except OSError:
                    continue  # Gone since the listing, or a link to nothing.
                if stat.S_ISREG(status.st_mode):
                    yield Found(folder, parent / bare, name, status)


def clear_away(found: Found) -> bool:
    """Move or delete a file that is safe in the lake, if so configured. False if it changed."""
    # An exporter may have opened an empty file, and still be waiting for its data.
    if not found.is_cleared_away or not found.status.st_size:
        return True
    if not found.is_unchanged():
        return False
    try:
        if found.folder.move_to is None:
            found.path.unlink()
            return True
        target = first = found.folder.move_to / found.path.relative_to(found.folder.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        repeat = 1
        while target.exists():
            target = first.with_stem(f"{first.stem}.{(repeat := repeat + 1)}")
        shutil.move(found.path, target)
    except OSError as error:
        log.warning("%s is loaded, but can't be cleared away: %s.", found.path, error.strerror)
    return True


@lru_cache(maxsize=1000)
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _key(found: Found) -> str:
    return "\n".join([found.folder.name, found.folder.format, found.folder.encoding, found.name])


def _signature(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
