"""Neutron. Calls raise ``CloudUnreadable``."""

import contextlib
import math
from collections import Counter

from keystoneauth1.exceptions import NotFound

from watcher_preemptible.clients.auxiliary import AuxiliaryApi
from watcher_preemptible.clients.calls import Json, reading

_VNIC_TYPE = "binding:vnic_type"


class NeutronApi(AuxiliaryApi):
    NAME, VERSION = "Neutron", "v2.0"

    def check(self) -> None:
        self._get("/ports", device_id="nobody", fields="id")

    def vnic_types(self, server_id: str) -> set[str]:
        ports = self._get("/ports", device_id=server_id, fields=_VNIC_TYPE).get("ports", ())
        return {port.get(_VNIC_TYPE, "normal") for port in ports}

    def network_ids(self, project_id: str) -> set[str]:
        """Return the project's own networks and the shared ones."""
        lists = self._get("/networks", project_id=project_id), self._get("/networks", shared="true")
        return {each["id"] for listed in lists for each in listed.get("networks", ())}

    def addresses_left(self, network_id: str) -> float:
        """A port takes an address of each IP version that its network has."""
        found = self._of_extension(f"/network-ip-availabilities/{network_id}")
        free = Counter[int]()
        for subnet in found.get("network_ip_availability", {}).get("subnet_ip_availability", ()):
            free[subnet["ip_version"]] += max(0, subnet["total_ips"] - subnet["used_ips"])
        return min(free.values(), default=math.inf)

    def ports_left(self, project_id: str) -> float:
        port = self._of_extension(f"/quotas/{project_id}/details").get("quota", {}).get("port")
        limited = port and port["limit"] >= 0
        return float(port["limit"] - port["used"] - port["reserved"]) if limited else math.inf

    def _of_extension(self, path: str) -> Json:
        """Return nothing if Neutron lacks it."""
        with reading(self.NAME), contextlib.suppress(NotFound):
            return self._call("GET", path)
        return {}
