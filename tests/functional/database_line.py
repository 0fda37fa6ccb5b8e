"""Watcher's line to its database, which can be cut while Nova keeps its own."""

import contextlib
import socket
import socketserver
import threading

import fixtures

from watcher_preemptible_sandbox.settings import LOOPBACK


class DatabaseLine(fixtures.Fixture):
    """Has the Watcher of a full sandbox reach MariaDB through a relay on loopback."""

    def __init__(self, sandbox):
        super().__init__()
        self._sandbox, self._connections, self._is_cut = sandbox, set(), False

    def _setUp(self):
        settings = self._sandbox.settings
        self._port = settings.ports["mariadb"]
        relay = socketserver.ThreadingTCPServer((LOOPBACK, 0), self._relay)
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        self.addCleanup(relay.server_close)
        self.addCleanup(relay.shutdown)
        direct = settings.database_url("watcher")
        relayed = direct.replace(f":{self._port}/", f":{relay.server_address[1]}/")
        self.addCleanup(self._connect, direct)
        self._connect(relayed)

    @contextlib.contextmanager
    def cut(self):
        """Drop every connection, and each new one until the block ends."""
        self._is_cut = True
        for connection in list(self._connections):
            _hang_up(connection)
        try:
            yield
        finally:
            self._is_cut = False

    def _connect(self, url):
        self._sandbox.configure("watcher", {"database": {"connection": url}})

    def _relay(self, client, _address, _server):
        self._connections.add(client)  # First, so that a cut at this moment does not miss it.
        if not self._is_cut:
            with socket.create_connection((LOOPBACK, self._port)) as database:
                threading.Thread(target=_copy, args=(database, client), daemon=True).start()
                _copy(client, database)
        self._connections.remove(client)


def _copy(source, sink):
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    _hang_up(sink)


def _hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
