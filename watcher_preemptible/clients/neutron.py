"""Neutron. Calls raise ``CloudUnreadable``."""

import contextlib
import math
from collections import defaultdict
from ipaddress import ip_address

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

    def addresses_left(self, network_id: str, wanted: int) -> dict[str | None, float]:
        """Return for how many ports each segment has addresses, exactly if it is below ``wanted``.

        A port takes one of each IP version. A network that is not routed has the segment ``None``.
        """
        found = self._of_extension(f"/network-ip-availabilities/{network_id}")
        counted = found.get("network_ip_availability", {}).get("subnet_ip_availability", ())
        spare = {each["subnet_id"]: each["total_ips"] - each["used_ips"] for each in counted}
        listed = self._get("/subnets", network_id=network_id)["subnets"] if spare else ()
        alike = defaultdict(list)
        for subnet in (each for each in listed if each["id"] in spare):
            alike[subnet.get("segment_id"), subnet["ip_version"]].append(subnet)
        left: dict[str | None, float] = {}
        for (segment, _version), subnets in alike.items():
            free = sum(max(0, spare[each["id"]]) for each in subnets)
            if free < wanted:  # It takes a list of all ports to know better.
                free = sum(max(0, spare[s["id"]] + self._used_outside_pools(s)) for s in subnets)
            left[segment] = min(free, left.get(segment, math.inf))
        return left or {None: math.inf}

    def _used_outside_pools(self, subnet: Json) -> int:
        """Neutron counts these as used, such as a router's, though only the pools are its total."""
        pools = [(ip_address(p["start"]), ip_address(p["end"])) for p in subnet["allocation_pools"]]
        ports = self._get("/ports", fixed_ips=f"subnet_id={subnet['id']}", fields="fixed_ips")
        taken = (ip for port in ports["ports"] for ip in port["fixed_ips"])
        numbers = [
            int(ip_address(ip["ip_address"])) for ip in taken if ip["subnet_id"] == subnet["id"]
        ]
        return sum(not any(int(first) <= n <= int(last) for first, last in pools) for n in numbers)

    def ports_left(self, project_id: str) -> float:
        port = self._of_extension(f"/quotas/{project_id}/details").get("quota", {}).get("port")
        limited = port and port["limit"] >= 0
        return float(port["limit"] - port["used"] - port["reserved"]) if limited else math.inf

    def _of_extension(self, path: str) -> Json:
        """Return nothing if Neutron lacks it."""
        with reading(self.NAME), contextlib.suppress(NotFound):
            return self._call("GET", path)
        return {}
