"""Which hosts, and which of the waiting requests, can matter to a decision."""

from collections.abc import Iterable

from watcher_preemptible.engine.targets.providers import providers_for
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Summary
from watcher_preemptible.model.cpu_time import CPU_TIME
from watcher_preemptible.model.request import Request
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
    others = parameters.percentages or parameters.drain_hosts or parameters.max_instance_age
    return parameters.has_request or CPU_TIME in parameters.percentages or not others


def serving(topology: Topology, summary: Summary, requests: Iterable[Request]) -> set[str]:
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
    return {name for each in used for name in each.hosts} or set(list(usage.hosts)[:1])
