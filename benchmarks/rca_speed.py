"""In one process: a whole analysis beside LightGBM + SHAP, and the command on a small file.

python -m benchmarks.rca_speed [--full]
"""

import subprocess
import sys
import tempfile

import pyarrow as pa

from benchmarks import rca_peer
from benchmarks.harness import DATA, FULL, record, timed
from millpond import rca
from millpond.core.tables import read_table
from millpond.simulation.traps import FAIL, TARGET, TRAPS, simulate_trap


def compare(what: str, tables: list[pa.Table], target: str = TARGET, fail: str = FAIL) -> None:
    """Both sides start from the same Arrow table, on one thread, and take turns."""
    ours = theirs = 0.0
    for table in tables:
        with timed() as elapsed:
            rca.analyze(table, target, fail)
        ours += elapsed.cpu / len(tables)
        with timed() as elapsed:
            rca_peer.rank_features(table, target, fail)
        theirs += elapsed.cpu / len(tables)
    record(f"RCA in process: {what}", ours, "CPU s", rca_peer.NAME, theirs, "3 times faster")


def main() -> None:
    tables = [simulate_trap(name, seed=0).table for name in TRAPS]
    rca.analyze(tables[0], TARGET, FAIL)  # Imports are left out on both sides.
    compare("10,000 parts x 100", tables)
    parts = 500_000 if FULL else 100_000
    compare(f"{parts:,} parts x 100", [simulate_trap("linear effect", 0, parts).table])
    if (secom := DATA / "secom.csv.gz").exists():
        compare("SECOM, 1,567 parts x 590", [read_table(secom)] * 3, "result", "fail")
        with tempfile.TemporaryDirectory() as out, timed() as elapsed:
            command = ["rca", secom, "--target", "result", "--out", out]
            subprocess.run(
                [sys.executable, "-m", "millpond", *command], check=True, capture_output=True
            )
        print(f"  the command took {elapsed.cpu:.2f} CPU s")
        record("RCA: the whole command on SECOM", elapsed.wall, "s", goal="under 3")


if __name__ == "__main__":
    main()
