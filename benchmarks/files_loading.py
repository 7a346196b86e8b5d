"""Plant files into silver: one large press export beside a bare Spark copy, and many small ones.

Each side runs in a fresh process with its own local Spark, whose start is in its time. CPU
seconds and peak memory are those of the process and its JVM and workers.
"""

import io
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks.harness import FULL, record, usage
from millpond.simulation.files import as_csv, press_table

_START = datetime(2026, 1, 5)
_COPY = """
from millpond.core import jars, spark
rows = spark.session(jars.DELTA).read.csv("drop", header=True)
rows.write.format("delta").save(__import__("os").path.abspath("copy"))
print("silver", flush=True)
input()
"""
_LOAD = """
from millpond.core.config import load
from millpond.pipelines import ingest, refine
config = load()
ingest.ingest(config)
def say(words):
    if "genealogy" in words:  # The step after the one for files.
        print("silver", flush=True)
        input()
refine.refine(config, say=say)
print("gold", flush=True)
input()
"""
_CONFIG = '[[folders]]\npath = "drop"\nformat = "press"\nasset = "acme/aveiro/press1"\n'


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    python_gb: float


def costs(program: str, folder: Path) -> dict[str, Cost]:
    """Run a program, and return what it had used at each stage that it prints."""
    environment = {name: value for name, value in os.environ.items() if name != "SPARK_REMOTE"}
    started, found = time.perf_counter(), {}
    with subprocess.Popen(
        [sys.executable, "-c", program],
        cwd=folder,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        for line in process.stdout or io.StringIO():
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak_gb = int(status.partition("VmHWM:")[2].split()[0]) / 1e6
            found[line.strip()] = Cost(
                time.perf_counter() - started, usage(process.pid)[1], peak_gb
            )
            print(file=process.stdin, flush=True)
    if process.returncode:
        raise RuntimeError("the program failed")
    return found


def one_large(folder: Path, size: int) -> None:
    strokes, start = 100_000, _START
    with (folder / "drop" / "export.csv").open("wb") as export:
        while export.tell() < size:
            rows = as_csv(press_table(start, strokes, seconds=2, seed=export.tell()))
            export.write(rows.partition(b"\n")[2] if export.tell() else rows)
            start += timedelta(seconds=2 * strokes)
        what = f"A {export.tell() / 1e6:,.0f} MB press file"
    copy, load = costs(_COPY, folder)["silver"], costs(_LOAD, folder)
    peer = "Spark CSV-to-Delta copy"
    record(f"{what} to silver, wall", load["silver"].wall, "s", peer, copy.wall, "at most 3x")
    record(f"{what} to silver, CPU", load["silver"].cpu, "s", peer, copy.cpu, "at most 3x")
    record(f"{what} on to KPIs and alerts, CPU", load["gold"].cpu, "s")
    record(f"{what}, peak memory of Python", load["gold"].python_gb, "GB")


def many_small(folder: Path, count: int) -> None:
    strokes = 25
    rows = press_table(_START, strokes * count)
    for number in range(count):
        export = as_csv(rows.slice(4 * strokes * number, 4 * strokes))
        (folder / "drop" / f"{number:05}.csv").write_bytes(export)
    load, what = costs(_LOAD, folder), f"{count:,} press files of 100 rows"
    record(f"{what} to silver, wall", load["silver"].wall, "s", goal="10,000 in 180 s")
    record(f"{what} to silver, CPU", load["silver"].cpu, "s")
    record(f"{what} on to KPIs and alerts, CPU", load["gold"].cpu, "s")


def main() -> None:
    cases = {"large": (one_large, 10**9, 10**8), "small": (many_small, 10_000, 1000)}
    for name in [name for name in cases if name in sys.argv] or cases:
        run, full, quick = cases[name]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / "drop").mkdir()
            (folder / "millpond.toml").write_text(_CONFIG + "settle_seconds = 0\n")
            run(folder, full if FULL else quick)


if __name__ == "__main__":
    main()
