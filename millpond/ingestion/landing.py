"""Delivery with no broker: files of JSON Lines in the lake's landing folder."""

import os
import time
import uuid
from collections.abc import Sequence
from pathlib import Path


def land(folder: Path, records: Sequence[bytes]) -> None:
    """Put records in a new file, which appears whole or not at all. Names sort by time."""
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.jsonl"
    partial = file.with_name(f".{file.stem}.partial")
    try:
        with partial.open("wb") as output:
            output.writelines(part for record in records for part in (record, b"\n"))
            output.flush()
            os.fsync(output.fileno())
        partial.rename(file)
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":  # The new name, too, must outlast a power cut.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
