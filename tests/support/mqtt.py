"""Mosquitto on loopback, with its sessions kept across a restart."""

import getpass
import os
import shutil
import subprocess

from paho.mqtt.publish import multiple

from tests.support.machine import free_port, missing_server, wait_for_port


class Mosquitto:
    """`.url` is open to all. `settings` may add another listener. Also a context manager."""

    def __init__(self, folder, settings=""):
        self._program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        if not self._program:
            missing_server("Mosquitto")
        folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.database, self._settings = folder / "mosquitto.db", folder / "mosquitto.conf"
        self._settings.write_text(
            f"per_listener_settings true\nuser {getpass.getuser()}\nlog_dest none\n"
            f"persistence true\npersistence_location {folder}/\n"
            f"listener {self.port} 127.0.0.1\nallow_anonymous true\n{settings}\n"
        )

    def start(self):
        self._process = subprocess.Popen([self._program, "-c", self._settings])
        wait_for_port(self.port)
        return self

    def stop(self, *_):
        self._process.terminate()
        self._process.wait()

    __enter__, __exit__ = start, stop

    def publish(self, messages, qos=1, retain=False):
        """Publish (topic, payload) pairs, and return once the broker has them."""
        multiple([(*message, qos, retain) for message in messages], "127.0.0.1", self.port)
