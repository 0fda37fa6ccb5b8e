"""A client of the tenants' API."""

import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, urlsplit

from keystoneauth1.exceptions import EndpointNotFound

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json, reading
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.readers.limits import SERVICE_TYPE
from watcher_preemptible.records.history import PreemptionRow

_NAME = "the spot API"
_OLD_SECONDS = 120


@dataclass(frozen=True)
class Listing:
    items: list[Json]
    as_of: str
    """When the API last read the cloud."""
    since: str | None = None
    """For events, how far back the API remembers."""

    @property
    def warning(self) -> str | None:
        if time.time() - to_seconds(self.as_of) < _OLD_SECONDS:
            return None
        return f"This is the state of {self.as_of}; the cloud has not been read since."


class TenantApi:
    """Calls raise ``CloudUnreadable``."""

    def __init__(self, clients: Clients) -> None:
        self._endpoint = clients.adapter(SERVICE_TYPE)

    @property
    def exists(self) -> bool:
        return bool(self._root())

    def listing(self, kind: str, **query: Any) -> Listing:
        """Return every page. A filter that is ``None`` is left out."""
        if not (root := self._root()):
            raise CloudUnreadable(
                f"this cloud's catalog has no {SERVICE_TYPE} service; its operator can add one"
            )
        url, items = f"{root.rstrip('/').removesuffix('/v1')}/v1/{kind}", []
        while True:
            with reading(_NAME):
                answer = self._endpoint.get(url, params=query, raise_exc=True)
            try:
                page = answer.json()
                items += page[kind]
                if not page["next"]:
                    return Listing(items, page["as_of"], page.get("since"))
                # Only the marker: behind a proxy, the link may not lead back here.
                (query["marker"],) = parse_qs(urlsplit(page["next"]).query)["marker"]
            except (ValueError, KeyError, TypeError):
                raise CloudUnreadable(f"cannot read {_NAME}: the answer is no list") from None

    def _root(self) -> str | None:
        with reading("Keystone"):
            try:
                return self._endpoint.get_endpoint(skip_discovery=True)
            except EndpointNotFound:
                return None


def row_of(event: Json) -> PreemptionRow:
    """Return an event as a row of the history, without what only operators may see."""
    same = ("outcome", "ran_seconds", "action", "server_id", "project_id", "flavor", "zone")
    hidden = ("host", "request_flavor", "plan_id", "audit_id", "message")
    values: Json = {key: event[key] for key in (*same, "cause", "reason")} | dict.fromkeys(hidden)
    at, name = to_seconds(event["time"]), event["server_name"]
    return PreemptionRow(event["id"], at=at, name=name, request_servers=(), **values)
