"""What the benchmarks share: a clock, peers' environments, and the table of ratios."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
PEERS = ROOT / ".peers"
DATA = Path(os.environ.get("MILLPOND_DATA", ROOT.parent / "shared" / "data"))
FULL = "--full" in sys.argv


@dataclass
class Elapsed:
    """Seconds on the wall, and CPU seconds of this process and the children it waited for."""

    wall: float = 0.0
    cpu: float = 0.0


@contextmanager
def timed() -> Iterator[Elapsed]:
    elapsed = Elapsed()
    wall, cpu = time.perf_counter(), _cpu_seconds()
    yield elapsed
    elapsed.wall, elapsed.cpu = time.perf_counter() - wall, _cpu_seconds() - cpu


def _cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def usage(pid: int) -> tuple[int, float]:
    """Return the resident bytes and CPU seconds of a process and all below it, on Linux."""
    try:
        children = " ".join(f.read_text() for f in Path(f"/proc/{pid}/task").glob("*/children"))
        stat = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return 0, 0.0
    below = [usage(int(child)) for child in children.split()]
    resident = int(stat[21]) * os.sysconf("SC_PAGE_SIZE") + sum(size for size, _ in below)
    own_cpu = sum(map(int, stat[11:15])) / os.sysconf("SC_CLK_TCK")
    return resident, own_cpu + sum(cpu for _, cpu in below)


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def record(
    what: str, ours: float, unit: str, peer: str = "", theirs: float | None = None, goal: str = ""
) -> None:
    """Print a result, and keep it for the table that `python -m benchmarks` prints."""
    beside = "" if theirs is None else f"; {peer}: {figure(theirs)} {unit}"
    print(
        f"{what}: {figure(ours)} {unit}{beside}" + (f" (goal: {goal})" if goal else ""), flush=True
    )
    if path := os.environ.get("MILLPOND_BENCH_RESULTS"):
        with Path(path).open("a") as results:
            print(json.dumps([what, ours, unit, peer, theirs, goal]), file=results)


def peer_python(name: str, *requirements: str, python: str = sys.executable) -> Path:
    """Return the interpreter of a peer that can't share our environment, installing it once."""
    venv = PEERS / name
    interpreter, ready = venv / "bin" / "python", venv / "ready"
    if not ready.exists():
        subprocess.run([python, "-m", "venv", venv], check=True)
        subprocess.run([interpreter, "-m", "pip", "install", "-q", *requirements], check=True)
        ready.touch()
    return interpreter
