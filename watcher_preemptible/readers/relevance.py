"""Which hosts, and which of the waiting requests, can matter to a decision."""

from collections import Counter
from collections.abc import Collection, Iterable

from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.engine.targets.admission import headroom_of, kept_by
from watcher_preemptible.engine.targets.kept_room import Newcomers
from watcher_preemptible.engine.targets.providers import providers_for
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Summary
from watcher_preemptible.model.cpu_time import CPU_TIME
from watcher_preemptible.model.host_owners import HostOwners
from watcher_preemptible.model.request import Request, flavor_resources
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.readers.topology import Topology


def weighs_every_instance(parameters: Parameters, policy: Policy) -> bool:
    """CPU time and a project's share are sums over servers, which Placement does not keep."""
    takes_pools_order = parameters.initiator and not parameters.initiator.has_own_terms
    pooled = [each.terms for each in policy.pools] if takes_pools_order else []
    keys = {sort_key.key for terms in (parameters, *pooled) for sort_key in terms.preference}
    return CPU_TIME in parameters.percentages or "project_usage" in keys


def needs_whole_inventories(parameters: Parameters) -> bool:
    """A request needs ``max_unit``, and CPU time the cores. Capacity does for other targets.

    Parameters without any target are for a report, which may ask for either.
    """
    return parameters.has_request or CPU_TIME in parameters.percentages or not parameters.has_target


def serving(
    topology: Topology, summary: Summary, requests: Iterable[Request], owners: HostOwners
) -> set[str]:
    """Return the hosts that could serve one of those requests, or share a provider with those."""
    usage = Usage(summary, count_silent=True)
    able = {
        name
        for request in requests
        for name in usage.hosts.keys() & (request.hosts or usage.hosts)
        if providers_for(usage.hosts[name], usage, request.demand)
    }
    used = [each for each in topology.providers if not able.isdisjoint(each.hosts)]
    # With no host left, the decision would blame the scope.
    hosts = {name for each in used for name in each.hosts} or set(list(usage.hosts)[:1])
    # And with no shared one left, it would take the request to be meant for the owners.
    shared = sorted(topology.hosts.keys() - owners.keys()) if hosts <= owners.keys() else []
    return hosts.union(shared[:1])


def with_headroom_at_stake(
    summary: Summary,
    policy: Policy,
    parameters: Parameters,
    movers: Collection[Server],
    requests: Iterable[Request],
) -> set[str]:
    """Return the hosts of the pools that might take victims after moves, to win back headroom."""
    asked = Counter[str]()
    for each in movers:  # A request's moves stay on hosts that count, and change no sum.
        asked.update(flavor_resources(each.flavor) if each.host in parameters.drain_hosts else {})
    for request in requests:
        asked.update({name: request.count * n for name, n in request.demand.resources.items()})
    governing = {host: each.pool for host, each in policy.by_host(policy.places.nodes).items()}
    own_pools, usage = {governing.get(each.host) for each in movers}, Usage(summary)
    return {
        host
        for pool in headroom_of(policy)
        if any(governing.get(host) in own_pools for host in pool.hosts)
        if pool.request or CPU_TIME in pool.percentages or kept_by(pool, usage, Newcomers(asked))
        for host in pool.hosts
    }
