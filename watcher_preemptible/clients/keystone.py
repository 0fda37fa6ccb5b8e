"""Keystone. Calls raise ``CloudUnreadable``."""

from typing import Any, cast

from keystoneauth1 import exceptions, plugin
from keystoneauth1.access import AccessInfo
from keystoneauth1.identity import BaseIdentityPlugin, v3
from keystoneauth1.session import Session

from watcher_preemptible.clients.calls import Json, reading
from watcher_preemptible.clients.regions import RegionalAdapter
from watcher_preemptible.common.errors import CloudUnreadable


class KeystoneApi:
    def __init__(self, session: Session, retries: int) -> None:
        self._session = session
        self._retries = retries

    def check(self) -> None:
        """Cached tokens hide an outage, which Nova would then meet halfway through a delete."""
        where = {"interface": plugin.AUTH_INTERFACE}
        with reading("Keystone"):
            self._session.get("/", endpoint_filter=where, connect_retries=self._retries)

    def service_ids(self, service_type: str) -> list[str]:
        return [each["id"] for each in self._list("services", type=service_type)]

    def registered_limits(self, service_id: str) -> list[Json]:
        return self._list("registered_limits", service_id=service_id)

    def limits(self, service_id: str) -> list[Json]:
        """Return those of all projects. A project's token, even an admin's, lists only its own."""
        return self._list("limits", self._on_the_system(), service_id=service_id)

    def region_of(self, service: RegionalAdapter) -> str | None:
        """Return the one region in which the catalog has a service."""
        with reading("Keystone"):
            service.check_region()
            found = self._access().service_catalog.get_endpoint_data_list(
                service_type=service.service_type, interface=service.interface
            )
        return found[0].region_name if found else None

    def _on_the_system(self) -> v3.Token | None:
        """Return the same account in the system's scope, unless it is there already."""
        with reading("Keystone"):
            if (access := self._access()).system_scoped:
                return None
            auth = v3.Token(self._root(), str(access.auth_token), system_scope="all")
            try:
                auth.get_access(self._session)
            except (exceptions.Unauthorized, exceptions.Forbidden):
                raise CloudUnreadable(
                    "cannot read the projects' limits without a role on the system: "
                    f"openstack role add --user {access.user_id} --system all reader"
                ) from None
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
