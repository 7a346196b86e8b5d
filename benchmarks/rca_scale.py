"""From silver.visits in Delta to report.html on a wide line, and the gain from a second core.

python -m benchmarks.rca_scale [--full] [--parts N] [--speed-up-parts N]

Each part has 15,000 measurements, and 0 parts leaves a run out. --full takes 3 billion, and needs
about 10 GB in the temporary folder. Each run is the command `millpond rca` in a fresh process.
The JVM, which here is the executor too, gets a heap of 2 GB unless MILLPOND_SPARK is set.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pyarrow as pa
from deltalake import convert_to_deltalake

from benchmarks.harness import FULL, ROOT, record, timed, usage
from benchmarks.rca_line import CAUSE, TARGET, Line
from millpond.cli.main import main as millpond
from millpond.core import jars
from millpond.core.spark import session

STATIONS, SENSORS = 100, 150
REAL_LINE = 30e9  # measurements


def write_lake(folder: Path, parts: int, stations: int = STATIONS) -> Line:
    line = Line(parts, stations, SENSORS, effect=0.06 if parts >= 20_000 else 0.5)
    table = folder / "lake" / "silver" / "visits"
    with timed() as elapsed:
        line.write_visits(table)
        convert_to_deltalake(table)
    (folder / "millpond.toml").write_text('[lake]\npath = "lake"\n')
    size = sum(file.stat().st_size for file in table.iterdir()) / 1e9
    print(f"  {line.measurements:,} measurements, {size:.2f} GB, written in {elapsed.wall:.0f} s")
    return line


def analyze(folder: Path) -> None:
    config, out = str(folder / "millpond.toml"), str(folder / "out")
    millpond(["rca", "--config", config, "--target", TARGET, "--out", out])
    first = next(csv.DictReader(Path(out, "causes.csv").read_text("utf-8-sig").splitlines()))
    assert (first["feature"], first["verdict"]) == (CAUSE, "supported"), first
    assert CAUSE in Path(out, "report.html").read_text()


def measure(folder: Path, warm_up: Path | None = None) -> None:
    """Run the command here, and leave its figures in the folder."""
    start, peaks = time.perf_counter(), {"all": 0, "driver": 0}
    parent = lambda _: [pa.record_batch({"pid": [os.getppid()]})]  # noqa: E731
    workers = session(jars.DELTA).range(1).coalesce(1).mapInArrow(parent, "pid long").first()[0]

    def watch() -> None:
        while True:
            theirs, total = usage(workers)[0], usage(os.getpid())[0]
            peaks.update(all=max(peaks["all"], total), driver=max(peaks["driver"], total - theirs))
            time.sleep(1)

    threading.Thread(target=watch, daemon=True).start()
    if warm_up:
        analyze(warm_up)
        start = time.perf_counter()
    analyze(folder)
    figures = {"seconds": time.perf_counter() - start, "cpu": usage(os.getpid())[1], **peaks}
    (folder / "figures.json").write_text(json.dumps(figures))


def in_fresh_process(cores: int, folder: Path, *warm_up: Path) -> dict[str, float]:
    pinned = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    command = [sys.executable, "-m", "benchmarks.rca_scale", "--measure", folder, *warm_up]
    subprocess.run(
        ["taskset", "-c", pinned, *command], cwd=ROOT, check=True, stdout=subprocess.PIPE
    )
    return json.loads((folder / "figures.json").read_text())


def rate(folder: Path, parts: int) -> None:
    """The extrapolation is linear, though past 60,000 parts the sample stops growing."""
    line = write_lake(folder, parts)
    found = in_fresh_process(2, folder)
    seconds, what = found["seconds"], f"RCA, silver to report, {line.measurements:,} measurements"
    print(f"  {seconds:.0f} s and {found['cpu']:.0f} CPU s, with start-up")
    record(f"{what}: rate", line.measurements / seconds / 1e6, "million a second")
    if line.measurements >= REAL_LINE / 100:  # A smaller run is mostly start-up.
        minutes = seconds / 60 * REAL_LINE / line.measurements
        record(f"{what}: 30 billion, extrapolated", minutes, "minutes", goal="under 60")
    record(f"{what}: the driver and its JVM", found["driver"] / 1e9, "GB", goal="under 4")
    record(f"{what}: with the Python workers", found["all"] / 1e9, "GB")


def speed_up(folder: Path, parts: int) -> None:
    line = write_lake(folder / "timed", parts)
    write_lake(folder / "warm", min(parts, 20_000), stations=8)
    two, one = (in_fresh_process(n, folder / "timed", folder / "warm")["seconds"] for n in (2, 1))
    what = f"RCA, silver to report, {line.measurements:,} measurements: two cores"
    record(what, two, "s", "one core", one, "1.8 times faster")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--parts", type=int, default=200_000 if FULL else 1_000)
    parser.add_argument("--speed-up-parts", type=int, default=30_000 if FULL else 0)
    parser.add_argument("--measure", type=Path, nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ.pop("SPARK_REMOTE", None)
    os.environ.setdefault("MILLPOND_SPARK", "spark.driver.memory=2g")
    if options.measure:
        measure(*options.measure)
        return
    for run, parts in ((rate, options.parts), (speed_up, options.speed_up_parts)):
        with tempfile.TemporaryDirectory() as folder:
            if parts:
                run(Path(folder), parts)


if __name__ == "__main__":
    main()
