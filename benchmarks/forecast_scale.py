"""A large crossed hierarchy through the whole command on Spark: time and memory.

`--full` takes a million series, and `--series N` any other number.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import FULL, record, usage
from millpond.simulation.sales import HIERARCHY, sales_in_parts

REGIONS, MONTHS, HORIZON = 100, 60, 18


def main() -> None:
    series = 1_000_000 if FULL else 20_000
    if "--series" in sys.argv:
        series = int(sys.argv[sys.argv.index("--series") + 1])
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "sales")
        source.mkdir()
        for number, part in enumerate(sales_in_parts(series // REGIONS, REGIONS, MONTHS)):
            pq.write_table(part, source / f"{number}.parquet")
        command = [sys.executable, "-m", "millpond", "forecast", source, "--hierarchy", HIERARCHY]
        command += f"--time date --value revenue --horizon {HORIZON} --engine spark".split()
        command += ["--reconcile", "mint"]
        started, peak = time.perf_counter(), np.zeros(2)
        with subprocess.Popen([*command, "--format", "parquet", "--out", scratch]) as run:
            while run.poll() is None:
                peak = np.maximum(peak, usage(run.pid))
                time.sleep(0.2)
        seconds = time.perf_counter() - started
        assert run.returncode == 0
        rows = pq.read_table(Path(scratch, "forecast.parquet"), columns=["level", "forecast"])
        sums = rows.group_by("level").aggregate([("forecast", "sum")])["forecast_sum"]
        assert pc.max(sums).as_py() / pc.min(sums).as_py() < 1 + 1e-9, "the levels don't add up"
    what = f"Forecast and MinT on Spark, {series:,} series"
    record(f"{what}: time", seconds / 60, "min", goal="under 20 for a million")
    record(f"{what}: peak memory", peak[0] / 1e9, "GB", goal="under 8 for a million")
    record(f"{what}: CPU", peak[1] / 60, "CPU min")


if __name__ == "__main__":
    main()
