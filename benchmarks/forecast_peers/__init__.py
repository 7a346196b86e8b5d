"""The forecasting peers, which need an older pandas and so run in an environment of their own."""

import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import peer_python

STATSFORECAST, HIERARCHICAL = "statsforecast 2.1.1", "hierarchicalforecast 1.5.3"


def run_peer(script: str, *arguments: object) -> float:
    """Run one of the scripts in this folder, and return the CPU seconds that it reports."""
    pins = [name.replace(" ", "==") for name in (STATSFORECAST, HIERARCHICAL)]
    base = shutil.which("python3.14") or sys.executable
    python = peer_python("statsforecast", *pins, "pyarrow", python=base)
    command = [python, Path(__file__).with_name(script), *map(str, arguments)]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[-1])
