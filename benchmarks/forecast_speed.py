"""The whole command, CSV to CSV, beside statsforecast.

The peer would take hours, so it runs on a sample, and its time after imports is multiplied up.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.forecast_peers import STATSFORECAST, run_peer
from benchmarks.harness import FULL, Elapsed, record, timed
from millpond.core.tables import write_table
from millpond.simulation.sales import sales

SERIES, HORIZON = 100_000 if FULL else 20_000, 18
# The peer's model for each preset, the series it is timed on, and the goal.
PEERS = {"default": ("AutoETS", 400, "30×"), "fast": ("DynamicOptimizedTheta", 2_000, "8×")}


def ledger(series: int) -> pa.Table:
    """Return simulated series in the peer's layout. It needs a row for every month of each."""
    table = sales(series // 20, 20).to_pandas(date_as_object=False)
    wide = table.pivot(index=["product", "region"], columns="date", values="revenue").fillna(0)
    ids = pa.array([f"{product} {region}" for product, region in wide.index])
    columns = {
        "ds": np.tile(wide.columns.to_numpy("M8[D]"), len(wide)),
        "y": wide.to_numpy().ravel(),
    }
    return pa.table({"unique_id": ids.take(np.arange(len(wide)).repeat(wide.shape[1])), **columns})


def command(source: Path, *options: str) -> Elapsed:
    line = [sys.executable, "-m", "millpond", "forecast", source, "--out", source.parent, *options]
    line += f"--time ds --value y --keys unique_id --horizon {HORIZON}".split()
    with timed() as elapsed:
        subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
    return elapsed


def file_to_file(scratch: Path) -> None:
    table, source, sample = ledger(SERIES), scratch / "all.csv", scratch / "sample.csv"
    write_table(table, source)
    write_table(table[:6_000], sample)
    command(sample)  # Compiles the kernels, as the first run after an install does.
    record("Forecast, 100 series, whole command", command(sample).cpu, "CPU s")
    ids = table["unique_id"].unique()
    for preset, (model, count, goal) in PEERS.items():
        chosen = ids[:: len(ids) // (count if FULL else count // 2)]
        write_table(table.filter(pc.is_in(table["unique_id"], chosen)), sample)
        theirs = run_peer("statistical.py", sample, scratch / "peer.csv", model, HORIZON, 12, "MS")
        ours = command(source, "--preset", preset)
        what = f"Forecast, {len(ids):,} series, {preset} preset"
        peer = f"{STATSFORECAST} {model}, scaled from {len(chosen):,} series"
        record(what, ours.cpu, "CPU s", peer, theirs * len(ids) / len(chosen), goal)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        file_to_file(Path(folder))
