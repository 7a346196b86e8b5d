"""What tests need from the machine: public data, servers, ports and the `millpond` command."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MILLPOND = [sys.executable, "-m", "millpond"]


def public_data(name):
    """Return a public data set from the folder MILLPOND_DATA, or skip."""
    path = Path(os.environ.get("MILLPOND_DATA", ROOT.parent / "shared" / "data"), name)
    if not path.exists():
        pytest.skip(f"{name} is not in the folder that MILLPOND_DATA names")
    return path


def missing_server(what):
    """Skip for want of a server. In CI, which installs them all, fail."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=120):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def wait_for_port(port):
    def is_open():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(is_open, f"port {port}")


def run_millpond(*arguments, cwd=None, env=None, own_spark=False):
    """Run the command in a process of its own, as a user would.

    With `own_spark`, it starts a JVM even where the tests use Spark Connect.
    """
    command = [*MILLPOND, *map(str, arguments)]
    environment = {**os.environ, **(env or {})}
    if own_spark:
        for name in ("SPARK_REMOTE", "SPARK_CONNECT_MODE_ENABLED"):
            environment.pop(name, None)
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
