"""Large crossed hierarchies through the whole command on Spark, Parquet to Parquet.

    million        a million series with MinT: time and peak memory
    four-million   four million series with default settings
    cores          the speed-up from one core to two, at 200,000 series, for each engine

Name any of these to run them alone. Those sizes and all three need `--full`. Without it the sizes
are a fiftieth, and only the first runs unless another is named.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import FULL, record, timed, usage
from millpond.simulation.sales import HIERARCHY, sales_in_parts

REGIONS, MONTHS, HORIZON = 100, 60, 18
SHRINK = 1 if FULL else 50
OPTIONS = {"time": "date", "value": "revenue", "hierarchy": HIERARCHY, "horizon": HORIZON}


def write_sales(folder: Path, series: int) -> Path:
    folder.mkdir()
    for number, part in enumerate(sales_in_parts(series // REGIONS, REGIONS, MONTHS)):
        pq.write_table(part, folder / f"{number}.parquet")
    return folder


def check_sums(out: Path) -> None:
    sums: Counter[str] = Counter()
    with pq.ParquetFile(out / "forecast.parquet") as file:
        for batch in file.iter_batches(1_000_000, columns=["level", "forecast"]):
            levels = pa.table(batch).group_by("level").aggregate([("forecast", "sum")])
            sums.update(dict(zip(*levels.to_pydict().values(), strict=True)))
    assert len(sums) == 6, "a level is missing"
    assert max(sums.values()) / min(sums.values()) < 1 + 1e-9, "the levels don't add up"


def whole_command(scratch: Path, series: int, method: str, minutes: int, memory: str) -> None:
    source = write_sales(scratch / "sales", series)
    options = OPTIONS | {"reconcile": method, "engine": "spark", "format": "parquet"}
    command = [sys.executable, "-m", "millpond", "forecast", source, "--out", scratch]
    command += [f"--{name}={value}" for name, value in options.items()]
    started, peak = time.perf_counter(), np.zeros(2)
    with subprocess.Popen(command) as run:
        while run.poll() is None:
            peak = np.maximum(peak, usage(run.pid))
            time.sleep(0.2)
    seconds = time.perf_counter() - started
    assert run.returncode == 0
    check_sums(scratch)
    what = f"Forecast and {method} on Spark, {series:,} series"
    record(f"{what}: time", seconds / 60, "min", goal=f"under {minutes}" if FULL else "")
    record(f"{what}: peak memory", peak[0] / 1e9, "GB", goal=memory if FULL else "")
    record(f"{what}: CPU", peak[1] / 60, "CPU min")


def cores(scratch: Path) -> None:
    series, mine = 200_000 // SHRINK, sorted(os.sched_getaffinity(0))
    write_sales(scratch / "warm", series // 10)
    write_sales(scratch / "sales", series)
    for engine in ("spark", "local"):
        seconds = []
        for count in (1, 2):
            command = ["taskset", "-c", ",".join(map(str, mine[:count])), sys.executable, "-m"]
            command += ["benchmarks.forecast_scale", "--pinned", engine, scratch]
            seconds.append(float(subprocess.check_output(command).split()[-1]))
            check_sums(scratch)
        what = f"Forecast, {series:,} series, {engine} engine"
        record(f"{what}: two cores", seconds[1], "s", "one core", seconds[0], "1.8×")
        record(f"{what}: speed-up", seconds[0] / seconds[1], "×", goal="1.8")


def pinned(engine: str, scratch: Path) -> None:
    """Run the command on a tenth of the series to warm up, and print the seconds for them all."""
    from millpond.cli.forecast import command

    options = OPTIONS | {"hierarchy": [HIERARCHY], "engine": engine}
    for name in ("warm", "sales"):
        with timed() as elapsed:
            command(str(scratch / name), **options, format="parquet", out=scratch)
    print(elapsed.wall)


PARTS = {
    "million": lambda at: whole_command(at, 1_000_000 // SHRINK, "mint", 20, "under 8"),
    "four-million": lambda at: whole_command(at, 4_000_000 // SHRINK, "mint-robust", 90, ""),
    "cores": cores,
}


def main() -> None:
    named = [word for word in sys.argv[1:] if word != "--full"]
    if named[:1] == ["--pinned"]:
        pinned(named[1], Path(named[2]))
        return
    if set(named) - PARTS.keys():
        sys.exit(__doc__)
    for name in named or (PARTS if FULL else ["million"]):
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](Path(scratch))


if __name__ == "__main__":
    main()
