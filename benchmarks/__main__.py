"""Run every benchmark, or those whose names start as given, and print one table of ratios."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import FULL, ROOT, figure
from millpond.cli.console import print_table


def main() -> None:
    wanted = tuple(word for word in sys.argv[1:] if word != "--full") or ("",)
    names = [path.stem for path in sorted(Path(__file__).parent.glob("[a-z]*_*.py"))]
    failed, began = [], time.monotonic()
    with tempfile.NamedTemporaryFile("r") as results:
        environment = {**os.environ, "MILLPOND_BENCH_RESULTS": results.name}
        for name in (name for name in names if name.startswith(wanted)):
            print(f"== {name}, at {(time.monotonic() - began) / 60:.1f} minutes", flush=True)
            command = [sys.executable, "-m", f"benchmarks.{name}", *(["--full"] if FULL else [])]
            if subprocess.run(command, cwd=ROOT, env=environment, check=False).returncode:
                failed.append(name)
        rows = [_row(*json.loads(line)) for line in results]
    print_table(["What", "Millpond", "Peer", "Theirs", "Theirs / ours", "Goal"], rows)
    print(f"It took {(time.monotonic() - began) / 60:.1f} minutes.")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


def _row(what: str, ours: float, unit: str, peer: str, theirs: float | None, goal: str) -> list:
    if theirs is None:
        return [what, f"{figure(ours)} {unit}", peer, "", "", goal]
    ratio = figure(theirs / ours) if ours else ""
    return [what, f"{figure(ours)} {unit}", peer, f"{figure(theirs)} {unit}", ratio, goal]


main()
