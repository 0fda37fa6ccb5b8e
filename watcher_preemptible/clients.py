"""Clients of the OpenStack services, on one session, with time-outs and bounded retries."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlencode

from keystoneauth1 import adapter, plugin
from keystoneauth1 import exceptions as ks_exceptions
from keystoneauth1 import session as ks_session
from novaclient import client as nova_client
from novaclient import exceptions as nova_exceptions

from watcher_preemptible.engine.errors import CloudUnreadable
from watcher_preemptible.engine.text import plain
from watcher_preemptible.sharing import SharedReads

Json = dict[str, Any]
_In = TypeVar("_In")
_Out = TypeVar("_Out")

# Down cells show from 2.69. From 2.88, listing hypervisors calls every compute host.
NOVA_VERSION = "2.79"
# Lists servers an eighth faster, and is the first to show their flavors.
_LEAN_NOVA_VERSION = "2.47"
PLACEMENT_VERSION = "1.36"
DEFAULT_TIMEOUT = 60
DEFAULT_RETRIES = 1
POOL_SIZE = 4

API_ERRORS = (ks_exceptions.ClientException, nova_exceptions.ClientException)
NOT_FOUND = (ks_exceptions.NotFound, nova_exceptions.NotFound)


class Clients:
    """``where`` (interface, region_name) applies to every service, ``endpoints`` to one type."""

    def __init__(
        self,
        session: ks_session.Session,
        *,
        retries: int = DEFAULT_RETRIES,
        endpoints: Mapping[str, Json] | None = None,
        **where: Any,
    ) -> None:
        if session.timeout is None:
            session.timeout = DEFAULT_TIMEOUT
        self.session = session
        self._common = {"interface": "public", **where, "connect_retries": retries}
        self._endpoints = endpoints or {}
        self._novas: dict[str, Any] = {}
        self._lists = SharedReads()
        # Nova does not tell its max_limit, but it is at least this.
        self._page_size = 0

    @property
    def nova(self) -> Any:
        return self.nova_at(NOVA_VERSION)

    def nova_at(self, version: str) -> Any:
        if version not in self._novas:
            options = self._options("compute")
            options["endpoint_type"] = options.pop("interface")
            self._novas[version] = nova_client.Client(version, session=self.session, **options)
        return self._novas[version]

    @cached_property
    def placement(self) -> adapter.Adapter:
        return self.adapter("placement", default_microversion=PLACEMENT_VERSION)

    @cached_property
    def glance(self) -> adapter.Adapter:
        return self.adapter("image", version="2")

    @cached_property
    def watcher(self) -> "WatcherApi":
        return WatcherApi(self.adapter("infra-optim"))

    def adapter(self, service_type: str, **options: Any) -> adapter.Adapter:
        options = {**self._options(service_type), **options}
        return adapter.Adapter(self.session, service_type=service_type, **options)

    def nova_list(
        self, path: str, key: str, version: str = NOVA_VERSION, **query: Any
    ) -> list[Json]:
        """Return every page of one of Nova's lists. Other threads may get the same items."""
        # Each waiting boot has an audit that lists every server, which takes Nova seconds.
        call = (path, key, version, urlencode(query))
        return list(self._lists.read(call, lambda: self._pages(path, key, version, query)))

    def _pages(self, path: str, key: str, version: str, query: Json) -> list[Json]:
        items: list[Json] = []
        with reading("Nova"):
            if key == "servers":
                return self._server_pages(path, version, query)
            while True:
                _response, page = self.nova_at(version).client.get(f"{path}?{urlencode(query)}")
                items += page[key]
                if not (page[key] and page.get("links", page.get(f"{key}_links"))):
                    return items
                last = page[key][-1]
                query["marker"] = last.get("id") or last["request_id"]

    def _server_pages(self, path: str, version: str, query: Json) -> list[Json]:
        """A server that is mapped to no cell is listed, but as a marker it fails or leads back."""
        _response, page = self.nova_at(version).client.get(f"{path}?{urlencode(query)}")
        servers = {server["id"]: server for server in page["servers"]}
        # Only the first page of all servers can show a down cell.
        nova = self.nova_at(_LEAN_NOVA_VERSION if version == NOVA_VERSION else version)
        tried: set[str] = set()
        while not self._is_last(page, query):
            marker = next((s["id"] for s in page["servers"][::-1] if s["id"] not in tried), None)
            if marker is None:
                if page.get("servers_links"):
                    raise CloudUnreadable("cannot read Nova: its list of servers does not go on")
                break
            tried.add(marker)
            query["marker"] = marker
            try:
                _response, page = nova.client.get(f"{path}?{urlencode(query)}")
            except nova_exceptions.ClientException:
                if self.server(marker):
                    raise
            servers.update((server["id"], server) for server in page["servers"])
        return list(servers.values())

    def _is_last(self, page: Json, query: Json) -> bool:
        size, linked = len(page["servers"]), page.get("servers_links")
        if "host" in query or not size:
            return not (size and linked)
        self._page_size = size if linked else max(size, self._page_size)
        # A server that is being scheduled is stored twice. Nova drops its double from a full page,
        # which can halve that, and then leaves out the link.
        return not linked and 2 * size < self._page_size

    def server(self, server_id: str, version: str = NOVA_VERSION) -> Json | None:
        """Return a server, or ``None`` if it is gone."""
        with reading("Nova"), contextlib.suppress(*NOT_FOUND):
            return self.nova_at(version).client.get(f"/servers/{server_id}")[1]["server"]
        return None

    def check_keystone(self) -> None:
        """Cached tokens hide an outage, which Nova would then meet halfway through a delete."""
        with reading("Keystone"):
            self.session.get(
                "/",
                endpoint_filter={"interface": plugin.AUTH_INTERFACE},
                connect_retries=self._common["connect_retries"],
            )

    def placement_get(self, path: str, **query: Any) -> Json:
        with reading("Placement"):
            return self.placement.get(path, params=query, raise_exc=True).json()

    def allocations_of(self, consumer_id: str) -> dict[str, dict[str, int]]:
        """Return what a consumer holds, by provider id and resource class."""
        held = self.placement_get(f"/allocations/{consumer_id}")["allocations"]
        return {provider: entry["resources"] for provider, entry in held.items()}

    def _options(self, service_type: str) -> Json:
        return {**self._common, **self._endpoints.get(service_type, {})}


class WatcherApi:
    """Watcher's REST API. Its own client retries a conflict for ten seconds; this does not."""

    def __init__(self, endpoint: adapter.Adapter) -> None:
        self._endpoint = endpoint

    def call(self, method: str, path: str, body: Any = None, **query: Any) -> Json:
        """Make one call. Raises keystoneauth's errors."""
        root = self._endpoint.get_endpoint()
        if not root:
            raise ks_exceptions.EndpointNotFound("no infra-optim endpoint in the catalog")
        response = self._endpoint.request(
            f"{root.rstrip('/').removesuffix('/v1')}/v1{path}",
            method,
            json=body,
            params=query,
            headers={"OpenStack-API-Version": "infra-optim latest"},
            raise_exc=True,
        )
        return response.json() if response.content else {}

    def each(self, kind: str, page_size: int = 100, **query: Any) -> Iterator[Json]:
        """Yield ``audits``, ``actions`` or the like in detail, reading pages as they are needed."""
        while True:
            page = self.call("GET", f"/{kind}/detail", limit=page_size, **query)
            yield from page[kind]
            if not (page[kind] and page.get("next")):
                return
            query["marker"] = page[kind][-1]["uuid"]


@contextlib.contextmanager
def reading(service: str) -> Iterator[None]:
    """Turn a failed call into :class:`CloudUnreadable`."""
    try:
        yield
    except API_ERRORS as error:
        raise CloudUnreadable(f"cannot read {service}: {describe(error)}") from error


def describe(error: Exception) -> str:
    """Return an API error's own words, in one short line."""
    text = str(error)
    if (
        response := getattr(error, "response", None)
    ) is not None and "faultstring" in response.text:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            text = json.loads(response.json()["error_message"])["faultstring"]
    return plain(" ".join(text.split()), 200)


def together(*calls: Callable[[], Any]) -> list[Any]:
    """Make different calls side by side, and return their results in order."""
    return concurrently(lambda call: call(), calls)


def concurrently(call: Callable[[_In], _Out], items: Iterable[_In]) -> list[_Out]:
    """Call for each item in a small pool. The first error stops the calls that have not begun."""
    pool = ThreadPoolExecutor(POOL_SIZE)
    try:
        return list(pool.map(call, items))
    finally:
        pool.shutdown(cancel_futures=True)
