"""Finds the instances that we shelved, and decides on them with a fresh cloud."""

import contextlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from watcher_preemptible.clients.nova import SHOWS_PINNED_ZONE
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.engine.decision import LIFETIME
from watcher_preemptible.engine.resumption import (
    Resumption,
    ResumptionParameters,
    Shelved,
    decide_resumption,
)
from watcher_preemptible.model.cpu_time import CPU_TIME
from watcher_preemptible.model.flavor import SHELVE
from watcher_preemptible.model.request import Demand
from watcher_preemptible.policy.pools import Pool
from watcher_preemptible.policy.scope import Places, Scope
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.readers.obstacles import Obstacle, Outages
from watcher_preemptible.readers.purged import reconstructed_shelves
from watcher_preemptible.records.model import RESUME_TYPE, SAME_ORDER_SECONDS, ActionRecord

_WATCHERS_OWN_SHELVE = "shelve"
_NOT_RUNNING = ("SHUTOFF", "PAUSED", "SUSPENDED")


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
    if not (pairs := _shelved_by_us(reader, servers)):
        return Resumption([], [])
    # One that is returning is counted twice once it holds its allocation, which errs safely.
    with_servers = CPU_TIME in parameters.percentages
    cloud = reader.read(scope) if with_servers else reader.summary(scope, exact=True)[0]
    hosts = {host.name for host in cloud.hosts}
    ours = {s.id: (s, record) for s, record in pairs if is_covered(s, record, scope, hosts)}
    shelved = [_shelved(*each) for each in ours.values()]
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
        if record.inputs.status in _NOT_RUNNING:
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


def to_be_resumed(
    servers: Collection[Server],
    shelves: Mapping[str, ActionRecord],
    audits: Iterable[Pool],
    places: Places,
) -> set[str]:
    """Return the shelved servers that those resumption audits bring back, once there is room.

    ``shelves`` has our record of each server that preemption was the last to shelve.
    """
    found = set()
    for audit in (each for each in audits if each.acts):
        with contextlib.suppress(PreemptibleError):  # It then resumes nobody.
            if ResumptionParameters.parse(audit.parameters).max_resumptions == 0:
                continue
            scope = Scope.parse(audit.scope)
            hosts = scope.hosts(*places)
            zones = {None, *(places.zones.get(host) for host in hosts)}
            found |= {
                server.id
                for server in servers
                if (shelve := shelves.get(server.id))
                and is_covered(server, shelve, scope, hosts)
                and server.pinned_zone in zones
                and shelve.inputs.status not in _NOT_RUNNING
            }
    return found


def is_covered(server: Server, shelve: ActionRecord, scope: Scope, hosts: Collection[str]) -> bool:
    """Return whether a resumption audit with that scope, and those hosts, looks after a server."""
    return (
        # One of those has had its time; bringing it back would only end it again.
        shelve.inputs.cause != LIFETIME
        and (shelve.inputs.host in hosts or not scope.limits_hosts)
        and not scope.protection(server.id, server.project_id, server.metadata)
    )


def _shelved_by_us(reader: LiveReader, servers: list[Server]) -> list[tuple[Server, ActionRecord]]:
    """Pair servers with our record of their last shelve. Nova must name us as its author."""
    clients = reader.clients
    last = clients.concurrently(lambda each: clients.nova.last_order(each.id, "shelve"), servers)
    moments = {server.id: at for server, (at, ours) in zip(servers, last, strict=True) if ours}
    if not moments:
        return []
    shelves, others = {}, []
    for record in reader.records.actions_since(min(moments.values()) - SAME_ORDER_SECONDS):
        at = record.done_at or 0
        if (
            record.action == SHELVE
            and abs(at - moments.get(record.server_id, 0)) <= SAME_ORDER_SECONDS
        ):
            shelves[record.server_id] = record
        elif record.type == _WATCHERS_OWN_SHELVE:
            others.append(record)

    def is_another_strategys(moment: float) -> bool:
        """Watcher's own action has our user too. Its inputs are not ours to read, so go by time."""
        slack = SAME_ORDER_SECONDS
        return any(each.created - slack <= moment <= each.updated + slack for each in others)

    purged = [
        server
        for server in servers
        if server.id in moments and server.id not in shelves
        if not is_another_strategys(moments[server.id])
    ]
    if purged:
        shelves |= reconstructed_shelves(reader, purged)
    # One that was written by hand names no resources, and is not ours to undo.
    found = ((server, shelves.get(server.id)) for server in servers if server.id in moments)
    return [(server, record) for server, record in found if record and record.inputs.resources]


def _shelved(server: Server, record: ActionRecord) -> Shelved:
    return Shelved(
        id=server.id,
        name=server.name,
        flavor=server.flavor,
        demand=Demand.of_returning(server.flavor, record.inputs.resources or {}),
        shelved_at=record.done_at or record.updated,
        project_id=server.project_id,
        former_host=record.inputs.host,
        zone=server.pinned_zone,
        returning=bool(server.task_state),
    )
