"""A running `millpond serve`, and headless Chromium to look at it with."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.machine import MILLPOND, missing_server

LAPTOP, TABLET = {"width": 1366, "height": 800}, {"width": 768, "height": 1024}
_QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"


@contextmanager
def serving(config_file):
    """Yield the address of a server for this config, on loopback."""
    command = [*MILLPOND, "serve", "--config", config_file, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[1]
        finally:
            process.terminate()
            process.communicate()
    assert process.returncode == 0


@contextmanager
def chromium():
    """Yield a browser: the one that MILLPOND_CHROMIUM names, or the one on the PATH."""
    names = (os.environ.get("MILLPOND_CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None) or missing_server("Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET.split())
        try:
            yield browser
        finally:
            browser.close()
