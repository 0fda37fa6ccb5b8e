"""Make Neutron's networks, ports and floating addresses in the real sandbox."""

from collections.abc import Mapping
from typing import Any

from watcher_preemptible_sandbox import layout
from watcher_preemptible_sandbox.client import Client, Record
from watcher_preemptible_sandbox.databases import Databases

_OWNER = layout.TENANTS[0]


class Networks:
    def __init__(self, users: Mapping[str, Client]) -> None:
        self._users = users
        self._neutron = users["admin"].neutron

    def create(self, cidr: str = "10.0.0.0/24", user: str = _OWNER, **subnet: Any) -> str:
        """Return the id of a network with one subnet, of which the gateway takes an address."""
        network_id: str = self.add("network", user, name=cidr)["id"]
        self.add_subnet(network_id, cidr, user, **subnet)
        return network_id

    def add_subnet(self, network_id: str, cidr: str, user: str = _OWNER, **fields: Any) -> Record:
        version = 6 if ":" in cidr else 4
        fields = {"network_id": network_id, "cidr": cidr, "ip_version": version, **fields}
        return self.add("subnet", user, **fields)

    def add_port(self, network_id: str, user: str = _OWNER, **fields: Any) -> Record:
        return self.add("port", user, network_id=network_id, **fields)

    def add_floating_ips(self, *ports: Record, user: str = _OWNER) -> list[Record]:
        """Route the ports' subnet to a new external network, and give each an address there."""
        external: dict[str, Any] = {"router:external": True}
        outside = self.add("network", "admin", **external)["id"]
        self.add_subnet(outside, "203.0.113.0/24", "admin")
        router = self.add("router", user, external_gateway_info={"network_id": outside})
        inside = {"subnet_id": ports[0]["fixed_ips"][0]["subnet_id"]}
        self._users[user].neutron.put(f"/routers/{router['id']}/add_router_interface", inside)
        return [
            self.add("floatingip", user, floating_network_id=outside, port_id=port["id"])
            for port in ports
        ]

    def add(self, kind: str, user: str = _OWNER, **fields: Any) -> Record:
        return dict(self._users[user].neutron.post(f"/{kind}s", {kind: fields})[kind])

    def all(self, kind: str, **query: Any) -> list[Record]:
        """Such as ``all("port", device_id=server_id)``."""
        return list(self._neutron.get(f"/{kind}s", **query)[f"{kind}s"])

    def set_quota(self, user: str = _OWNER, **limits: int) -> None:
        body = {"quota": {**limits, "force": True}}
        self._neutron.put(f"/quotas/{self._users[user].project_id}", body)

    def clear(self, databases: Databases) -> None:
        """Empty Neutron, which starts with no rows. Its API would take a second for each port."""
        tables = databases.run("neutron", "SHOW TABLES")
        databases.run("neutron", *(f"DELETE FROM `{table}`" for table in tables))
