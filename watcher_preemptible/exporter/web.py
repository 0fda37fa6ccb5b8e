"""Serves pages that are made from memory."""

import socket
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from watcher_preemptible.engine.errors import InvalidParameters


class Page(NamedTuple):
    content_type: str
    render: Callable[[], bytes | None]
    """Gives ``None`` while there is nothing to show."""


def serve(address: str, port: int, pages: Mapping[str, Page]) -> str:
    """Open the port, serve it from a thread, and return its URL."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_GET(self) -> None:
            page = pages.get(self.path.partition("?")[0].rstrip("/"))
            if page is None:
                self.send_error(HTTPStatus.NOT_FOUND, explain=f"Try {' or '.join(pages)}")
            elif (body := page.render()) is None:
                self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)
            else:
                self.send_response(HTTPStatus.OK)
                self.send_header("Content-Type", page.content_type)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_arguments: Any) -> None:
            """A line for each scrape would drown the log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET

    try:
        server = Server((address, port), Handler)
    except (OSError, OverflowError) as error:
        raise InvalidParameters(f"cannot listen on {address} port {port}: {error}") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    host = f"[{address}]" if ":" in address else address
    return f"http://{host}:{server.server_port}"
