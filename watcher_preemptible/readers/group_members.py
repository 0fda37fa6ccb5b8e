"""Reads the server groups that flavors have rules for, and the members that go together."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from operator import attrgetter

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server, ServerGroupListing
from watcher_preemptible.model.cloud import Host
from watcher_preemptible.model.flavor import TOGETHER
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.cache import ProviderSummary
from watcher_preemptible.readers.observation import Observation
from watcher_preemptible.readers.topology import ProviderRef, state_of_host

GroupIdsOf = Callable[[Collection[str]], Mapping[str, str]]
"""Returns the group of each of some servers that is in one."""

# The groups of so few servers are asked for one by one. For more, one list of all is cheaper.
_FEW_SERVERS = 32
_NOTHING_TO_OFFER = ProviderSummary(0, {}, frozenset(), exact=True)


def with_group_rule(
    servers: Collection[Server], policy: Policy, rule: str | None = None
) -> list[Server]:
    """Return those whose flavor has that rule for groups, or else any."""
    rules = {f: policy.flavor_of(f).terms.group for f in set(map(attrgetter("flavor"), servers))}
    flavors = {flavor for flavor, own in rules.items() if own and rule in (None, own)}
    return [each for each in servers if each.flavor in flavors] if flavors else []


def own_group_ids(clients: Clients, server_ids: Collection[str]) -> dict[str, str]:
    """Return the group of each that is in one, at a cost that does not grow with the cloud."""
    return _group_ids(_one_by_one(clients, server_ids), server_ids)


def with_groups(
    clients: Clients, seen: Observation, policy: Policy, scope: Scope, lately: float
) -> Observation:
    """Add its servers' groups, and the members on other hosts that would go together with them.

    Those hosts are added as out of scope. One that the scope excludes keeps its members.
    """
    servers = [each for each in seen.servers if each.host in seen.topology.hosts]
    if not (ruled := {each.id for each in with_group_rule(servers, policy)}):
        return seen
    groups = listings_of(clients, ruled)
    in_gangs = {each.id for each in with_group_rule(servers, policy, TOGETHER)}
    gangs = (each["members"] for each in groups if not in_gangs.isdisjoint(each["members"]))
    members = set[str]().union(*gangs)

    places = seen.topology.places
    allowed = places.nodes.keys() - scope.excluded_hosts(*places) if members else set()
    unread = members.difference(each.id for each in servers)
    others = _read_servers(clients, unread, len(places.nodes))
    others = [each for each in with_group_rule(others, policy, TOGETHER) if each.host in allowed]
    group_ids = _group_ids(groups, ruled.union(each.id for each in others))
    return replace(_with_servers(clients, seen, others, lately), group_ids=group_ids)


def listings_of(clients: Clients, server_ids: Collection[str]) -> list[ServerGroupListing]:
    """Return the groups that have any of those servers."""
    if len(server_ids) <= _FEW_SERVERS:
        return _one_by_one(clients, server_ids)
    wanted = set(server_ids)
    return [each for each in clients.nova.server_groups() if not wanted.isdisjoint(each["members"])]


def _one_by_one(clients: Clients, server_ids: Iterable[str]) -> list[ServerGroupListing]:
    groups, unknown = [], set(server_ids)
    while unknown:
        unknown.remove(server_id := min(unknown))
        if group := clients.nova.server_group_of(server_id):
            groups.append(group)
            unknown.difference_update(group["members"])
    return groups


def _group_ids(groups: Iterable[ServerGroupListing], wanted: Collection[str]) -> dict[str, str]:
    return {key: group["id"] for group in groups for key in group["members"] if key in wanted}


def _read_servers(clients: Clients, server_ids: set[str], hosts_in_cloud: int) -> list[Server]:
    if len(server_ids) > max(_FEW_SERVERS, hosts_in_cloud):  # Each would take a call.
        return [each for each in clients.nova.servers() if each.id in server_ids]
    return list(filter(None, clients.concurrently(clients.nova.server, sorted(server_ids))))


def _with_servers(
    clients: Clients, seen: Observation, servers: list[Server], lately: float
) -> Observation:
    """Add those servers, with what they hold. Their hosts offer no room, unless they are known."""
    if not servers:
        return seen
    topology = seen.topology
    witnesses = {str(each.host): each for each in servers if each.host not in topology.hosts}

    def state(name: str) -> Host | None:
        return state_of_host(clients, name, witnesses[name], lately)

    hosts = [replace(h, in_scope=False) for h in clients.concurrently(state, witnesses) if h]
    names = {each.uuid: each.name for each in topology.providers}

    def held_by(server: Server) -> dict[str, dict[str, int]]:
        parts: dict[str, Counter[str]] = defaultdict(Counter)
        for provider_id, amounts in clients.placement.allocations_of(server.id).items():
            # A provider that is not known does not count, so it may pass for the host.
            parts[names.get(provider_id, str(server.host))].update(amounts)
        return {name: dict(amounts) for name, amounts in parts.items()}

    held = dict(zip((s.id for s in servers), clients.concurrently(held_by, servers), strict=True))
    return replace(
        seen,
        topology=replace(
            topology,
            hosts={**topology.hosts, **{host.name: host for host in hosts}},
            providers=[
                *topology.providers,
                *(ProviderRef("", 0, h.name, (h.name,)) for h in hosts),
            ],
        ),
        servers=[*(each for each in seen.servers if each.host in topology.hosts), *servers],
        held={**seen.held, **held},
        summaries={**seen.summaries, **{host.name: _NOTHING_TO_OFFER for host in hosts}},
    )
