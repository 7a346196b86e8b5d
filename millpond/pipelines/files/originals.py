"""A file's original bytes in the lake: in its row of bronze if small, else beside the table."""

import hashlib
import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from millpond.pipelines.storage import Storage

# Ten thousand objects take far longer to write and list than one Parquet file that holds them.
INLINE_BYTES = 256 * 1024
_FOLDER = "originals"
_CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class Original:
    """Either `content`, or a `location` under the lake's root that is named by the hash."""

    sha256: str
    content: bytes | None = None
    location: str | None = None

    @contextmanager
    def open(self, storage: Storage) -> Iterator[IO[bytes]]:
        if self.location is None:
            yield io.BytesIO(self.content or b"")
        elif storage.config.on_s3:
            with tempfile.TemporaryFile() as copy:
                storage.s3.download_fileobj(storage.bucket, storage.key(self.location), copy)
                copy.seek(0)
                yield copy
        else:
            with Path(storage.url(self.location)).open("rb") as stream:
                yield stream


def keep(storage: Storage, source: IO[bytes], suffix: str, inline: bool, scratch: str) -> Original:
    """Hash a file and, unless it goes `inline`, copy it into the lake in the same pass."""
    if inline:
        content = source.read()
        return Original(hashlib.sha256(content).hexdigest(), content)
    folder = None if storage.config.on_s3 else Path(storage.url(scratch))
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as drafts, Path(drafts, "copy").open("wb") as copy:
        digest = hashlib.sha256()
        while chunk := source.read(_CHUNK_BYTES):
            digest.update(chunk)
            copy.write(chunk)
        copy.flush()
        sha256 = digest.hexdigest()
        suffix = suffix.lower() if suffix[1:].isalnum() and suffix.isascii() else ""
        location = f"{_FOLDER}/{sha256[:2]}/{sha256}{suffix}"
        if storage.config.on_s3:
            storage.s3.upload_file(copy.name, storage.bucket, storage.key(location))
        else:
            os.fsync(copy.fileno())
            target = Path(storage.url(location))
            target.parent.mkdir(parents=True, exist_ok=True)
            Path(copy.name).replace(target)
    return Original(sha256, location=location)
