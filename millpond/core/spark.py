"""The Spark session: the caller's where there is one, else a quiet local one."""

from __future__ import annotations

import os
import re
import shlex
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from platformdirs import user_cache_path

from millpond.core import jars
from millpond.core.errors import SetupError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_DELTA_SETTINGS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.databricks.delta.snapshotPartitions": "1",
}
# One thread for each task, as Spark already runs a task on each core.
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
# Up to this many files are listed by the driver, not by a job of their own.
FEW_FILES = 200
# Planning calls many methods a few thousand times, and optimising those costs more than it saves.
_JVM_OPTIONS = (
    "-XX:+UseParallelGC -XX:Tier4InvocationThreshold=100000 -XX:Tier4MinInvocationThreshold=10000 "
    "-XX:Tier4CompileThreshold=200000 -XX:Tier4BackEdgeThreshold=400000"
)
_ALWAYS = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parquet.columnarReaderBatchSize": "1024",  # A row of bronze can be 1 MB.
    "spark.hadoop.parquet.block.size": str(16 * 2**20),  # A row group is read by one task.
    "spark.sql.sources.parallelPartitionDiscovery.threshold": str(FEW_FILES),
    "spark.sql.codegen.cache.maxEntries": "2000",  # One Delta commit nearly fills the default.
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    **{f"spark.executorEnv.{name}": "1" for name in _THREAD_LIMITS},
}


def literal_path(path: str) -> str:
    """Return a path for Spark to read, which would take brackets and stars in it as a pattern."""
    return re.sub(r"[][{}*?\\]", r"\\\g<0>", path)


def session(*packages: str, settings: Mapping[str, str] | None = None) -> SparkSession:
    """Return a session that has these packages (`jars.DELTA`, `jars.KAFKA`, `jars.S3`).

    A notebook's session, Spark Connect (`SPARK_REMOTE`) and spark-submit keep the master, jars
    and settings that they were given. Otherwise a local session starts, which takes further
    settings from `MILLPOND_SPARK="key=value key=value"`.
    """
    jars.spark_jars()
    warnings.filterwarnings("ignore", message=".*pandas.*", module="pyspark.*")
    from pyspark.logger import PySparkLogger
    from pyspark.sql import SparkSession

    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        PySparkLogger.getLogger(name).disabled = True  # They print each error again, as JSON.
    if active := SparkSession.getActiveSession():
        return active
    if {"SPARK_REMOTE", "DATABRICKS_RUNTIME_VERSION"} & os.environ.keys():
        return SparkSession.builder.getOrCreate()
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        return _submitted(packages, settings or {})

    jars.java()
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    given = dict(item.partition("=")[::2] for item in shlex.split(os.getenv("MILLPOND_SPARK", "")))
    builder = SparkSession.builder.config(
        map={**local_settings(*packages), **(settings or {}), **given}
    )
    with _jvm_log() as log:
        try:
            return builder.getOrCreate()
        except Exception as error:
            log.seek(0)
            said = log.read()[-600:].decode(errors="replace").strip() or str(error)[:600]
            raise SetupError(f"Spark did not start (it needs Java 17 or later): {said}") from error


def _submitted(packages: Sequence[str], settings: Mapping[str, str]) -> SparkSession:
    """Return spark-submit's session, filling in only the settings that it was not given."""
    from pyspark import SparkConf, SparkContext
    from pyspark.sql import SparkSession

    SparkContext._ensure_initialized()  # Until it reaches the JVM, a SparkConf is empty.
    given = SparkConf()
    wanted = {**_ALWAYS, **(_DELTA_SETTINGS if jars.DELTA in packages else {}), **settings}
    builder = SparkSession.builder.config(
        map={name: value for name, value in wanted.items() if not given.contains(name)}
    )
    if jars.DELTA not in packages:
        return builder.getOrCreate()
    try:
        spark = builder.getOrCreate()
        spark.sql("SHOW NAMESPACES").collect()  # Loads Delta's catalog.
    except Exception as error:
        if "DeltaCatalog" not in str(error):
            raise
        raise SetupError(f"Give spark-submit --packages {','.join(packages)}") from None
    return spark


def local_settings(*packages: str) -> dict[str, str]:
    """Return the settings of a session on this machine alone."""
    # A JVM can't take jars once started, so it also gets the small ones that are at hand.
    at_hand = [package for package in (jars.DELTA, jars.KAFKA) if jars.folder(package).is_dir()]
    wanted = sorted({*packages, *at_hand})
    classpath = [str(jar) for package in wanted for jar in jars.for_spark(package)]
    return {
        **_ALWAYS,
        "spark.master": "local[*]",
        "spark.app.name": "millpond",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "3g",
        "spark.driver.maxResultSize": "2g",
        "spark.driver.extraClassPath": os.pathsep.join(classpath),
        "spark.driver.defaultJavaOptions": _class_archive_options(jars.DELTA in packages),
        "spark.driver.extraJavaOptions": _JVM_OPTIONS,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
        "spark.sql.warehouse.dir": str(Path(tempfile.gettempdir(), "millpond-warehouse")),
        **(_DELTA_SETTINGS if jars.DELTA in wanted else {}),
    }


def _class_archive_options(for_lake: bool) -> str:
    """Have the JVM keep the classes that it loaded, which takes a third off later starts.

    It checks the archive itself, and writes a new one as it exits if the jars have changed.
    """
    archive = user_cache_path("millpond") / f"spark-{'lake' if for_lake else 'plain'}.jsa"
    with suppress(OSError):  # Without a cache, Spark just starts more slowly.
        archive.parent.mkdir(parents=True, exist_ok=True)
    return f'-XX:+AutoCreateSharedArchive "-XX:SharedArchiveFile={archive}"'


@contextmanager
def _jvm_log() -> Iterator[IO[bytes]]:
    """Point standard output and error at a log while the JVM starts, so that it inherits that."""
    kept = os.environ.get("MILLPOND_SPARK_LOG")
    with Path(kept).open("a+b") if kept else tempfile.TemporaryFile() as log:
        sys.stdout.flush()
        sys.stderr.flush()
        originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        try:
            for descriptor in originals:
                os.dup2(log.fileno(), descriptor)
            yield log
        finally:
            for descriptor, original in originals.items():
                os.dup2(original, descriptor)
                os.close(original)
