"""What the operators' panel reads with, as the user who is logged in."""

import contextlib
from functools import cached_property
from typing import Any

from horizon import exceptions
from openstack_dashboard.api import base

from watcher_preemptible.clients import Clients
from watcher_preemptible.dashboard.names import Names
from watcher_preemptible.dashboard.shared.session import session_of
from watcher_preemptible.readers.limits import SERVICE_TYPE
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords

# Horizon knows no aliases of a service's type.
_OPTIONAL = {
    "block-storage": ("volume", "volumev3", "block-storage"),
    "image": ("image",),
    "network": ("network",),
    SERVICE_TYPE: (SERVICE_TYPE,),
}


class Reading:
    """For a view or a tab."""

    request: Any

    @cached_property
    def clients(self) -> Clients:
        return clients_of(self.request)

    @cached_property
    def reader(self) -> LiveReader:
        return LiveReader(self.clients, ApiRecords(self.clients))

    @cached_property
    def names(self) -> Names:
        return Names(self.request, self.clients)


def clients_of(request: Any, **options: Any) -> Clients:
    """Horizon picks the endpoints, so its region menu and its TLS settings apply."""
    urls = {kind: base.url_for(request, kind) for kind in ("compute", "placement", "infra-optim")}
    for kind, aliases in _OPTIONAL.items():
        for alias in aliases:
            with contextlib.suppress(exceptions.ServiceCatalogException):
                urls[kind] = base.url_for(request, alias)
    endpoints = {kind: {"endpoint_override": url} for kind, url in urls.items()}
    absent = _OPTIONAL.keys() - urls.keys()
    return Clients(session_of(request), endpoints=endpoints, absent=absent, **options)
