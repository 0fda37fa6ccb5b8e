"""Plain REST access to a sandbox, which shares no code with the plugin's readers."""

from collections.abc import Iterator
from typing import Any

import requests
from keystoneauth1 import session
from keystoneauth1.identity import v3

from watcher_preemptible_sandbox import configuration
from watcher_preemptible_sandbox.calls import DRIVER_AGENT
from watcher_preemptible_sandbox.errors import SandboxError
from watcher_preemptible_sandbox.settings import Settings

#: An object of a service's API, as decoded from JSON.
Record = dict[str, Any]


class ApiError(SandboxError):
    def __init__(self, response: requests.Response) -> None:
        request = response.request
        body = " ".join(response.text.split())
        super().__init__(f"{request.method} {request.url}: {response.status_code} {body}")
        self.status = response.status_code


class Api:
    """One service. Calls take and return decoded JSON, and raise ApiError on a refusal."""

    def __init__(self, shared: session.Session, url: str, version: str | None = None) -> None:
        self._session = shared
        self._url = url
        self._headers = {"OpenStack-API-Version": version} if version else {}

    def request(self, method: str, path: str, **arguments: Any) -> Any:
        headers = {"Accept": "application/json", **self._headers, **arguments.pop("headers", {})}
        response = self._session.request(
            self._url + path, method, headers=headers, raise_exc=False, **arguments
        )
        if not response.ok:
            raise ApiError(response)
        return response.json() if response.content else None

    def get(self, path: str, **query: Any) -> Any:
        return self.request("GET", path, params=query)

    def post(self, path: str, body: Any = None) -> Any:
        return self.request("POST", path, json=body)

    def put(self, path: str, body: Any = None) -> Any:
        return self.request("PUT", path, json=body)

    def patch(self, path: str, body: Any) -> Any:
        return self.request("PATCH", path, json=body)

    def delete(self, path: str) -> None:
        self.request("DELETE", path)

    def pages(self, path: str, key: str, **query: Any) -> Iterator[Record]:
        """Yield the items under ``key`` from every page of a list."""
        page = self.get(path, **query)
        while True:
            yield from page[key]
            # While a server is being scheduled, Nova can cut a page short and leave out its link.
            more = key == "servers" or page.get("next") or page.get(f"{key}_links")
            if not (page[key] and more):
                return
            last = page[key][-1]
            query["marker"] = last.get("uuid") or last["id"]
            try:
                page = self.get(path, **query)
            except ApiError:
                # A build that broke before Nova had mapped it to a cell fails as a marker.
                if key != "servers" or last["status"] != "BUILD" or page.get("servers_links"):
                    raise
                return


class Client:
    """The APIs as one user: ``admin`` or a tenant."""

    def __init__(self, settings: Settings, user: str = "admin") -> None:
        http = requests.Session()
        http.trust_env = False  # No proxy stands between us and loopback.
        auth = v3.Password(**configuration.credentials(settings, user, user))  # type: ignore[arg-type]
        self.session = session.Session(
            auth=auth, session=http, timeout=300, user_agent=DRIVER_AGENT
        )
        self._settings = settings
        self.keystone = Api(self.session, f"{settings.url('keystone')}/v3")
        self.glance = Api(self.session, f"{settings.url('glance')}/v2")
        self.nova = Api(self.session, f"{settings.url('nova')}/v2.1", "compute 2.96")
        self.placement = Api(self.session, settings.url("placement"), "placement 1.39")
        self.watcher = Api(self.session, f"{settings.url('watcher')}/v1", "infra-optim latest")
        self.preemptible = Api(self.session, f"{settings.url('preemptible')}/v1")
        self.neutron = Api(self.session, f"{settings.url('network')}/v2.0")

    @property
    def cinder(self) -> Api:
        if not self._settings.real:
            raise SandboxError(f"A {self._settings.kind} sandbox has no Cinder")
        return Api(self.session, f"{self._settings.url('cinder')}/v3", "volume 3.70")

    @property
    def project_id(self) -> str:
        return str(self.session.get_project_id())
