"""Keeps the servers and their allocations up by what Nova's API says has changed."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.times import OVERLAP_SECONDS
from watcher_preemptible.readers.cache import KnownServers, Remembered
from watcher_preemptible.readers.observation import Observation
from watcher_preemptible.readers.placement import Allocations, PlacementReader, Summaries
from watcher_preemptible.readers.servers import read_servers_on
from watcher_preemptible.readers.topology import Topology


def by_changes(
    clients: Clients,
    memory: Remembered,
    topology: Topology,
    now: float,
    exact: bool,
    victims: Collection[str] = (),
) -> Observation:
    """Bring what is remembered up to date. The hosts of ``victims`` are read anew."""
    known, placement = memory.servers, PlacementReader(clients, memory)
    servers, doubtful = _after_changes(clients, known)
    doubtful.update(str(servers[each].host) for each in victims if each in servers)
    unmatched = {host: ids for host, ids in known.unmatched.items() if host not in doubtful}

    def read_anew(hosts: set[str], summaries: Summaries | None) -> tuple[Allocations, Summaries]:
        if hosts:
            # A call for each host pays off for up to half of them.
            few = 2 * len(hosts) <= len(topology.places.nodes)
            listed = read_servers_on(clients, hosts) if few else clients.nova.servers()
            for server in [each for each in servers.values() if each.host in hosts]:
                del servers[server.id]
            servers.update((server.id, server) for server in listed if server.host in hosts)
            clients.nova.services()  # Nova's lists leave out a down cell silently.
        summaries = summaries or placement.summaries(topology.providers, exact)
        return placement.allocations(topology.providers, summaries, hosts)

    held, summaries = read_anew(topology.hosts.keys() - unmatched.keys(), None)
    # Placement tells of a server that came or went without Nova's reporting it.
    found = _unmatched(topology, servers.values(), held)
    if surprising := {h for h, ids in found.items() if not ids <= unmatched.get(h, ids)}:
        held, summaries = read_anew(surprising, summaries)
        found = _unmatched(topology, servers.values(), held)
    memory.servers = KnownServers(now, servers, unmatched | found)
    return Observation(topology, list(servers.values()), held, summaries, frozenset(topology.hosts))


def _after_changes(clients: Clients, known: KnownServers) -> tuple[dict[str, Server], set[str]]:
    """Return the servers as they are now, and the hosts for which that is in doubt."""
    if not known.unmatched:
        return {}, set()
    since = int(known.read_at) - OVERLAP_SECONDS
    changed = clients.nova.changed_servers(since)
    clients.nova.services()  # The changes of a down cell would be lost for good.
    # Nova no longer tells of a change that it told of before: its row was purged or restored.
    untold = (s for s in known.by_id.values() if s.updated > since and s.id not in changed)
    doubtful = {str(server.host) for server in untold}
    servers = {**known.by_id, **changed}
    return {key: s for key, s in servers.items() if s and s.host}, doubtful


def _unmatched(
    topology: Topology, servers: Iterable[Server], held: Allocations
) -> dict[str, frozenset[str]]:
    on_host: dict[str | None, set[str]] = defaultdict(set)
    for server in servers:
        on_host[server.host].add(server.id)
    for consumer, by_provider in held.items():
        for name in by_provider:
            on_host[name] ^= {consumer}
    return {host: frozenset(on_host[host]) for host in topology.hosts}
