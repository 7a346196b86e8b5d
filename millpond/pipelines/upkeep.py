"""Compaction, clustering, expiry and vacuum."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from millpond.core.config import Config
from millpond.core.errors import ConfigError
from millpond.pipelines.conditions import instant
from millpond.pipelines.lake import Lake
from millpond.pipelines.leases import lease
from millpond.pipelines.refine import PROGRESS
from millpond.pipelines.storage import MARKER
from millpond.pipelines.tables import all_tables, find_table
from millpond.pipelines.tables.schema import Table

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_DAY_US = 86_400_000_000
_RETENTION_SECONDS = 7 * 86_400  # Delta's own. A younger table has nothing to vacuum.
_SETTINGS = {
    # Small enough that a query of one asset and day skips most of a table.
    "spark.databricks.delta.optimize.maxFileSize": str(64 * 2**20),
    # Files clustered together to this size are left alone, so upkeep doesn't grow with the lake.
    "spark.databricks.delta.optimize.clustering.mergeStrategy.minCubeSize": str(2**30),
    "spark.databricks.delta.optimize.clustering.mergeStrategy.targetCubeSize": str(2**31),
}


@dataclass(frozen=True)
class Upkeep:
    table: str
    files_before: int
    files_after: int
    rows_expired: int


def maintain(
    config: Config, spark: SparkSession | None = None, say: Callable[[str], None] = lambda _: None
) -> list[Upkeep]:
    """Look after each table in turn. Writers wait for the table in hand; readers never do.

    Vacuum keeps Delta's retention of seven days, so no running query loses its files.
    """
    keep_days = {_expiring(name).name: days for name, days in config.lake.keep_days.items()}
    lake = Lake(config.lake, spark)
    done = []
    for table in filter(lake.exists, all_tables().values()):
        say(f"Looking after {table.name}")
        # A refine takes its own lease before any table's, so this does too.
        with lease(lake.storage, "refine"), lake.writing(table):
            done.append(_look_after(lake, table, keep_days.get(table.name)))
    return done


def _expiring(name: str) -> Table:
    table = find_table(name)
    if table.time is None:
        raise ConfigError(f"lake.keep_days: {name} has no time to expire by. Remove it.")
    return table


def _look_after(lake: Lake, table: Table, keep_days: float | None) -> Upkeep:
    name = lake.sql_name(table)
    detail = lake.spark.sql(f"DESCRIBE DETAIL {name}").collect()[0]
    expired = 0 if keep_days is None else _expire(lake, table, keep_days)
    files = detail["numFiles"]
    if files > 1 or expired:
        if not lake.config.catalog:  # A managed catalog picks its own sizes, and may refuse these.
            for setting, value in _SETTINGS.items():
                lake.spark.conf.set(setting, value)
        if table.cluster and not detail["clusteringColumns"]:
            columns = ", ".join(f"`{column}`" for column in table.cluster)
            lake.spark.sql(f"ALTER TABLE {name} CLUSTER BY ({columns})").collect()
        lake.spark.sql(f"OPTIMIZE {name}").collect()
        files = lake.spark.sql(f"DESCRIBE DETAIL {name}").collect()[0]["numFiles"]
    if time.time() - detail["createdAt"].timestamp() > _RETENTION_SECONDS:
        lake.spark.sql(f"VACUUM {name}").collect()
    return Upkeep(table.name, detail["numFiles"], files, expired)


def _expire(lake: Lake, table: Table, keep_days: float) -> int:
    horizon = int(time.time() * 1e6 - keep_days * _DAY_US)
    old = f"`{table.time}` < {instant(horizon)}"
    if table.layer == "bronze":  # What was never refined is never old.
        refined = lake.storage.read_state(PROGRESS).get("batches", {})
        old += f" AND batch < {refined.get(table.name, 0)}"
    count = lake.read(table).where(old).count()
    if count and table.layer == "bronze":
        lake.storage.write_state(MARKER, {**lake.storage.read_state(MARKER), "expired": True})
    if count:
        lake.delete(table, old)
    return count
