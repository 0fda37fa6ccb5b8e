"""Which hosts and servers can matter to a decision, so that no others are read."""

from collections.abc import Collection

from watcher_preemptible.clients import Clients, Json
from watcher_preemptible.engine.cloud import Cloud
from watcher_preemptible.engine.cpu_time import CPU_TIME
from watcher_preemptible.engine.parameters import Parameters
from watcher_preemptible.engine.sources import sources_on
from watcher_preemptible.engine.stock import Stock
from watcher_preemptible.readers.servers import read_changed_servers, read_servers
from watcher_preemptible.readers.topology import Topology
from watcher_preemptible.records.activity import Activity


def weighs_every_instance(parameters: Parameters) -> bool:
    """CPU time and a project's share are sums over servers, which Placement does not keep."""
    keys = {sort_key.key for sort_key in parameters.preference}
    return CPU_TIME in parameters.percentages or "project_usage" in keys


def needs_whole_inventories(parameters: Parameters) -> bool:
    """A request needs ``max_unit``, and CPU time the cores. Capacity does for other targets."""
    return parameters.has_request or CPU_TIME in parameters.percentages


def is_request_only(parameters: Parameters) -> bool:
    others = parameters.percentages or parameters.drain_hosts or parameters.max_instance_age
    return parameters.has_request and not (others or weighs_every_instance(parameters))


def serving(topology: Topology, surveyed: Cloud, parameters: Parameters) -> Topology:
    """For a request alone, keep the hosts that could serve it."""
    request = parameters.request(surveyed.flavors)
    if not (request and is_request_only(parameters)):
        return topology
    stock = Stock(surveyed)
    able = {
        name
        for name, host in stock.hosts.items()
        if (request.hosts is None or name in request.hosts)
        and sources_on(host, stock, request.demand)
    }
    # Victims on any host can free a shared provider. And with no host left, the decision would
    # blame the scope.
    used = [each for each in topology.sources if not able.isdisjoint(each.hosts)]
    sharing = {name for source in used for name in source.hosts}
    return topology.of(sharing or set(list(stock.hosts)[:1]))


def servers_on(clients: Clients, topology: Topology) -> list[Json]:
    # A call for each host pays off for up to half of them.
    few = 2 * len(topology.hosts) <= topology.hosts_in_cloud
    return read_servers(clients, topology.hosts if few else None)


def victims_and_leaving(
    clients: Clients,
    topology: Topology,
    victims: Collection[str],
    activity: Activity,
    plan_id: str | None,
) -> list[Json]:
    """Return at least a plan's victims, and the servers that count as leaving."""
    named = {*victims, *(claim.server_id for claim in activity.claims(plan_id))}
    if len(named) >= len(topology.hosts):  # Each may take a call of its own.
        return servers_on(clients, topology)
    # One that began to leave before then is stuck, and counts as use like any other.
    since = activity.now - max(activity.delete_timeout, activity.shelve_timeout)
    return read_changed_servers(clients, since, named)
