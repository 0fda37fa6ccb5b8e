"""Serve a WSGI application on loopback."""

import threading
from typing import Any

import waitress

from watcher_preemptible_sandbox.calls import with_calls_logged
from watcher_preemptible_sandbox.settings import LOOPBACK, Settings


def serve(settings: Settings, port_name: str, application: Any) -> None:
    """Return once the port is open; a thread serves it from then on."""
    server = waitress.create_server(
        with_calls_logged(settings, port_name, _hanging_up_after_discovery(application)),
        host=LOOPBACK,
        port=settings.ports[port_name],
        threads=24,
        connection_limit=500,
        # Closing an idle connection races with the client's next request.
        channel_timeout=3600,
    )
    threading.Thread(target=server.run, daemon=True).start()


def _hanging_up_after_discovery(application: Any) -> Any:
    """Close the connection that has asked for a service's versions.

    Nova's scheduler asks Placement before it forks, and its workers would share that connection.
    """

    def answer(environ: dict[str, Any], start_response: Any) -> Any:
        def without_length(status: str, headers: list[tuple[str, str]], *more: Any) -> Any:
            # Waitress closes the connection after an answer of unknown length.
            kept = [each for each in headers if each[0].lower() != "content-length"]
            return start_response(status, kept, *more)

        is_discovery = environ["PATH_INFO"] in ("", "/")
        return application(environ, without_length if is_discovery else start_response)

    return answer
