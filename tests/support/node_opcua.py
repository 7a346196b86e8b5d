"""node-opcua's server, as a second opinion on what asyncua's does."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

from tests.support.machine import free_port, missing_server
from tests.support.opcua import counter_nodes


def npm_packages(*names):
    """Return a folder where these packages are installed, installing them the first time."""
    folder = user_cache_path("millpond") / "npm" / "+".join(names)
    if not folder.exists():
        if not shutil.which("npm"):
            missing_server("Node.js")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            new = Path(scratch, "packages")
            options = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--prefix", new]
            if subprocess.run(["npm", "install", *options, *names], capture_output=True).returncode:
                missing_server(f"npm's {', '.join(names)}")
            new.rename(folder)
    return folder


class NodeServer:
    """Counters like CounterServer's, values of other types under Kinds, and the user edge."""

    password = "ua-s3cret"

    def __init__(self, folder, tags=3, hz=10):
        self.port = free_port()
        self.url = f"opc.tcp://127.0.0.1:{self.port}"
        self.nodes = counter_nodes(tags)
        script = Path(__file__).with_name("node_opcua_server.mjs")
        self._command = ["node", script, npm_packages("node-opcua"), folder, self.port, tags, hz]
        self._first_count = 0

    def start(self):
        command = [str(word) for word in (*self._command, self._first_count)]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        self.tell("count")
        return self

    def stop(self):
        """End it as a power cut would."""
        self._first_count = self.pause()
        self.__exit__()

    __enter__ = start

    def __exit__(self, *_):
        with self.process:
            self.process.kill()

    @property
    def count(self):
        return self.tell("count")

    def resume(self):
        self.tell("resume")

    def pause(self):
        return self.tell("pause")

    def tell(self, command):
        print(command, file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith("count "):
                return int(line.split()[1])
        raise AssertionError("node-opcua's server has ended")
