"""Reading and writing the lake's tables with Spark. Each write is one commit, under a lease."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING

import pyarrow as pa

from millpond.core import jars
from millpond.core.config.lake import LakeConfig
from millpond.core.spark import FEW_FILES, literal_path, session
from millpond.pipelines.leases import lease
from millpond.pipelines.reader import LakeReader
from millpond.pipelines.spilling import Mapper, spill, spill_partition
from millpond.pipelines.storage import Storage
from millpond.pipelines.tables.schema import Table, spark_schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    type Rows = DataFrame | pa.Table

_PROPERTIES = {
    # Databricks turns these on, and the web page reads the Parquet files as they are.
    "delta.enableDeletionVectors": "false",
    # A checkpoint costs as much as five small commits, and the default is one in ten.
    "delta.checkpointInterval": "40",
    "delta.logRetentionDuration": "interval 7 days",  # As long as vacuum keeps the files.
}
_SMALL_BYTES, _MOST_SMALL_FILES = 4 * 2**20, 50
_COMPACTION = {
    "spark.databricks.delta.autoCompact.enabled": "true",
    # Still small, as a late message rewrites the file that it belongs in.
    "spark.databricks.delta.autoCompact.maxFileSize": str(2 * _SMALL_BYTES),
}
_FEWEST_ROWS_A_FILE = 100_000  # Small loads come every few seconds, and each should add one file.


class Lake:
    """The tables in a folder, on S3 or in a catalog. Spark starts when first needed.

    A table comes into being with its first write, and reads as empty until then. Rows to write
    may lack columns, which become null. `within` and `where` are Spark SQL conditions.
    """

    def __init__(self, config: LakeConfig, spark: SparkSession | None = None) -> None:
        self.config = config
        self.storage = Storage(config)
        self.storage.check_format()
        self.packages = [jars.DELTA, *([jars.S3] if config.on_s3 else [])]
        self._given = spark

    @cached_property
    def spark(self) -> SparkSession:
        return self._given or session(*self.packages, settings=self.storage.spark_settings())

    @cached_property
    def reader(self) -> LakeReader:
        return LakeReader(self.config)

    def sql_name(self, table: Table) -> str:
        if self.config.catalog:
            return f"`{self.config.catalog}`.{table.name}"
        return "delta.`{}`".format(self.storage.table_url(table).replace("`", "``"))

    def version(self, table: Table) -> int | None:
        """Return the number of the table's newest commit, or None before its first."""
        if not self.config.catalog:
            opened = self.reader.open(table)
            return None if opened is None else opened.version()
        if not self.spark.catalog.tableExists(self.sql_name(table)):
            return None
        history = self.spark.sql(f"DESCRIBE HISTORY {self.sql_name(table)} LIMIT 1")
        return int(history.collect()[0]["version"])

    def exists(self, table: Table) -> bool:
        return self.version(table) is not None

    def read(self, table: Table) -> DataFrame:
        """Return the table as it is now. Later commits don't change the result."""
        if (version := self.version(table)) is None:
            return self.spark.createDataFrame([], table.spark_schema)
        if files := self._few_plain_files(table):
            return self.spark.read.schema(table.spark_schema).parquet(*map(literal_path, files))
        reader = self.spark.read.format("delta").option("versionAsOf", version)
        if self.config.catalog:
            return reader.table(self.sql_name(table))
        return reader.load(self.storage.table_url(table))

    def append(self, table: Table, rows: Rows) -> None:
        self._write(table, rows, "append")

    def insert_new(self, table: Table, rows: Rows, within: str = "true") -> None:
        """Add one row for each key that the table lacks. `within` says where to look for keys.

        Rows are computed twice, so they should be staged. Keys seldom repeat, and counting their
        hashes spares the rows a shuffle, which would also lose their order in time.
        """
        from pyspark.sql import functions as F

        with self.writing(table):
            fresh, key = self._frame(table, rows), list(table.key)
            known = self.read(table).where(within).select(*key)
            hashes = known.union(fresh.select(*key)).select(F.xxhash64(*key).alias("hash"))
            ((total, distinct),) = hashes.agg(F.count("*"), F.count_distinct("hash")).collect()
            if total == distinct:
                self.append(table, fresh.coalesce(total // _FEWEST_ROWS_A_FILE + 1))
            else:
                self.append(table, fresh.dropDuplicates(key).join(known, key, "left_anti"))

    def land(self, table: Table, rows: DataFrame, within: str | None = None) -> None:
        """Add rows to a bronze table as its next `batch`; given `within`, as `insert_new` does.

        They then outlast a power cut, so the caller may let go of their source.
        """
        from pyspark.sql import functions as F

        with self.writing(table):
            batch = 0 if (version := self.version(table)) is None else version + 1
            stamped = rows.withColumn("batch", F.lit(batch))
            if within is None:
                self.append(table, stamped)
            else:
                self.insert_new(table, stamped, within)
            if not self.config.catalog:
                self.storage.flush_commits(table, batch)

    def replace(self, table: Table, rows: Rows, where: str | None = None) -> None:
        """Put rows in the place of all those for which `where` holds, or of the whole table."""
        with self.writing(table):
            if not self._has_rows(table, where or "true"):
                self.append(table, rows)
            elif where is None:
                self._write(table, rows, "overwrite")
            else:
                self._write(table, rows, "overwrite", replaceWhere=where)

    def merge(
        self, table: Table, rows: Rows, remove: DataFrame | None = None, within: str = "true"
    ) -> None:
        """Insert or update rows by key, and delete the keys in `remove` that `rows` lacks.

        Keys in `rows` must be distinct and not null. `within` says where old rows can be.
        """
        from pyspark.sql import functions as F

        with self.writing(table):
            if not self._has_rows(table, within):
                self.append(table, rows)
                return
            changes = self._frame(table, rows).withColumn("_gone", F.lit(False))
            if remove is not None:
                gone = remove.select(*table.key).distinct()
                gone = gone.join(changes, list(table.key), "left_anti")
                gone = table.conform(gone).withColumn("_gone", F.lit(True))
                changes = changes.unionByName(gone)
            # Renamed, so that the bare names in `within` are the table's.
            changes = changes.toDF(*(f"new_{name}" for name in changes.columns))
            view = f"changes_{uuid.uuid4().hex}"
            changes.createTempView(view)
            same_key = " AND ".join(f"`{name}` = new_{name}" for name in table.key)
            self.spark.sql(f"""
                MERGE INTO {self.sql_name(table)} USING {view} ON {same_key} AND ({within})
                WHEN MATCHED AND new__gone THEN DELETE
                WHEN MATCHED THEN UPDATE SET {", ".join(f"`{n}` = new_{n}" for n in table.names)}
                WHEN NOT MATCHED AND NOT new__gone
                THEN INSERT ({", ".join(f"`{n}`" for n in table.names)})
                VALUES ({", ".join(f"new_{n}" for n in table.names)})""").collect()
            self.spark.catalog.dropTempView(view)

    def delete(self, table: Table, where: str = "true") -> None:
        with self.writing(table):
            if self._has_rows(table, where):
                self.spark.sql(f"DELETE FROM {self.sql_name(table)} WHERE {where}").collect()

    def stage(self, rows: DataFrame, folder: str) -> DataFrame:
        """Compute rows once, into a folder of the lake that the caller removes afterwards.

        Files rather than a cache: they outlive an executor, and serverless Spark has no cache.
        """
        url = self.storage.url(f"{folder}/{uuid.uuid4().hex}")
        rows.write.parquet(url)
        return self.spark.read.schema(rows.schema).parquet(literal_path(url))

    def stage_mapped(
        self, rows: DataFrame, function: Mapper, schema: pa.Schema, folder: str
    ) -> DataFrame:
        """Compute a function of each partition's batches once, into exactly this folder.

        Workers write the files themselves where they can, at a quarter of the JVM's cost.
        """
        url = self.storage.url(folder)
        if self.config.on_s3 or self.config.catalog:  # Only Spark may have the keys to it.
            rows.mapInArrow(function, spark_schema(schema)).write.parquet(url)
        else:
            spill(self.storage, f"{folder}/none.parquet", [], schema)
            writing = partial(spill_partition, function, schema, self.storage, folder)
            rows.mapInArrow(writing, "none int").collect()
        return self.spark.read.schema(spark_schema(schema)).parquet(literal_path(url))

    @contextmanager
    def writing(self, table: Table) -> Iterator[None]:
        """Be the only writer of a table. All derived tables share the lease of a refine."""
        self.storage.check_format(create=True)
        with lease(self.storage, "refine" if table.derived else table.name):
            yield

    def _has_rows(self, table: Table, where: str) -> bool:
        """Worth asking first: an append costs a fraction of a commit that may remove rows."""
        return self.exists(table) and not self.read(table).where(where).isEmpty()

    def _few_plain_files(self, table: Table) -> list[str]:
        """Return the Parquet files of a small local table, where those are all there is to it.

        Spark takes over a second to replay a Delta log, which pays only by skipping many files.
        """
        if self.config.catalog or self.config.on_s3:
            return []
        opened = self.reader.open(table)
        if opened is None or opened.protocol().min_reader_version > 1:
            return []
        files = opened.file_uris()
        return files if len(files) <= FEW_FILES else []

    @contextmanager
    def _compacting(self, table: Table) -> Iterator[None]:
        """Have Delta merge small files after this write, if following a stream has left many.

        As a property of the table, it would do so after every write of a new session.
        """
        opened = None if self.config.catalog else self.reader.open(table)
        is_due = False
        if opened is not None and len(opened.file_uris()) >= _MOST_SMALL_FILES:
            sizes = pa.table(opened.get_add_actions())["size_bytes"].to_numpy()
            is_due = (sizes < _SMALL_BYTES).sum() >= _MOST_SMALL_FILES
        with ExitStack() as afterwards:
            for name, value in _COMPACTION.items() if is_due else ():
                self.spark.conf.set(name, value)
                afterwards.callback(self.spark.conf.unset, name)
            yield

    def _frame(self, table: Table, rows: Rows) -> DataFrame:
        if isinstance(rows, pa.Table) and not rows.num_rows:  # Spark Connect can't send these.
            rows = self.spark.createDataFrame([], table.spark_schema)
        frame = self.spark.createDataFrame(rows) if isinstance(rows, pa.Table) else rows
        return table.conform(frame)

    def _write(self, table: Table, rows: Rows, mode: str, **options: str) -> None:
        writer = self._frame(table, rows).write.format("delta").mode(mode).options(**options)
        with self.writing(table), self._compacting(table):
            if not self.exists(table):
                writer = writer.options(**_PROPERTIES)
            if self.config.catalog:
                self.spark.sql(f"CREATE SCHEMA IF NOT EXISTS `{self.config.catalog}`.{table.layer}")
                writer.saveAsTable(self.sql_name(table))
            else:
                writer.save(self.storage.table_url(table))
