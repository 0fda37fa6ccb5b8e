"""Serves WSGI apps by path, each request in a thread of its own."""

import contextlib
import json
import socket
import threading
from collections.abc import Callable, Mapping
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client.exposition import ThreadingWSGIServer

from watcher_preemptible.common.errors import InvalidParameters

App = Callable[[dict[str, Any], Any], Any]


class _QuietHandler(WSGIRequestHandler):
    timeout = 30

    def handle(self) -> None:
        with contextlib.suppress(TimeoutError):
            super().handle()

    def log_message(self, *_arguments: Any) -> None:
        """A line for each scrape would drown the log."""


def serve(address: str, port: int, apps: Mapping[str, App]) -> str:
    """Open the port, and return its URL."""

    def route(environ: dict[str, Any], respond: Any) -> Any:
        app = apps.get(environ["PATH_INFO"].rstrip("/"))
        if app and environ["REQUEST_METHOD"] == "GET":
            # The library would filter by name[], but cannot know our metrics' names beforehand.
            return app({**environ, "QUERY_STRING": ""}, respond)
        respond("501 Not Implemented" if app else "404 Not Found", [("Content-Type", "text/plain")])
        return [f"Try GET {' or '.join(apps)}\n".encode()]

    class Listener(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET

    try:
        server = make_server(address, port, route, Listener, _QuietHandler)
    except (OSError, OverflowError) as error:
        raise InvalidParameters(f"cannot listen on {address} port {port}: {error}") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    host = f"[{address}]" if ":" in address else address
    return f"http://{host}:{server.server_port}"


def json_app(read: Callable[[], object]) -> App:
    """``read`` gives ``None`` while there is nothing to show."""

    def app(_environ: dict[str, Any], respond: Any) -> Any:
        document = read()
        status = "503 Service Unavailable" if document is None else "200 OK"
        respond(status, [("Content-Type", "application/json")])
        return [json.dumps(document).encode()]

    return app
