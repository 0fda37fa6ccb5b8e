"""Adds to a cloud what bears on moves: those under way, and where each server may go."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova import SHOWS_PINNED_ZONE
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.model.cloud import Cloud, Host, Mobility, allocation_of
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.placement import Allocations
from watcher_preemptible.records.activity import Activity
from watcher_preemptible.records.model import ActionRecord

# Only a list of its own shows pinned zones. Of more hosts than these, only drained ones are asked.
MOST_HOSTS_ASKED = 32


def with_moves_under_way(cloud: Cloud, claims: Sequence[ActionRecord], held: Allocations) -> Cloud:
    """Count what each of them holds on its source as leaving, and its destination's room as used.

    Nova gives the server's allocation to the migration, claims the destination in the server's
    name, changes its host, and last frees the source. A read can meet any of these steps.
    """
    instances, arriving = {each.id: each for each in cloud.instances}, Counter[tuple[str, str]]()
    strangers = [parts for consumer, parts in held.items() if consumer not in instances]
    for move in (each.inputs for each in claims if each.is_move and each.server_id in instances):
        instance, source, amounts = (
            instances[move.resource_id],
            str(move.host),
            move.resources or {},
        )
        own = held.get(instance.id, {})
        migration = next((each for each in strangers if each.get(source) == amounts), None)
        if source not in own and migration:
            strangers.remove(migration)
        if left := own if source in own else migration:
            allocation = allocation_of({source: left[source]}, source)
            instance = replace(instance, host=source, allocation=allocation)
        instances[instance.id] = replace(instance, leaves_at=cloud.taken_at if left else None)
        if source in own:  # Else Nova has begun, and claims the destination at once.
            arriving.update({(str(move.destination), name): n for name, n in amounts.items()})

    def charged(host: Host) -> Host:
        inventories = {
            name: replace(each, used=each.used + arriving[host.name, name])
            for name, each in host.inventories.items()
        }
        return replace(host, inventories=inventories)

    destinations = {name for name, _class in arriving}
    hosts = [charged(host) if host.name in destinations else host for host in cloud.hosts]
    known = {host.name for host in hosts}
    return replace(cloud, hosts=hosts, instances=[i for i in instances.values() if i.host in known])


def with_mobility(cloud: Cloud, activity: Activity, pinned: Mapping[str, str | None]) -> Cloud:
    """Add where each server may go. ``pinned`` has the zone that each must keep."""
    remembered, limits = activity.mobility(), {}
    for each in (each for each in cloud.instances if each.flavor.terms.movable):
        own = replace(remembered.get(each.id, Mobility()), zone=pinned.get(each.id))
        if own != Mobility():
            limits[each.id] = own
    return replace(cloud, mobility=limits)


def pinned_zones(
    clients: Clients, cloud: Cloud, movers: Collection[Server], parameters: Parameters
) -> dict[str, str | None]:
    """Return the zone that each must keep. Without asking Nova, that is its present one."""
    zones = {host.name: host.zone for host in cloud.hosts}
    if len(set(zones.values())) < 2:
        return {}
    pinned = {server.id: zones[str(server.host)] for server in movers}
    hosts = {str(server.host) for server in movers}
    if len(hosts) > MOST_HOSTS_ASKED:
        hosts.intersection_update(parameters.drain_hosts)
    if parameters.seeks_moves:
        lists = clients.concurrently(
            lambda h: clients.nova.servers(SHOWS_PINNED_ZONE, host=h), hosts
        )
        pinned |= {server.id: server.pinned_zone for listed in lists for server in listed}
    return pinned
