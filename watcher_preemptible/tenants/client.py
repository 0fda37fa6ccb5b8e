"""A client of the tenants' API."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, urlsplit

from keystoneauth1.adapter import Adapter
from keystoneauth1.exceptions import EndpointNotFound

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json, reading
from watcher_preemptible.common.errors import CloudUnreadable

SERVICE_TYPE = "preemptible"
_NAME = "the spot API"


@dataclass(frozen=True)
class Listing:
    items: list[Json]
    as_of: str
    """When the API last read the cloud."""
    since: str | None = None
    """For events, how far back the API remembers."""


class TenantApi:
    """Calls raise ``CloudUnreadable``."""

    def __init__(self, clients: Clients) -> None:
        self._endpoint: Adapter = clients.adapter(SERVICE_TYPE)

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
