"""Clients of the OpenStack services, on one session, with time-outs and bounded retries."""

import math
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from keystoneauth1.session import Session, TCPKeepAliveAdapter

from watcher_preemptible.clients import placement
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.cinder import CinderApi
from watcher_preemptible.clients.glance import GlanceApi
from watcher_preemptible.clients.keystone import KeystoneApi
from watcher_preemptible.clients.neutron import NeutronApi
from watcher_preemptible.clients.nova import NovaApi
from watcher_preemptible.clients.regions import CLIENT_OPTION, RegionalAdapter
from watcher_preemptible.clients.watcher import WatcherApi

_In = TypeVar("_In")
_Out = TypeVar("_Out")

DEFAULT_TIMEOUT = 60
DEFAULT_RETRIES = 1
POOL_SIZE = 4
_CONNECTIONS = 100


class Clients:
    """``where`` (interface, region_name) applies to every service, ``endpoints`` to one type.

    A session without a catalog has to name the optional services that are ``absent``.
    """

    def __init__(
        self,
        session: Session,
        *,
        retries: int = DEFAULT_RETRIES,
        endpoints: Mapping[str, Json] | None = None,
        absent: Collection[str] = (),
        region_option: str = CLIENT_OPTION,
        **where: Any,
    ) -> None:
        if session.timeout is None:
            session.timeout = DEFAULT_TIMEOUT
        self.session = session
        self.retries = retries
        self._region_option = region_option
        self._timeout = session.timeout or math.inf
        self._common = {"interface": "public", **where, "connect_retries": retries}
        self._endpoints, self.absent = endpoints or {}, absent
        self.keystone = KeystoneApi(session, retries)
        volume, image, network = (
            None if kind in absent else self.adapter(kind)
            for kind in ("block-storage", "image", "network")
        )
        self.cinder, self.glance = CinderApi(volume), GlanceApi(image)
        self.neutron = NeutronApi(network)
        compute = self.adapter("compute")
        self.check_region = compute.check_region
        self.nova = NovaApi(session, self._options("compute"), compute, self.neutron)
        self.placement = placement.PlacementApi(
            self.adapter("placement", default_microversion=placement.VERSION)
        )
        self.watcher = WatcherApi(self.adapter("infra-optim"))

    def adapter(self, service_type: str, **options: Any) -> RegionalAdapter:
        options = {**self._options(service_type), **options}
        return RegionalAdapter(
            self._region_option, session=self.session, service_type=service_type, **options
        )

    def keep_connections(self) -> None:
        """Keep a connection open for each of many threads that call at once."""
        for scheme in ("http://", "https://"):
            self.session.mount(scheme, TCPKeepAliveAdapter(pool_maxsize=_CONNECTIONS))

    def limit_calls(self, seconds: float) -> None:
        """Let no later call take longer than that, or than the session's first time-out."""
        self.session.timeout = min(seconds, self._timeout)

    def concurrently(self, call: Callable[[_In], _Out], items: Iterable[_In]) -> list[_Out]:
        """Call for each item in a small pool. The first error stops the calls not yet begun."""
        pool = ThreadPoolExecutor(POOL_SIZE)
        try:
            return list(pool.map(call, items))
        finally:
            pool.shutdown(cancel_futures=True)

    def together(self, first: Callable[[], _In], second: Callable[[], _Out]) -> tuple[_In, _Out]:
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(second)
            return first(), other.result()

    def in_background(self, call: Callable[[], None]) -> None:
        threading.Thread(target=call, daemon=True).start()

    def _options(self, service_type: str) -> Json:
        return {**self._common, **self._endpoints.get(service_type, {})}
