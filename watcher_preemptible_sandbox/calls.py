"""A log of the HTTP calls that the services answer, so that tests can count them."""

import json
import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple
from wsgiref.util import request_uri

from watcher_preemptible_sandbox.settings import Settings

#: The sandbox's own client, whose calls are left out.
DRIVER_AGENT = "sandbox-driver"
_IN_EACH_SERVER = b'"OS-EXT-STS:task_state"'
_USER = "HTTP_X_USER_NAME"  # keystonemiddleware sets it.


class LoggedCall(NamedTuple):
    service: str
    began: float
    ended: float
    method: str
    url: str
    servers: int
    """How many the answer shows."""
    by_ledger: bool


def with_calls_logged(settings: Settings, service: str, application: Any) -> Any:
    """Wrap a WSGI application. Callers such as Nova's own console scripts cannot be wrapped."""
    # Appended in one write each, so that processes cannot mix their lines.
    log = os.open(settings.log_file("calls"), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def logged(environ: dict[str, Any], start_response: Any) -> Iterator[bytes]:
        began, url, servers = time.time(), request_uri(environ), 0
        body = application(environ, start_response)
        try:
            for chunk in body:
                servers += chunk.count(_IN_EACH_SERVER)
                yield chunk
        finally:
            if hasattr(body, "close"):
                body.close()
        if not environ.get("HTTP_USER_AGENT", "").startswith(DRIVER_AGENT):
            method, by_ledger = environ["REQUEST_METHOD"], environ.get(_USER) == "preemptible"
            call = LoggedCall(service, began, time.time(), method, url, servers, by_ledger)
            os.write(log, f"{json.dumps(call)}\n".encode())

    return logged


def calls_since(settings: Settings, moment: float, by_ledger: bool = False) -> list[LoggedCall]:
    """Return the ledger's calls, which go on whatever happens, or else all the others."""
    with settings.log_file("calls").open() as log:
        calls = [LoggedCall(*json.loads(line)) for line in log if line.endswith("\n")]
    return [call for call in calls if call.began >= moment and call.by_ledger == by_ledger]
