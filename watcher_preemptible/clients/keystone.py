"""Keystone. Calls raise ``CloudUnreadable``."""

import contextlib
import threading
from typing import Any, cast
from urllib.parse import quote

from cachetools import TTLCache
from keystoneauth1 import exceptions, plugin
from keystoneauth1.access import AccessInfo
from keystoneauth1.identity import BaseIdentityPlugin, v3
from keystoneauth1.session import Session

from watcher_preemptible.clients.calls import Json, reading
from watcher_preemptible.clients.regions import RegionalAdapter
from watcher_preemptible.common.errors import CloudUnreadable

# A role on the system that is granted later takes hold within this time.
_SYSTEM_SCOPE_SECONDS = 600


class KeystoneApi:
    def __init__(self, session: Session, retries: int) -> None:
        self._session = session
        self._retries = retries
        #: The account in the system's scope, or ``None`` if it has no role there, by its token.
        self._on_the_system = TTLCache[str, v3.Token | None](1, _SYSTEM_SCOPE_SECONDS)
        self._lock = threading.Lock()

    def check(self) -> None:
        """Cached tokens hide an outage, which Nova would then meet halfway through a delete."""
        where = {"interface": plugin.AUTH_INTERFACE}
        with reading("Keystone"):
            self._session.get("/", endpoint_filter=where, connect_retries=self._retries)

    def has_project(self, project_id: str) -> bool:
        with reading("Keystone"), contextlib.suppress(exceptions.NotFound):
            url = f"{self._root()}/projects/{quote(project_id, safe='')}"
            return bool(self._session.get(url, connect_retries=self._retries))
        return False

    def service_ids(self, service_type: str) -> list[str]:
        return [each["id"] for each in self._list("services", type=service_type)]

    def registered_limits(self, service_id: str) -> list[Json]:
        return self._list("registered_limits", service_id=service_id)

    def limits(self, service_id: str) -> list[Json]:
        """Return those of all projects, as far as Keystone shows them to this account."""
        found = self._list("limits", service_id=service_id)
        with reading("Keystone"):
            own = self._access().project_id
            # Keystone 28 shows a project's token only that project's, even if it is an admin's.
            sees_only_its_own = own and all(each["project_id"] == own for each in found)
            auth = self._system_scope() if sees_only_its_own else None
        return self._list("limits", auth, service_id=service_id) if auth else found

    def region_of(self, service: RegionalAdapter) -> str | None:
        """Return the one region in which the catalog has a service."""
        with reading("Keystone"):
            service.check_region()
            found = self._access().service_catalog.get_endpoint_data_list(
                service_type=service.service_type, interface=service.interface
            )
        return found[0].region_name if found else None

    def _system_scope(self) -> v3.Token | None:
        """Return the same account in the system's scope, if it may. Raises keystoneauth errors."""
        token = str(self._access().auth_token)
        with self._lock, contextlib.suppress(KeyError):
            return self._on_the_system[token]
        auth: v3.Token | None = None
        with contextlib.suppress(exceptions.Unauthorized, exceptions.Forbidden):
            asked = v3.Token(self._root(), token, system_scope="all")
            asked.get_access(self._session)
            auth = asked
        with self._lock:
            self._on_the_system[token] = auth
        return auth

    def _list(self, kind: str, auth: v3.Token | None = None, **query: Any) -> list[Json]:
        with reading("Keystone"):
            found = self._session.get(
                f"{self._root()}/{kind}", auth=auth, params=query, connect_retries=self._retries
            ).json()
        if found.get("truncated"):
            raise CloudUnreadable(f"Keystone lists only some of its {kind}: raise its list_limit")
        return list(found[kind])

    def _access(self) -> AccessInfo:
        return cast(BaseIdentityPlugin, self._session.auth).get_access(self._session)

    def _root(self) -> str:
        url = str(self._session.get_endpoint(interface=plugin.AUTH_INTERFACE))
        return f"{url.rstrip('/').removesuffix('/v3')}/v3"
