"""A network that can be cut."""

import contextlib
import socket
import threading


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Proxy:
    """Forwards `.port` to another port on loopback. A context manager."""

    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self._is_cut = False
        self.port = self._listener.getsockname()[1]
        self.url = f"opc.tcp://127.0.0.1:{self.port}"
        self.swallowed = 0  # Bytes lost in the cut.
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Swallow all traffic, and tell neither side, as a pulled cable does."""
        self._is_cut = True

    def mend(self):
        """Let new connections through. The old ones have lost bytes, so they are closed."""
        self._close_all()
        self._is_cut = False

    def carry(self, data, target):
        if self._is_cut:
            self.swallowed += len(data)
        else:
            target.sendall(data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _close(self._listener)
        self._close_all()

    def _close_all(self):
        sockets, self._sockets = self._sockets, []
        for one in sockets:
            _close(one)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(self._target)
                except OSError:
                    _close(client)
                    continue
                self._sockets += [client, server]
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._forward, args=ends, daemon=True).start()

    def _forward(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self.carry(data, target)
        _close(source)
        if not self._is_cut:
            _close(target)


def _close(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
