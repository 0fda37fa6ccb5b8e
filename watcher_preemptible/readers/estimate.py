"""A cloud worked out from servers' flavors, without reading a single allocation.

It errs only towards more room and more candidates, so its victims are a lower bound.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.model.cloud import (
    OWN_HOST,
    Allocation,
    Cloud,
    Host,
    Inventory,
    allocation_of,
)
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import flavor_resources
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.mobility import with_moves_under_way
from watcher_preemptible.readers.recorded import with_history
from watcher_preemptible.readers.servers import InstanceBuilder
from watcher_preemptible.records.activity import Activity


def estimate(
    now: float, hosts: Sequence[Host], servers: Iterable[Server], scope: Scope, policy: Policy
) -> Cloud:
    """The hosts come with their capacity. Only spot servers and leaving ones become instances."""

    @cache
    def holds(flavor: Flavor, on_volume: bool) -> Allocation:
        resources = flavor_resources(replace(flavor, disk=0) if on_volume else flavor)
        return allocation_of({OWN_HOST: resources}, OWN_HOST)

    names = {host.name for host in hosts}
    servers = [server for server in servers if server.host in names]
    used: dict[str | None, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    alike = Counter((server.host, server.flavor, not server.image_id) for server in servers)
    for (host, flavor, on_volume), count in alike.items():
        for _provider, name, amount in holds(flavor, on_volume):
            used[host][name] += count * amount

    def in_use(host: Host) -> Host:
        inventories = {
            name: Inventory(each.capacity, each.max_unit, used=used[host.name][name])
            for name, each in host.inventories.items()
        }
        return replace(host, inventories=inventories)

    builder = InstanceBuilder(policy, scope, {})
    instances = [
        builder.holding(server, holds(server.flavor, not server.image_id))
        for server in servers
        if server.flavor.preemptible or server.is_leaving
    ]
    # Only Watcher knows when a server that is leaving counts as stuck.
    cloud = Cloud(now, list(map(in_use, hosts)), instances, policies=policy.by_host(names))
    return replace(cloud, delete_timeout=sys.maxsize, shelve_timeout=sys.maxsize)


def with_records(cloud: Cloud, activity: Activity, policy: Policy) -> Cloud:
    """Add what Watcher's records say: who is about to go, who is shunned, and the hour's count."""
    claims, shunned = activity.claims(), activity.shunned()
    names = [host.name for host in cloud.hosts]
    instances = [
        replace(each, protected=shunned[each.id]) if each.id in shunned else each
        for each in with_history(cloud.instances, activity, claims)
    ]
    cloud = replace(
        cloud,
        instances=instances,
        policies=policy.by_host(names, activity.victim_hosts(claims)),
        mobility=activity.mobility(),
    )
    if not (moving := {claim.server_id for claim in claims if claim.is_move}):
        return cloud
    held = {each.id: each.allocations() for each in instances if each.id in moving}
    return with_moves_under_way(cloud, claims, held)
