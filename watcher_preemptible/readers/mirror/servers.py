"""Every host and server as Nova's database has them, at a cost that follows their changes."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, Protocol

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.clock import Clock
from watcher_preemptible.common.times import OVERLAP_SECONDS
from watcher_preemptible.model.cloud import Host, Inventory
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.host_owners import HostOwners
from watcher_preemptible.policy.scope import Places
from watcher_preemptible.readers.cache import FULL_REFRESH_SECONDS
from watcher_preemptible.readers.mirror.capacities import Capacities
from watcher_preemptible.readers.mirror.memberships import GroupTables, Memberships

REFRESH_SECONDS = 300
_MOMENT_SECONDS = 1
# A query returns this many servers in no time.
FEW_SERVERS = 500
_ENDLESS = Inventory(2**40, 2**40)


class Node(NamedTuple):
    host: str
    provider_id: str
    name: str
    """Its hypervisor's."""
    cores: int
    enabled: bool = True
    up: bool = True
    last_heartbeat: float | None = None
    """Of one that is down, unless an operator says so."""
    zone: str | None = None
    cell: str | None = None
    owners: frozenset[str] | None = None


class NovaDatabase(GroupTables, Protocol):
    """Its methods raise ``CloudUnreadable`` if a cell does not answer."""

    def nodes(self) -> list[Node]: ...

    def flavors(self) -> dict[str, Flavor]:
        """Return every flavor as it is now, by name."""

    def servers(self) -> list[Server]:
        """Return those that are on a host, with what can be known of them cheaply."""

    def servers_on(self, hosts: Collection[str]) -> list[Server]:
        """Return those on some hosts, with all that bears on a decision."""

    def changed_servers(self, since: float) -> tuple[list[Server], int]:
        """Return those that have changed, and how many are on a host. One that went has none."""

    def ranks_in(self, project_ids: Collection[str]) -> dict[str, str]:
        """Return what the servers of those projects have as their rank, by id."""


@dataclass(frozen=True)
class MirroredCloud:
    nodes: Mapping[str, Node]
    """By host."""
    servers: Collection[Server]
    capacities: Capacities

    @property
    def places(self) -> Places:
        """Without zones and aggregates, which are read only if a scope names any."""
        names = {host: node.name for host, node in self.nodes.items()}
        return Places(dict.fromkeys(names, ""), [], names)

    @property
    def owners(self) -> HostOwners:
        return {host: node.owners for host, node in self.nodes.items() if node.owners is not None}

    def hosts(
        self,
        traits: Collection[str],
        lately: float,
        used: Mapping[str | None, Mapping[str, int]] | None = None,
    ) -> list[Host]:
        """Return the hosts with that much in use, each as one provider with all of its tree.

        Of a request's ``traits``, each gets those that another provider might lend it.
        """
        capacities, inventory = self.capacities, cache(Inventory)  # Most hosts are alike.
        shared = dict.fromkeys(capacities.shared.capacity, _ENDLESS)

        def host(node: Node) -> Host:
            own, tree = capacities.provisions[node.provider_id], capacities.trees[node.provider_id]
            in_use = (used or {}).get(node.host, {})
            inventories = {
                name: inventory(
                    size,
                    min(size, node.cores) if name == "VCPU" else size,
                    used=in_use.get(name, 0),
                )
                for name, size in tree.capacity.items()
            }
            lent = traits and (tree.traits | capacities.shared.traits).intersection(traits)
            return Host(
                node.host,
                inventories | shared,
                own.traits.union(lent) if lent else own.traits,
                node.zone,
                enabled=node.enabled,
                up=node.up,
                lately_up=(node.last_heartbeat or 0) > lately,
                move_group=node.cell,
            )

        return list(map(host, self.nodes.values()))


NOTHING_MIRRORED = MirroredCloud({}, (), Capacities())


@dataclass(frozen=True)
class _KnownServers:
    by_id: Mapping[str, Server] = field(default_factory=dict)
    read_at: float = 0
    read_whole_at: float = 0


@dataclass(frozen=True)
class _KnownCapacities:
    capacities: Capacities = field(default_factory=Capacities)
    provider_ids: frozenset[str] = frozenset()
    read_at: float = 0


class Mirror:
    """Threads share it without a lock: each value is replaced whole, and is true by itself."""

    def __init__(self, clients: Clients, database: NovaDatabase, clock: Clock) -> None:
        self._clients, self.database, self._clock = clients, database, clock
        self._servers, self._capacities = _KnownServers(), _KnownCapacities()
        self.memberships = Memberships(database)

    def read(self, max_age: float = 2 * REFRESH_SECONDS) -> MirroredCloud:
        """Catch up. The capacities may be ``max_age`` seconds old."""
        hosts, servers = self._clients.together(
            lambda: self._read_nodes(max_age), self._read_servers
        )
        nodes, capacities = hosts
        known = {node.host: node for node in nodes if node.provider_id in capacities.trees}
        return MirroredCloud(known, servers, capacities)

    def refresh_capacities(self) -> bool:
        """Read them again, unless that was done a moment ago. Return whether any has changed."""
        before = self._capacities.capacities.provisions
        return self._read_nodes(_MOMENT_SECONDS)[1].provisions != before

    def _read_nodes(self, max_age: float) -> tuple[Sequence[Node], Capacities]:
        nodes, known, now = self.database.nodes(), self._capacities, self._clock.now()
        count = Counter(node.host for node in nodes)
        nodes = [node for node in nodes if count[node.host] == 1]
        ids = frozenset(node.provider_id for node in nodes)
        if now >= known.read_at + max_age or ids - known.provider_ids:
            same_period = now // FULL_REFRESH_SECONDS == known.read_at // FULL_REFRESH_SECONDS
            capacities = known.capacities if same_period else Capacities()
            known = _KnownCapacities(capacities.refreshed(self._clients), ids, now)
            self._capacities = known
        return nodes, known.capacities

    def _read_servers(self) -> Collection[Server]:
        known, now = self._servers, self._clock.now()
        if len(known.by_id) > FEW_SERVERS and now < known.read_whole_at + FULL_REFRESH_SECONDS:
            changed, count = self.database.changed_servers(known.read_at - OVERLAP_SECONDS)
            by_id = dict(known.by_id)
            for server in changed:
                by_id.pop(server.id, None)
            by_id.update((server.id, server) for server in changed if server.host)
            # A deleted server's row may have been archived before we saw it.
            if len(by_id) == count:
                self._servers = _KnownServers(by_id, now, known.read_whole_at)
                return by_id.values()
        servers = self.database.servers()
        self._servers = _KnownServers({server.id: server for server in servers}, now, now)
        return servers
