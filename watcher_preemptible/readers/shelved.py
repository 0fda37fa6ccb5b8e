"""Finds the instances that we shelved, and decides on them with a fresh cloud."""

from collections.abc import Collection
from dataclasses import replace

from watcher_preemptible.clients.nova import SHOWS_PINNED_ZONE
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.engine.decision import LIFETIME
from watcher_preemptible.engine.resumption import (
    Resumption,
    ResumptionParameters,
    Shelved,
    decide_resumption,
)
from watcher_preemptible.model.cpu_time import CPU_TIME
from watcher_preemptible.model.flavor import SHELVE
from watcher_preemptible.model.request import Demand, flavor_traits
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.readers.obstacles import Obstacle, Outages
from watcher_preemptible.records.model import RESUME_TYPE, SAME_ORDER_SECONDS, ActionRecord

NOT_RUNNING = ("SHUTOFF", "PAUSED", "SUSPENDED")


def plan_resumption(
    reader: LiveReader,
    scope: Scope,
    parameters: ResumptionParameters,
    only: Collection[str] | None = None,
) -> Resumption:
    """Decide whom to resume now. With ``only``, choose among the servers with those ids."""
    servers = [
        server
        for server in reader.clients.nova.servers(SHOWS_PINNED_ZONE, status="SHELVED_OFFLOADED")
        if server.flavor.preemptible
        and not scope.protection(server.id, server.project_id, server.metadata)
        and (only is None or server.id in only or server.task_state)
    ]
    ours = {
        server.id: (server, record)
        for server, record in _shelved_by_us(reader, servers)
        # It has had its time; bringing it back would only end it again.
        if record.inputs.cause != LIFETIME
    }
    if not (shelved := [_shelved(*each) for each in ours.values()]):
        return Resumption([], [])
    # One that is returning is counted twice once it holds its allocation, which errs safely.
    with_servers = CPU_TIME in parameters.percentages
    cloud = reader.read(scope) if with_servers else reader.summary(scope, exact=True)[0]
    hosts = {host.name for host in cloud.hosts}
    shelved = [each for each in shelved if each.former_host in hosts or not scope.limits_hosts]
    queue = reader.queue.read(cloud.taken_at)
    if reader.waiting([server for each in queue for server in each.parameters.request_servers]):
        return Resumption([], [(each, "an on-demand server waits for room") for each in shelved])
    activity, outages = reader.activity(), Outages(reader.clients)
    failed, strayed = activity.failed(RESUME_TYPE), activity.tried_in_other_cell()
    shelved = [replace(each, former_host_only=each.id in strayed) for each in shelved]

    def objection(server: Server, record: ActionRecord) -> str | None:
        if server.id in failed:
            return f"its resumption failed in the last hour ({failed[server.id] or 'no cause'})"
        if server.task_state:
            return None  # It is returning, and its room counts.
        # Nova can only bring a server back running.
        if record.inputs.status in NOT_RUNNING:
            return "was not running when it was shelved"
        # Its snapshot exists, so the quota is no matter.
        if server.image_id and outages.of_snapshots is Obstacle.NO_GLANCE:
            return str(Obstacle.NO_GLANCE.value)
        return (obstacle := outages.of_volumes(server)) and obstacle.value

    why = {each.id: objection(*ours[each.id]) for each in shelved}
    held_back = [(each, reason) for each in shelved if (reason := why[each.id])]
    if not (ready := [each for each in shelved if not why[each.id]]):
        return Resumption([], held_back)
    whole_cloud = reader.summary()[0] if scope.limits_hosts else cloud
    result = decide_resumption(cloud, ready, parameters, whole_cloud, reader.policy())
    return replace(result, passed_over=result.passed_over + held_back)


def _shelved_by_us(reader: LiveReader, servers: list[Server]) -> list[tuple[Server, ActionRecord]]:
    """Pair servers with our record of their last shelve. Nova must name us as its author."""
    clients = reader.clients
    last = clients.concurrently(lambda each: clients.nova.last_order(each.id, "shelve"), servers)
    moments = {server.id: at for server, (at, ours) in zip(servers, last, strict=True) if ours}
    if not moments:
        return []
    records = {
        record.server_id: record
        for record in reader.records.actions_since(min(moments.values()) - SAME_ORDER_SECONDS)
        if record.action == SHELVE
        and record.server_id in moments
        and abs((record.done_at or 0) - moments[record.server_id]) <= SAME_ORDER_SECONDS
        and record.inputs.resources
    }
    return [(server, records[server.id]) for server in servers if server.id in records]


def _shelved(server: Server, record: ActionRecord) -> Shelved:
    return Shelved(
        id=server.id,
        name=server.name,
        flavor=server.flavor,
        demand=Demand.of_resources(record.inputs.resources or {}, flavor_traits(server.flavor)),
        shelved_at=record.done_at or record.updated,
        project_id=server.project_id,
        former_host=record.inputs.host,
        zone=server.pinned_zone,
        returning=bool(server.task_state),
    )
