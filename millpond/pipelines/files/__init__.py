"""Files that a plant drops into watched folders: into bronze, and from there into silver."""

from millpond.pipelines.files.bronze import ingest

__all__ = ["ingest"]
