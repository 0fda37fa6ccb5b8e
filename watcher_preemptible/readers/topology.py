"""Which hosts are in scope, and which of Placement's providers belong to them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from oslo_log import log

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.nova_types import Aggregate, ComputeService, Server
from watcher_preemptible.clients.placement import ResourceProvider
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.model.cloud import Host, Provider, Summary
from watcher_preemptible.model.cpu_time import RATIO_KEY, used_ratio
from watcher_preemptible.policy.scope import Places, Scope
from watcher_preemptible.readers.cache import ProviderSummary, Remembered
from watcher_preemptible.readers.shared_disk import hosts_sharing_a_store

LOG = log.getLogger(__name__)

SHARES = "MISC_SHARES_VIA_AGGREGATE"


@dataclass(frozen=True)
class ProviderRef:
    """A resource provider. A host's own provider takes the host's name."""

    uuid: str
    generation: int
    name: str
    hosts: tuple[str, ...]


@dataclass(frozen=True)
class Topology:
    hosts: dict[str, Host]
    """Without inventories or traits."""
    providers: list[ProviderRef]
    places: Places

    def of(self, names: set[str]) -> "Topology":
        """Return the part that those hosts use."""
        return Topology(
            {name: host for name, host in self.hosts.items() if name in names},
            [
                replace(provider, hosts=used_by)
                for provider in self.providers
                if (used_by := tuple(name for name in provider.hosts if name in names))
            ],
            self.places,
        )

    def summary(self, now: float, summaries: Mapping[str, ProviderSummary]) -> Summary:
        """Return the hosts and providers with their inventories, given those by name."""
        hosts, providers = [], []
        for provider in self.providers:
            own = summaries[provider.name]
            if host := self.hosts.get(provider.name):
                hosts.append(replace(host, inventories=own.inventories, traits=own.traits))
            else:
                providers.append(
                    Provider(provider.name, provider.hosts, own.inventories, own.traits)
                )
        return Summary(now, hosts, providers)


class TopologyReader:
    def __init__(self, clients: Clients, memory: Remembered) -> None:
        self._clients = clients
        self._memory = memory

    def read(self, scope: Scope, default_cpu_ratio: float, lately: float) -> Topology:
        """A host that is down, but sent a heartbeat after ``lately``, is marked as lately up."""
        topology = self._read(scope, default_cpu_ratio, lately)
        check_mostly_up(list(topology.hosts.values()))
        return topology

    def as_if_all_counted(self) -> Topology:
        """Return every host as enabled and up, for a caller that learns their states elsewhere."""
        topology = self.whole(default_cpu_ratio=1, lately=0)
        return replace(topology, hosts={name: Host(name, {}) for name in topology.hosts})

    def whole(self, default_cpu_ratio: float, lately: float) -> Topology:
        """Return every host, however many are down."""
        return self._read(Scope(), default_cpu_ratio, lately)

    def _read(self, scope: Scope, default_cpu_ratio: float, lately: float) -> Topology:
        services, aggregates, providers = self._listed()
        hypervisors = self._hypervisors(services, providers)
        host_of = _virtual_hosts(hypervisors, providers)
        places = _places(services, aggregates, hypervisors, host_of)
        in_scope = scope.hosts(*places).intersection(places.nodes)

        member_of: dict[str, list[Aggregate]] = {name: [] for name in in_scope}
        for aggregate in aggregates:
            for name in in_scope.intersection(aggregate["hosts"]):
                member_of[name].append(aggregate)
        hosts = {
            name: _host(services[name], member_of[name], default_cpu_ratio, lately)
            for name in sorted(in_scope)
        }
        by_host = {host: hypervisors[uuid] for uuid, host in host_of.items()}
        for name in in_scope.intersection(hosts_sharing_a_store(by_host)):
            hosts[name] = replace(hosts[name], shares_disk=True)

        users: dict[str, tuple[str, ...]] = {
            uuid: (host_of[root],)
            for uuid, provider in providers.items()
            if (root := provider["root_provider_uuid"]) in host_of
        }
        if any(
            provider["root_provider_uuid"] not in hypervisors for provider in providers.values()
        ):
            users.update(self._shared(host_of))
        refs = []
        for uuid in sorted(users.keys() & providers.keys()):
            name = providers[uuid]["name"]
            name = host_of.get(uuid) or (uuid if name in services else name)
            refs.append(ProviderRef(uuid, providers[uuid]["generation"], name, users[uuid]))
        return Topology(hosts, refs, places).of(in_scope)

    def places(self) -> Places:
        services, aggregates, providers = self._listed()
        hypervisors = self._hypervisors(services, providers)
        return _places(services, aggregates, hypervisors, _virtual_hosts(hypervisors, providers))

    def places_around(self, own: Places, scopes: Sequence[Scope]) -> Places:
        """Add to a few hosts' places what it takes to resolve those scopes for them."""
        if not any(scope.limits_hosts for scope in scopes):
            return own
        aggregates = self._clients.nova.aggregates()
        # A host changes its zone only with these, so the list of all services can be kept.
        key = {
            (a["availability_zone"], h)
            for a in aggregates
            if a["availability_zone"]
            for h in a["hosts"]
        }
        known_key, zones = self._memory.zones or (None, {})
        if key != known_key or own.nodes.keys() - zones.keys():
            zones = {name: each.zone for name, each in self._clients.nova.services().items()}
            self._memory.zones = key, zones
        if any(scope.unknown_hosts(zones, own.nodes) for scope in scopes):
            return self.places()  # It may be another host's hypervisor, or a host that is new.
        return Places(zones, aggregates, own.nodes)

    def _listed(
        self,
    ) -> tuple[dict[str, ComputeService], list[Aggregate], dict[str, ResourceProvider]]:
        nova = self._clients.nova
        from_nova, providers = self._clients.together(
            lambda: (nova.services(), nova.aggregates()), self._clients.placement.providers
        )
        return *from_nova, providers

    def _hypervisors(
        self, services: dict[str, ComputeService], providers: dict[str, ResourceProvider]
    ) -> Mapping[str, Json]:
        """Return the hypervisors by provider id. They are slow to list, and seldom change."""
        nova = self._clients.nova
        key = sorted([*(str(service.id) for service in services.values()), *providers])
        known_key, known = self._memory.hypervisors or (None, {})
        hypervisors = known if key == known_key else nova.hypervisors()
        # Nova hides a host until it is mapped, and a whole page of those ends its list early.
        listed = {each["service"]["host"] for each in hypervisors.values()}
        if any(each.enabled and each.up for name, each in services.items() if name not in listed):
            roots = {each["root_provider_uuid"] for each in providers.values()}
            found = self._clients.concurrently(nova.hypervisor, sorted(roots - hypervisors.keys()))
            hypervisors = {**hypervisors, **{each["id"]: each for each in found if each}}
        if hypervisors is not known:
            nova.services()  # A cell that went down meanwhile was left out silently.
            self._memory.hypervisors = key, hypervisors
        return hypervisors

    def _shared(self, host_of: dict[str, str]) -> dict[str, tuple[str, ...]]:
        """Return the hosts that each sharing provider serves."""
        placement, users = self._clients.placement, {}
        for uuid in placement.providers(required=SHARES):
            groups = placement.part_of(uuid, "aggregates")
            members = placement.providers(member_of=f"in:{','.join(groups)}") if groups else {}
            roots = {member["root_provider_uuid"] for member in members.values()}
            if uuid not in host_of:
                users[uuid] = tuple(sorted(host_of[root] for root in roots if root in host_of))
        return users


class HostsDown(CloudUnreadable):
    """Most hosts are down, and none of them was up lately."""


def check_mostly_up(hosts: Sequence[Host]) -> None:
    """Raise if most hosts are down, since the others would then seem to need all the room."""
    enabled = [host for host in hosts if host.enabled]
    if 2 * (down := sum(not host.up for host in enabled)) > len(enabled):
        error = CloudUnreadable if any(host.lately_up for host in enabled) else HostsDown
        raise error(f"{down} of the {len(enabled)} enabled hosts in scope are down")


def state_of_host(
    clients: Clients, name: str, witness: Server | None, lately: float
) -> Host | None:
    """Ask a server on it first. To show one service, Nova loads them all."""
    if witness and witness.host_status == "UP":
        return Host(name, {}, zone=witness.zone)
    service = clients.nova.services(host=name).get(name)
    return _host(service, [], 1.0, lately) if service else None


def _places(
    services: dict[str, ComputeService],
    aggregates: list[Aggregate],
    hypervisors: Mapping[str, Json],
    host_of: dict[str, str],
) -> Places:
    zones = {name: service.zone for name, service in services.items()}
    nodes = {host: hypervisors[uuid]["hypervisor_hostname"] for uuid, host in host_of.items()}
    return Places(zones, aggregates, nodes)


def _virtual_hosts(
    hypervisors: Mapping[str, Json], providers: dict[str, ResourceProvider]
) -> dict[str, str]:
    """Return the host of each root provider. Bare metal, and hosts of many nodes, have none."""
    host_of = {
        uuid: hypervisor["service"]["host"]
        for uuid, hypervisor in hypervisors.items()
        if uuid in providers and hypervisor["hypervisor_type"] != "ironic"
    }
    nodes = Counter(host_of.values())
    return {uuid: host for uuid, host in host_of.items() if nodes[host] == 1}


def _host(
    service: ComputeService, aggregates: list[Aggregate], default_cpu_ratio: float, lately: float
) -> Host:
    ratios = [each["metadata"][RATIO_KEY] for each in aggregates if RATIO_KEY in each["metadata"]]
    ratio, bad = used_ratio(ratios, default_cpu_ratio)
    if bad:
        LOG.warning("Host %s has an invalid %s, %r; using %s", service.host, RATIO_KEY, bad, ratio)
    names = tuple(sorted(aggregate["name"] for aggregate in aggregates))
    lately_up = not service.up and (service.last_heartbeat or 0) > lately
    return Host(
        service.host,
        {},
        frozenset(),
        service.zone,
        names,
        service.enabled,
        service.up,
        ratio,
        lately_up,
    )
