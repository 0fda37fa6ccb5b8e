"""Watcher."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any, cast

from keystoneauth1.adapter import Adapter
from keystoneauth1.exceptions import BadRequest, EndpointNotFound

from watcher_preemptible.clients.calls import Json


class WatcherApi:
    """Watcher's REST API. Its own client retries a conflict for ten seconds; this does not."""

    def __init__(self, endpoint: Adapter) -> None:
        self._endpoint = endpoint
        #: For each call, if the session's is too long.
        self.timeout: float | None = None

    def call(
        self, method: str, path: str, body: Any = None, archived: bool = False, **query: Any
    ) -> Json:
        """Make one call, which sees ``archived`` records or not. Raises keystoneauth's errors."""
        root = self._endpoint.get_endpoint()
        if not root:
            raise EndpointNotFound("no infra-optim endpoint in the catalog")
        response = self._endpoint.request(
            f"{root.rstrip('/').removesuffix('/v1')}/v1{path}",
            method,
            json=body,
            params=query,
            headers={"OpenStack-API-Version": "infra-optim latest"}
            | ({"X-Show-Deleted": "True"} if archived else {}),
            raise_exc=True,
            **({"timeout": self.timeout} if self.timeout else {}),
        )
        return cast(Json, response.json()) if response.content else {}

    def standing_audits(self, **query: Any) -> list[Json]:
        """Return those that are not one-shot, of which every preempting boot leaves one.

        The API cannot filter by type. Sorted by it, they come last.
        """
        audits = self.each("audits", 20, sort_key="audit_type", **query)
        try:
            return list(takewhile(lambda audit: audit["audit_type"] != "ONESHOT", audits))
        except BadRequest:
            # Release 15 cannot filter the details by strategy.
            if not (strategy := query.pop("strategy", None)):
                raise
        return [each for each in self.standing_audits(**query) if each["strategy_name"] == strategy]

    def each(
        self, kind: str, page_size: int = 100, archived: bool = False, **query: Any
    ) -> Iterator[Json]:
        """Yield ``audits``, ``actions`` or the like in detail, in pages that grow."""
        while True:
            page = self.call("GET", f"/{kind}/detail", archived=archived, limit=page_size, **query)
            yield from page[kind]
            if not (page[kind] and page.get("next")):
                return
            query["marker"] = page[kind][-1]["uuid"]
            page_size = min(2 * page_size, max(page_size, 100))
