"""The demo's folder, built once a test run. Copy it before writing to it."""

import atexit
import os
import shutil
import tempfile
from contextlib import redirect_stdout
from functools import cache
from io import StringIO
from pathlib import Path

from millpond.cli.main import main


@cache
def run_demo_once():
    """Run `millpond demo` on the active Spark session. Return its folder, status and output."""
    folder = Path(tempfile.mkdtemp(prefix="millpond-demo-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    status = 0
    with redirect_stdout(StringIO()) as printed:
        try:
            main(["demo", "--out", str(folder)])
        except SystemExit as stopped:
            status = stopped.code or 0
    return folder, status, printed.getvalue()


def demo_lake(spark) -> Path:
    """Return the folder with the demo's millpond.toml and lake; MILLPOND_DEMO may name one."""
    if given := os.environ.get("MILLPOND_DEMO"):
        return Path(given).absolute()
    folder, status, printed = run_demo_once()
    assert status == 0, printed
    return folder
