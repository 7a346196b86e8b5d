"""`millpond demo` from a cold start, in a process and a JVM of its own."""

import os
import subprocess
import sys
import tempfile

from benchmarks.harness import record, timed


def main():
    environment = {name: value for name, value in os.environ.items() if name != "SPARK_REMOTE"}
    with tempfile.TemporaryDirectory() as folder, timed() as elapsed:
        command = [sys.executable, "-m", "millpond", "demo", "--out", folder]
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    record("The demo", elapsed.wall, "s", goal="under 120")


if __name__ == "__main__":
    main()
