"""Which hosts are in scope, and which of Placement's providers belong to them."""

from collections import Counter
from dataclasses import dataclass, replace

from oslo_log import log

from watcher_preemptible.clients import Clients, Json, together
from watcher_preemptible.engine.cloud import Host
from watcher_preemptible.engine.cpu_time import RATIO_KEY, used_ratio
from watcher_preemptible.engine.errors import CloudUnreadable
from watcher_preemptible.readers.scope import Scope

LOG = log.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """A resource provider. A host's own provider takes the host's name."""

    uuid: str
    generation: int
    name: str
    hosts: tuple[str, ...]


@dataclass(frozen=True)
class Topology:
    hosts: dict[str, Host]
    """Without inventories or traits."""
    sources: list[Source]
    hosts_in_cloud: int = 0

    def of(self, names: set[str]) -> "Topology":
        """Return the part that those hosts use."""
        return Topology(
            {name: host for name, host in self.hosts.items() if name in names},
            [
                replace(source, hosts=used_by)
                for source in self.sources
                if (used_by := tuple(name for name in source.hosts if name in names))
            ],
            self.hosts_in_cloud,
        )


class TopologyReader:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._known: tuple[object, dict[str, Json]] = (None, {})

    def forget(self) -> None:
        self._known = (None, {})

    def services(self, **query: str) -> dict[str, Json]:
        """Return the compute services by host, provided that every cell answers."""
        services = self._clients.nova_list(
            "/os-services", "services", binary="nova-compute", **query
        )
        if silent := [service["host"] for service in services if service["status"] == "UNKNOWN"]:
            raise CloudUnreadable(f"the cell of host {min(silent)} is down")
        return {service["host"]: service for service in services}

    def read(
        self, scope: Scope, default_cpu_ratio: float, with_aggregates: bool = True
    ) -> Topology:
        def from_nova() -> tuple[dict[str, Json], list[Json]]:
            if with_aggregates or scope.limits_hosts:
                return self.services(), self._clients.nova_list("/os-aggregates", "aggregates")
            return self.services(), []

        (services, aggregates), providers = together(from_nova, self._providers)
        hypervisors = self._hypervisors(services, providers)
        host_of = _virtual_hosts(hypervisors, providers)
        zones = {name: service["zone"] for name, service in services.items()}
        nodes = {host: hypervisors[uuid]["hypervisor_hostname"] for uuid, host in host_of.items()}
        in_scope = scope.hosts(zones, aggregates, nodes).intersection(nodes)

        member_of: dict[str, list[Json]] = {name: [] for name in in_scope}
        for aggregate in aggregates:
            for name in in_scope.intersection(aggregate["hosts"]):
                member_of[name].append(aggregate)
        hosts = {
            name: _host(services[name], member_of[name], default_cpu_ratio) for name in in_scope
        }
        enabled = [host for host in hosts.values() if host.enabled]
        if 2 * (down := sum(not host.up for host in enabled)) > len(enabled):
            raise CloudUnreadable(f"{down} of the {len(enabled)} enabled hosts in scope are down")

        users: dict[str, tuple[str, ...]] = {
            uuid: (host_of[root],)
            for uuid, provider in providers.items()
            if (root := provider["root_provider_uuid"]) in host_of
        }
        if any(
            provider["root_provider_uuid"] not in hypervisors for provider in providers.values()
        ):
            users.update(self._shared(host_of))
        sources = []
        for uuid in users.keys() & providers.keys():
            name = providers[uuid]["name"]
            name = host_of.get(uuid) or (uuid if name in services else name)
            sources.append(Source(uuid, providers[uuid]["generation"], name, users[uuid]))
        return Topology(hosts, sources, len(nodes)).of(in_scope)

    def _providers(self, **query: str) -> dict[str, Json]:
        listed = self._clients.placement_get("/resource_providers", **query)["resource_providers"]
        return {provider["uuid"]: provider for provider in listed}

    def _hypervisors(
        self, services: dict[str, Json], providers: dict[str, Json]
    ) -> dict[str, Json]:
        """Return the hypervisors by provider id. They are slow to list, and seldom change."""
        key = (frozenset(service["id"] for service in services.values()), frozenset(providers))
        known_key, hypervisors = self._known
        if key != known_key:
            listed = self._clients.nova_list("/os-hypervisors/detail", "hypervisors")
            self.services()  # A cell that went down meanwhile was left out silently.
            hypervisors = {hypervisor["id"]: hypervisor for hypervisor in listed}
            self._known = (key, hypervisors)
        return hypervisors

    def _shared(self, host_of: dict[str, str]) -> dict[str, tuple[str, ...]]:
        """Return the hosts that each sharing provider serves."""
        users = {}
        for uuid in self._providers(required="MISC_SHARES_VIA_AGGREGATE"):
            groups = self._clients.placement_get(f"/resource_providers/{uuid}/aggregates")[
                "aggregates"
            ]
            members = self._providers(member_of=f"in:{','.join(groups)}") if groups else {}
            roots = {member["root_provider_uuid"] for member in members.values()}
            if uuid not in host_of:
                users[uuid] = tuple(sorted(host_of[root] for root in roots if root in host_of))
        return users


def _virtual_hosts(hypervisors: dict[str, Json], providers: dict[str, Json]) -> dict[str, str]:
    """Return the host of each root provider. Bare metal, and hosts of many nodes, have none."""
    host_of = {
        uuid: hypervisor["service"]["host"]
        for uuid, hypervisor in hypervisors.items()
        if uuid in providers and hypervisor["hypervisor_type"] != "ironic"
    }
    nodes = Counter(host_of.values())
    return {uuid: host for uuid, host in host_of.items() if nodes[host] == 1}


def _host(service: Json, aggregates: list[Json], default_cpu_ratio: float) -> Host:
    ratios = [each["metadata"][RATIO_KEY] for each in aggregates if RATIO_KEY in each["metadata"]]
    ratio, bad = used_ratio(ratios, default_cpu_ratio)
    if bad:
        LOG.warning("Host %s has the %s %r; using %s", service["host"], RATIO_KEY, bad, ratio)
    names = tuple(sorted(aggregate["name"] for aggregate in aggregates))
    return replace(host_of_service(service), aggregates=names, cpu_used_ratio=ratio)


def host_of_service(service: Json) -> Host:
    return Host(
        name=service["host"],
        inventories={},
        zone=service["zone"],
        enabled=service["status"] == "enabled",
        up=service["state"] == "up",
    )
