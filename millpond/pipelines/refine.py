"""Bronze to silver and gold, at a cost in proportion to what is new."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from millpond.core.config import Config
from millpond.core.errors import InputError
from millpond.pipelines.lake import Lake
from millpond.pipelines.leases import lease
from millpond.pipelines.load import SCRATCH, Load
from millpond.pipelines.storage import MARKER
from millpond.pipelines.tables import all_tables

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# In order: each is a module of this package with a function `refine(load)`.
STEPS = {
    "readings": "readings and gaps",
    "files.silver": "plant files",
    "parts": "parts and their genealogy",
    "catalogue": "the signal catalogue",
    "cycles": "production cycles",
    "files.images": "images",
    "visits": "visits",
    "rejects": "rejects",
    "health": "the pipeline's health",
    "kpis": "KPIs",
    "alerts": "alerts",
}
PROGRESS = "checkpoints/refine.json"
STEP_FILES = "checkpoints/steps"  # What steps keep beside their tables; a rebuild drops it.


def refine(
    config: Config,
    spark: SparkSession | None = None,
    *,
    rebuild: bool = False,
    forget_expired: bool = False,
    say: Callable[[str], None] = lambda _: None,
) -> Counter[str]:
    """Bring silver and gold up to date with bronze, and return counts of what was done.

    With `rebuild`, empty every derived table first and start from the beginning of bronze.
    """
    lake = Lake(config.lake, spark)
    with lease(lake.storage, "refine"):
        if rebuild:
            if lake.storage.read_state(MARKER).get("expired") and not forget_expired:
                raise InputError(
                    "Part of bronze has expired, so a rebuild would drop that history from silver "
                    "and gold. Add --forget-expired if you mean that."
                )
            lake.storage.write_state(PROGRESS, {"rebuild": True})
        progress = lake.storage.read_state(PROGRESS)
        if progress.pop("rebuild", False):
            say("Emptying silver and gold")
            lake.storage.remove_folder(STEP_FILES)
            for table in all_tables().values():
                if table.derived:
                    lake.delete(table)
        batches = _new_batches(lake, progress.get("batches", {}))
        load = Load(config, lake, batches, progress.get("memory", {}))
        try:
            for step, words in STEPS.items():
                say(f"Refining {words}")
                import_module(f"millpond.pipelines.{step}").refine(load)
        finally:
            lake.storage.remove_folder(SCRATCH)
        refined = {name: new.stop for name, new in batches.items()}
        lake.storage.write_state(PROGRESS, {"batches": refined, "memory": load.memory})
        return load.counts


def _new_batches(lake: Lake, progress: dict[str, int]) -> dict[str, range]:
    """Return the batches to refine by bronze table. A batch's number is its commit's version."""
    batches = {}
    for name, table in all_tables().items():
        if table.layer == "bronze":
            with lake.writing(table):  # So that no numbered batch is still on its way.
                version = lake.version(table)
            stop, start = 0 if version is None else version + 1, progress.get(name, 0)
            batches[name] = range(start if start <= stop else 0, stop)
    return batches
