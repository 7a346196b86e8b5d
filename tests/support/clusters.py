"""Spark as it runs in a plant: spark-submit, a standalone cluster and a Connect server."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from millpond.core import jars
from tests.support.machine import free_port, wait_for_port

QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def spark_environment():
    """The environment of an activated venv, with no session of the tests' own in it."""
    left_out = ("SPARK_REMOTE", "SPARK_CONNECT_MODE_ENABLED")
    return {name: value for name, value in os.environ.items() if name not in left_out} | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "SPARK_HOME": str(jars.spark_jars().parent),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        "JDK_JAVA_OPTIONS": QUICK_JVM,
    }


def spark_submit(*arguments, delta=False):
    """Return the command line. The jars come from the cache, so no registry is asked."""
    command = [jars.spark_jars().with_name("bin") / "spark-submit"]
    command += ["--conf", "spark.ui.enabled=false", "--conf", "spark.sql.shuffle.partitions=4"]
    if delta:
        command += ["--jars", ",".join(map(str, jars.for_spark(jars.DELTA)))]
    return [*command, *arguments]


@contextmanager
def running(command, log, **options):
    """Run a command in a process group of its own, and end that group afterwards."""
    with log.open("a") as output:
        options = {"env": spark_environment(), "stdout": output, "stderr": output, **options}
        process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def standalone_cluster(folder):
    """Yield the master's URL and two worker processes, each with one core."""
    port, log = free_port(), folder / "cluster.log"
    url = f"spark://127.0.0.1:{port}"

    def daemon(name, *arguments):
        spark_class = jars.spark_jars().with_name("bin") / "spark-class"
        main = f"org.apache.spark.deploy.{name.lower()}.{name}"
        address = ["--host", "127.0.0.1", "--webui-port", "0"]
        environment = spark_environment() | {
            "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"
        }
        return running([spark_class, main, *address, *arguments], log, env=environment)

    with ExitStack() as stack:
        stack.enter_context(daemon("Master", "--port", str(port)))
        wait_for_port(port)
        sizes = ["--cores", "1", "--memory", "1g", "--work-dir"]
        yield url, [stack.enter_context(daemon("Worker", *sizes, folder / w, url)) for w in "ab"]


def executors_of(worker):
    """Return the process ids of a worker's executors."""
    lists = Path(f"/proc/{worker.pid}/task").glob("*/children")
    ids = [int(child) for children in lists for child in children.read_text().split()]
    return [pid for pid in ids if b"ExecutorBackend" in Path(f"/proc/{pid}/cmdline").read_bytes()]


@contextmanager
def connect_server(folder):
    """Yield the URL of a Spark Connect server that has Delta."""
    port = free_port()
    settings = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.databricks.delta.snapshotPartitions": 1,
        "spark.sql.session.timeZone": "Asia/Kolkata",  # Results must not depend on it.
    }
    command = spark_submit(
        *(part for name, value in settings.items() for part in ("--conf", f"{name}={value}")),
        *("--driver-class-path", ":".join(map(str, jars.for_spark(jars.DELTA)))),
        *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"),
    )
    with running(command, folder / "connect.log", cwd=folder):
        wait_for_port(port)
        yield f"sc://127.0.0.1:{port}"
