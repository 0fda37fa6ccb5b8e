"""What Cinder, Glance and Neutron share: Nova calls them, and we ask whether they would answer."""

import re
from typing import Any, cast

from keystoneauth1.adapter import Adapter
from keystoneauth1.exceptions import EndpointNotFound

from watcher_preemptible.clients.calls import Json, reading

# A boot may be waiting, which a server that does not need the service could serve meanwhile.
_PATIENCE_SECONDS = 10


class AuxiliaryApi:
    """A cloud need not have the service, or show it to us."""

    NAME: str
    VERSION: str

    def __init__(self, endpoint: Adapter | None) -> None:
        self._endpoint = endpoint

    def _get(self, path: str, headers: Json | None = None, **query: Any) -> Json:
        """Return nothing if the catalog lacks the service. Raises ``CloudUnreadable``."""
        with reading(self.NAME):
            try:
                timeout = self._endpoint and self._endpoint.session.timeout
                timeout = min(timeout or _PATIENCE_SECONDS, _PATIENCE_SECONDS)
                return self._call("GET", path, params=query, headers=headers, timeout=timeout)
            except EndpointNotFound:
                return {}

    def _call(self, method: str, path: str, **options: Any) -> Json:
        """Raises keystoneauth's errors. Its discovery would cost a call with a long time-out."""
        if not (self._endpoint and (root := self._endpoint.get_endpoint())):
            raise EndpointNotFound(f"{self.NAME} is not in the catalog")
        version = "" if re.search(rf"[^/]/{self.VERSION}(/|$)", root) else f"/{self.VERSION}"
        url = f"{root.rstrip('/')}{version}{path}"
        return cast(Json, self._endpoint.request(url, method, raise_exc=True, **options).json())
