"""A cloud worked out from servers' flavors, without reading their allocations.

It errs only towards more room and more candidates, so its victims are a lower bound.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache

from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.engine.candidates import CONFIRM_SECONDS
from watcher_preemptible.engine.moving.movers import any_movable
from watcher_preemptible.engine.targets.admission import headroom_of
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import (
    OWN_HOST,
    Allocation,
    Cloud,
    Host,
    Instance,
    Summary,
    allocation_of,
)
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import Request, flavor_resources
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.assembly import CloudBuilder
from watcher_preemptible.readers.mirror.servers import MirroredCloud
from watcher_preemptible.readers.mobility import with_moves_under_way
from watcher_preemptible.readers.nominated import with_nominated
from watcher_preemptible.readers.placement import USUAL_CLASSES
from watcher_preemptible.readers.recorded import with_history
from watcher_preemptible.readers.resizes import Held, is_unconfirmed_spot, old_room, together
from watcher_preemptible.readers.servers import InstanceBuilder
from watcher_preemptible.records.boot_plan import BootPlan


def estimate(
    mirrored: MirroredCloud,
    traits: Collection[str],
    builder: CloudBuilder,
    rivals: Collection[BootPlan],
    group_ids: Mapping[str, str],
) -> Cloud:
    """Only spot servers and leaving ones become instances. ``traits`` are the request's."""
    servers = mirrored.servers
    offered = {name for each in mirrored.capacities.provisions.values() for name in each.capacity}

    @cache
    def holds(flavor: Flavor, on_volume: bool) -> Allocation:
        resources = flavor_resources(replace(flavor, disk=0) if on_volume else flavor)
        known = {name: amount for name, amount in resources.items() if name in offered}
        return allocation_of({OWN_HOST: known}, OWN_HOST)

    used: dict[str | None, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    alike = Counter((server.host, server.flavor, not server.image_id) for server in servers)
    for (host, flavor, on_volume), count in alike.items():
        for _provider, name, amount in holds(flavor, on_volume):
            used[host][name] += count * amount

    activity, claims, names = builder.activity, builder.claims, mirrored.nodes
    old_rooms = _old_rooms(mirrored, builder)
    for host, amounts in (each for room in old_rooms.values() for each in room.items()):
        for name, amount in amounts.items():
            used[host][name] += amount
    hosts = mirrored.hosts(traits, activity.now - builder.settings.host_grace_period, used)
    instance_builder = InstanceBuilder(builder.policy, builder.scope, activity.shunned(), group_ids)
    instances = [
        instance_builder.holding(server, holds(server.flavor, not server.image_id))
        for server in servers
        if (server.flavor.preemptible or server.is_leaving) and server.host in names
    ]
    instances = [_holding_too(i, old_rooms[i.id]) if i.id in old_rooms else i for i in instances]
    cloud = replace(
        builder.without_instances(Summary(activity.now, hosts, ())),
        instances=with_history(instances, activity, claims),
        mobility=activity.mobility(),
        headroom=headroom_of(builder.policy),
        # Only a fresh read shows since when a server has been leaving, and so whether it is stuck.
        delete_timeout=sys.maxsize,
        shelve_timeout=sys.maxsize,
    )
    if moving := {claim.server_id for claim in claims if claim.is_move}:
        held = {each.id: each.allocations() for each in instances if each.id in moving}
        cloud = with_moves_under_way(cloud, claims, held)
    waiting = {server for rival in rivals for server in rival.servers}
    placed = {s.id: [str(s.host)] for s in (servers if waiting else ()) if s.id in waiting}
    return with_nominated(cloud, rivals, placed)


def _old_rooms(mirrored: MirroredCloud, builder: CloudBuilder) -> dict[str, Held]:
    """Return, by server id, what each resize that has been left unconfirmed holds on its source."""
    clients, since = builder.clients, builder.activity.now - CONFIRM_SECONDS
    overdue = [s for s in mirrored.servers if is_unconfirmed_spot(s) and s.launched <= since]
    host_of = {node.provider_id: host for host, node in mirrored.nodes.items()} if overdue else {}

    def read(server: Server) -> Held:
        held = old_room(clients, server, clients.placement.allocations_of)
        return {host_of[key]: amounts for key, amounts in held.items() if key in host_of}

    rooms = clients.concurrently(read, overdue)
    return {server.id: room for server, room in zip(overdue, rooms, strict=True)}


def _holding_too(instance: Instance, more: Held) -> Instance:
    held = together(instance.allocations(), more)
    return replace(instance, allocation=allocation_of(held, instance.host))


def with_misjudged_hosts(
    cloud: Cloud,
    parameters: Parameters,
    with_room: Callable[[], Collection[str]],
    passing: Callable[[Collection[str]], set[str]],
) -> tuple[Cloud, set[str]]:
    """Compare an estimate with the hosts that really have room for one server, if that matters.

    Return it without the room that is not there, and the hosts whose room it does not show.
    ``passing`` keeps those of some hosts that the request could use if they had room.
    """
    request = parameters.request({})
    assert request
    seem_free = RequestFit(Usage(cloud), Request(request.demand)).by_host().keys()
    if request.count == 1 and not seem_free:
        return cloud, set()
    free = set(with_room())
    if request.count > 1:  # Nobody knows for how many servers one victim would make room.
        return cloud, free - seem_free
    # Something holds these hosts' room that no flavor shows. Any one victim may be enough.
    fuller = seem_free - free - {each.host for each in cloud.instances if each.is_going}
    if parameters.may_move and any_movable(cloud.instances):
        fuller = passing(fuller)  # The others refuse only this request, and may take a mover.
    resources = request.demand.resources
    name = "MEMORY_MB" if "MEMORY_MB" in resources else min(resources)

    def just_too_full(host: Host) -> Host:
        inventory = host.inventories[name]
        inventory = replace(inventory, used=inventory.capacity - resources[name] + 1)
        return replace(host, inventories={**host.inventories, name: inventory})

    hosts = [just_too_full(host) if host.name in fuller else host for host in cloud.hosts]
    return replace(cloud, hosts=hosts), free - seem_free


def corrected(cloud: Cloud, fresh: Cloud) -> Cloud:
    """Return an estimate with what a fresh read of some of its hosts has shown."""
    read = {host.name: host for host in fresh.hosts if host.in_scope}
    known = {each.id: each for each in fresh.instances}

    def with_facts(each: Instance) -> Instance:
        real = known[each.id]
        protected = real.protected or each.protected
        return replace(
            each,
            protected=protected,
            resumed=real.resumed,
            resized=real.resized,
            group_id=real.group_id,
        )

    def as_read(host: Host) -> Host:
        inventories = read[host.name].inventories
        real = {name: inventories[name] for name in USUAL_CLASSES if name in inventories}
        return replace(host, inventories={**host.inventories, **real})

    return replace(
        cloud,
        hosts=[as_read(host) if host.name in read else host for host in cloud.hosts],
        instances=[with_facts(each) if each.id in known else each for each in cloud.instances],
        mobility={**cloud.mobility, **fresh.mobility},
    )


def with_unread_members(fresh: Cloud, estimated: Cloud) -> Cloud:
    """Add to a fresh read the estimate's members of its gangs, on hosts that are out of scope.

    So a decision counts the whole gang. If it takes one, those hosts have to be read too.
    """
    read, known = {host.name for host in fresh.hosts}, {each.id for each in fresh.instances}
    groups = {each.goes_with for each in fresh.instances} - {None}
    members = [
        each
        for each in (estimated.instances if groups else ())
        if each.goes_with in groups and each.host not in read and each.id not in known
    ]
    if not members:
        return fresh
    names = {each.host for each in members}
    hosts = [replace(h, inventories={}, in_scope=False) for h in estimated.hosts if h.name in names]
    return replace(
        fresh,
        hosts=[*fresh.hosts, *hosts],
        instances=[*fresh.instances, *members],
        policies={**{name: estimated.policy_on(name) for name in names}, **fresh.policies},
        owners=estimated.owners,
    )
