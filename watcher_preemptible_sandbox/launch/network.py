"""A stand-in for Neutron, in a cloud that has no networks: every list is empty."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from watcher_preemptible_sandbox.launch import web
from watcher_preemptible_sandbox.settings import Settings


def start(settings: Settings, parts: Sequence[str]) -> None:
    link = {"rel": "self", "href": f"{settings.url('network')}/v2.0/"}
    versions = {"versions": [{"id": "v2.0", "status": "CURRENT", "links": [link]}]}

    def application(environ: dict[str, Any], start_response: Callable[..., Any]) -> list[bytes]:
        path = environ["PATH_INFO"].removesuffix(".json").strip("/").split("/")
        body: dict[str, Any]
        if environ["REQUEST_METHOD"] != "GET" or len(path) > 2:
            message = "The sandbox has no networks; boot servers with --nic none"
            status, body = "404 Not Found", {"NeutronError": {"message": message, "type": ""}}
        elif len(path) == 2:
            status, body = "200 OK", {path[1].replace("-", "_"): []}
        else:
            status, body = "200 OK", versions
        content = json.dumps(body).encode()
        headers = [("Content-Type", "application/json"), ("Content-Length", str(len(content)))]
        start_response(status, headers)
        return [content]

    web.serve(settings, "network", application)
