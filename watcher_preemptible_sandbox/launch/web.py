"""Serve a WSGI application on loopback."""

import threading
from typing import Any

import waitress

from watcher_preemptible_sandbox.calls import with_calls_logged
from watcher_preemptible_sandbox.settings import LOOPBACK, Settings


def serve(settings: Settings, port_name: str, application: Any) -> None:
    """Return once the port is open; a thread serves it from then on."""
    server = waitress.create_server(
        with_calls_logged(settings, port_name, application),
        host=LOOPBACK,
        port=settings.ports[port_name],
        threads=24,
        connection_limit=500,
        # Closing an idle connection races with the client's next request.
        channel_timeout=3600,
    )
    threading.Thread(target=server.run, daemon=True).start()
