"""What the views read, as the user who is logged in."""

import contextlib
import math
import time
from collections.abc import Iterable, Mapping
from datetime import datetime, timezone
from functools import cached_property
from importlib import resources
from typing import Any

from horizon import exceptions
from keystoneauth1 import token_endpoint
from openstack_auth import utils
from openstack_dashboard.api import base, keystone

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.readers.limits import SERVICE_TYPE
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.history import PreemptionRow

# Not a template: Horizon finds those by panel, and either panel may be installed alone.
SHARED_MARKUP = resources.files(__package__).joinpath("shared.html").read_text()

# Horizon knows no aliases of a service's type.
_AUXILIARY = {
    "block-storage": ("volume", "volumev3", "block-storage"),
    "image": ("image",),
    "network": ("network",),
}


class Reading:
    request: Any

    @cached_property
    def clients(self) -> Clients:
        """Horizon picks the endpoints, so its region menu and its TLS settings apply."""
        endpoints = {
            service: {"endpoint_override": base.url_for(self.request, service)}
            for service in ("compute", "placement", "infra-optim")
        }
        with contextlib.suppress(exceptions.ServiceCatalogException):
            endpoints[SERVICE_TYPE] = {
                "endpoint_override": base.url_for(self.request, SERVICE_TYPE)
            }
        absent = {*_AUXILIARY, SERVICE_TYPE} - endpoints.keys()
        for service, names in _AUXILIARY.items():
            for name in names:
                with contextlib.suppress(exceptions.ServiceCatalogException):
                    endpoints[service] = {"endpoint_override": base.url_for(self.request, name)}
                    absent.discard(service)
        return Clients(session_of(self.request), endpoints=endpoints, absent=absent)

    @cached_property
    def reader(self) -> LiveReader:
        return LiveReader(self.clients, ApiRecords(self.clients))

    @cached_property
    def project_names(self) -> dict[str | None, str]:
        try:
            return {each.id: each.name for each in keystone.tenant_list(self.request)[0]}
        except Exception:
            exceptions.handle(self.request, "Unable to retrieve the names of projects.")
            return {}

    def rows(
        self, victims: Iterable[PreemptionRow], spared: Mapping[str, str] | None = None
    ) -> list[Json]:
        return [
            {
                "victim": victim,
                "project": self.project_names.get(victim.project_id, victim.project_id),
                "at": victim.at and as_datetime(victim.at),
                "seconds_left": max(0, math.ceil((victim.preempt_at or 0) - time.time())),
                "spared": (spared or {}).get(victim.server_id),
            }
            for victim in victims
        ]


def session_of(request: Any) -> Any:
    return utils.get_session(
        auth=token_endpoint.Token(request.user.endpoint, request.user.token.id)
    )


def as_datetime(moment: float) -> datetime:
    return datetime.fromtimestamp(moment, timezone.utc)
