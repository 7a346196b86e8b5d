"""A real PostgreSQL server on loopback, in a temporary folder."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.machine import free_port, missing_server, wait_until

PASSWORD = "never-shown-3141"


def _programs():
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    initdb = next(filter(None, found), None) or missing_server("PostgreSQL")
    return Path(initdb).resolve().parent


@contextmanager
def postgres_server():
    """Yield a function that makes an empty database and returns its URL."""
    programs, port = _programs(), free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory(prefix="millpond-postgres-") as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text(PASSWORD)
        quietly = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        setup = "-D data -U mill --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        subprocess.run([programs / "initdb", *setup.split()], check=True, **quietly)
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        command = [programs / "postgres", *options]
        server = subprocess.Popen(command, stderr=subprocess.DEVNULL, **quietly)
        url = f"postgresql://mill:{PASSWORD}@127.0.0.1:{port}"

        def connect():
            try:
                return psycopg.connect(f"{url}/postgres", autocommit=True)
            except psycopg.OperationalError:
                return None

        def new_database():
            name = f"test_{uuid.uuid4().hex}"
            admin.execute(f"CREATE DATABASE {name}")
            return f"{url}/{name}"

        try:
            with wait_until(connect, "PostgreSQL") as admin:
                yield new_database
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()
