"""Reads named hosts afresh, at a cost that follows only them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.clients.placement import Amounts, ResourceProvider
from watcher_preemptible.common.times import to_text
from watcher_preemptible.model.cloud import Host
from watcher_preemptible.model.request import Demand
from watcher_preemptible.policy.scope import Places
from watcher_preemptible.readers.cache import ProviderSummary, Remembered
from watcher_preemptible.readers.observation import Observation
from watcher_preemptible.readers.placement import PlacementReader, by_consumer, total_of
from watcher_preemptible.readers.servers import read_servers_on
from watcher_preemptible.readers.topology import SHARES, ProviderRef, Topology, state_of_host

ServersOn = Callable[[Collection[str]], list[Server]]


class HostReader:
    """Reads what bears on a request's ``demand``, and on ``moves`` if there may be any."""

    def __init__(self, clients: Clients, memory: Remembered, demand: Demand, moves: bool) -> None:
        self._clients, self._api, self._memory = clients, clients.placement, memory
        self._classes = demand.resources.keys()
        traits = (demand.traits, *(need.traits for need in demand.needs))
        self._with_traits = moves or any(each.names() for each in traits)

    def read(
        self, nodes: Mapping[str, str], lately: float, servers_on: ServersOn | None = None
    ) -> Observation:
        """``nodes`` has the id of each host's own provider. The places are only those hosts'.

        ``servers_on`` takes the place of Nova's API, for one who has its database.
        """
        clients = self._clients
        servers, inventories = clients.together(
            lambda: servers_on(nodes) if servers_on else read_servers_on(clients, nodes),
            lambda: self._inventories(nodes),
        )
        own, shared, summaries, node_names = inventories
        # After Nova's lists, as for any observation.
        on_own = clients.concurrently(self._allocations_on, own)
        consumers = {each.name: found for each, found in zip(own, on_own, strict=True)}
        used = {name: total_of(found) for name, found in consumers.items()}
        if shared:
            consumers |= self._parts_of(shared, servers)
            # Last: what is freed in between then counts twice, which takes no victim.
            used |= {each.name: self._api.part_of(each.uuid, "usages") for each in shared}

        witnesses = {server.host: server for server in servers}

        def state(name: str) -> Host | None:
            return state_of_host(clients, name, witnesses.get(name), lately)

        hosts = {host.name: host for host in clients.concurrently(state, node_names) if host}
        places = Places({name: str(host.zone) for name, host in hosts.items()}, [], node_names)
        return Observation(
            Topology(hosts, own + shared, places).of(set(hosts)),
            servers,
            by_consumer(consumers),
            {name: summary.with_use(used[name]) for name, summary in summaries.items()},
        )

    def _allocations_on(self, provider: ProviderRef) -> Mapping[str, Amounts]:
        # Each new allocation changes the generation, so an idle device needs no second look.
        if self._memory.consumers.get(provider.uuid) == (provider.generation, {}):
            return {}
        found = self._api.allocations_on(provider.uuid)
        if not found and provider.name not in provider.hosts:
            self._memory.consumers[provider.uuid] = provider.generation, found
        return found

    def _inventories(
        self, nodes: Mapping[str, str]
    ) -> tuple[list[ProviderRef], list[ProviderRef], dict[str, ProviderSummary], dict[str, str]]:
        """Return the hosts' own providers, the shared ones, their summaries, and node names."""

        def tree_of(host: str) -> dict[str, ResourceProvider]:
            return self._api.providers(in_tree=nodes[host])

        trees = dict(zip(nodes, self._clients.concurrently(tree_of, nodes), strict=True))
        node_names = {host: tree[nodes[host]]["name"] for host, tree in trees.items() if tree}
        own = [
            ProviderRef(uuid, each["generation"], host if uuid == nodes[host] else uuid, (host,))
            for host, tree in trees.items()
            for uuid, each in tree.items()
        ]
        summaries = self._summaries(own)
        offered = {(p.hosts[0], name) for p in own for name in summaries[p.name].inventories}
        lacking = any((host, name) not in offered for host in node_names for name in self._classes)
        shared = self._shared({host: nodes[host] for host in node_names}, lacking)
        return own, shared, summaries | self._summaries(shared), node_names

    def _summaries(self, providers: list[ProviderRef]) -> dict[str, ProviderSummary]:
        def read(provider: ProviderRef) -> ProviderSummary:
            traits = self._api.part_of(provider.uuid, "traits") if self._with_traits else ()
            # An inventory changes only with the generation, which is 0 where it is not known.
            generation, inventories = self._memory.inventories.get(provider.uuid, (None, {}))
            if not provider.generation or generation != provider.generation:
                inventories = self._api.inventories(provider.uuid)
                self._memory.inventories[provider.uuid] = provider.generation, inventories
            return ProviderSummary(provider.generation, inventories, frozenset(traits), exact=True)

        found = self._clients.concurrently(read, providers)
        return {provider.name: each for provider, each in zip(providers, found, strict=True)}

    def _shared(self, nodes: Mapping[str, str], anew: bool) -> list[ProviderRef]:
        def aggregates(uuid: str) -> list[str]:
            return list(self._api.part_of(uuid, "aggregates"))

        if (sharing := self._memory.sharing) is None or anew:
            sharing = {uuid: aggregates(uuid) for uuid in self._api.providers(required=SHARES)}
            self._memory.sharing = sharing
        if not sharing:
            return []
        member_of = dict(
            zip(nodes, self._clients.concurrently(aggregates, nodes.values()), strict=True)
        )
        refs = [ProviderRef(uuid, 0, uuid, ()) for uuid in sharing if uuid not in nodes.values()]
        return [
            replace(ref, hosts=users)
            for ref in refs
            if (users := tuple(h for h in sorted(nodes) if {*member_of[h]} & {*sharing[ref.uuid]}))
        ]

    def _parts_of(
        self, shared: list[ProviderRef], servers: list[Server]
    ) -> dict[str, dict[str, Amounts]]:
        """Ask server by server, since a shared provider has the whole cloud's consumers."""
        ids = [server.id for server in servers if server.flavor.preemptible or server.is_leaving]
        held = dict(
            zip(ids, self._clients.concurrently(self._api.allocations_of, ids), strict=True)
        )
        return {
            each.name: {key: parts[each.uuid] for key, parts in held.items() if each.uuid in parts}
            for each in shared
        }


def of_victims(
    clients: Clients,
    memory: Remembered,
    topology: Topology,
    named: Collection[str],
    since: float,
    exact: bool,
    just_read: Collection[Server] = (),
) -> Observation:
    """Read the named servers, those that began to leave since then, and the hosts of both.

    For any other host, Placement's summary will do.
    """
    known = {server.id: server for server in just_read}
    if len(set(named) - known.keys()) >= len(topology.places.nodes):  # Each would take a call.
        servers = clients.nova.servers()
    else:
        changed = clients.nova.servers(deleted="false", **{"changes-since": to_text(since)})
        servers = list((known | {server.id: server for server in changed}).values())
        others = sorted(set(named).difference(server.id for server in servers))
        servers += filter(None, clients.concurrently(clients.nova.server, others))
    servers = [server for server in servers if server.id in named or server.is_leaving]
    hosts, placement = {str(server.host) for server in servers}, PlacementReader(clients, memory)
    summaries = placement.summaries(topology.providers, exact)
    allocated, _ = clients.together(
        lambda: placement.allocations(topology.of(hosts).providers, summaries, hosts),
        clients.nova.services,  # Nova's lists leave out a down cell silently.
    )
    return Observation(topology, servers, *allocated)
