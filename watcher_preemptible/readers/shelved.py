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
from watcher_preemptible.model.flavor import TOGETHER
from watcher_preemptible.model.request import Demand
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.pools import Pool
from watcher_preemptible.policy.scope import Places, Scope
from watcher_preemptible.readers.group_members import listings_of
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.readers.obstacles import Obstacle, Outages
from watcher_preemptible.readers.purged import reconstructed_shelves
from watcher_preemptible.readers.shelved_groups import still_leaving, strict_groups
from watcher_preemptible.records.activity import Activity
from watcher_preemptible.records.model import SAME_ORDER_SECONDS, ActionRecord

_WATCHERS_OWN_SHELVE = "shelve"
_NOT_RUNNING = ("SHUTOFF", "PAUSED", "SUSPENDED")


_Pair = tuple[Server, ActionRecord]
"""A shelved server, and our record of its shelve."""


def plan_resumption(
    reader: LiveReader,
    scope: Scope,
    parameters: ResumptionParameters,
    only: Collection[str] | None = None,
) -> Resumption:
    """Decide whom to resume now. With ``only``, a server or members of a group, decide for that."""
    # 1. Whom preemption has shelved.
    offloaded = reader.clients.nova.servers(SHOWS_PINNED_ZONE, status="SHELVED_OFFLOADED")
    spot = [each for each in offloaded if each.flavor.preemptible]
    if not (pairs := _shelved_by_us(reader, spot) if only is None else _around(reader, spot, only)):
        return Resumption([], [])

    # 2. Which of them are this audit's.
    # One that is returning is counted twice once it holds its allocation, which errs safely.
    with_servers = CPU_TIME in parameters.percentages
    cloud = reader.read(scope) if with_servers else reader.summary(scope, exact=True)[0]
    hosts = {host.name for host in cloud.hosts}
    ours = _looked_after(pairs, scope, hosts)
    queue = reader.queue.read(cloud.taken_at)
    if reader.waiting([server for each in queue for server in each.parameters.request_servers]):
        return Resumption([], [(_shelved(*p), "an on-demand server waits for room") for p in ours])

    # 3. Who has to stay for now, wherever there is room.
    activity = reader.activity()
    why = _objections(reader, ours, scope, activity, {each.id for each in offloaded})
    held_back = [(_shelved(*pair), why[pair[0].id]) for pair in ours if pair[0].id in why]
    if not (ready := [_shelved(*pair) for pair in ours if pair[0].id not in why]):
        return Resumption([], held_back)

    # 4. Where the others may go.
    policy, strayed = reader.policy(), activity.tried_in_other_cell()
    groups = strict_groups(reader.clients, [each.id for each in ready])
    begun = activity.groups_resumed()
    ready = [
        replace(
            each,
            former_host_only=each.id in strayed,
            left_behind=begun.get(each.group_id, 0) > each.shelved_at,
            other_hosts=_hosts_at_home(each, policy, hosts) if scope.limits_hosts else frozenset(),
            server_group=groups.get(each.id),
        )
        for each in ready
    ]
    goes_outside = any(each.other_hosts for each in ready)
    admission = reader.admission(policy)
    whole_cloud = reader.summary(exact=goes_outside)[0] if scope.limits_hosts else cloud
    result = decide_resumption(cloud, ready, parameters, whole_cloud, admission)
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
    pairs = [(server, shelves[server.id]) for server in servers if server.id in shelves]
    found = set()
    for audit in (each for each in audits if each.acts):
        with contextlib.suppress(PreemptibleError):  # It then resumes nobody.
            if ResumptionParameters.parse(audit.parameters).max_resumptions == 0:
                continue
            scope = Scope.parse(audit.scope)
            hosts = scope.hosts(*places)
            zones = {None, *(places.zones.get(host) for host in hosts)}
            ours = _looked_after(pairs, scope, hosts)
            barred = _excluded_groups(ours, scope)
            found |= {
                server.id
                for server, shelve in ours
                if server.pinned_zone in zones or not is_covered(server, shelve, scope, hosts)
                if _was_running(shelve) and _group_of(shelve) not in barred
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


def _was_running(shelve: ActionRecord) -> bool:
    """Nova can only bring a server back running."""
    return shelve.inputs.status not in _NOT_RUNNING


def _group_of(shelve: ActionRecord) -> str | None:
    """Return the group with which its server comes back. One that never does is part of none."""
    returns = _was_running(shelve) and shelve.inputs.cause != LIFETIME
    return shelve.inputs.group_id if returns else None


def _looked_after(pairs: Collection[_Pair], scope: Scope, hosts: Collection[str]) -> list[_Pair]:
    """Return those that an audit covers, and the rest of their groups, wherever those ran.

    Audits that resumed only their own members would wait for each other, or leave half a group.
    """
    covered = {server.id for server, shelve in pairs if is_covered(server, shelve, scope, hosts)}
    groups = {_group_of(shelve) for server, shelve in pairs if server.id in covered} - {None}
    return [pair for pair in pairs if pair[0].id in covered or _group_of(pair[1]) in groups]


def _excluded_groups(pairs: Iterable[_Pair], scope: Scope) -> set[str]:
    return {
        group_id
        for server, shelve in pairs
        if (group_id := _group_of(shelve))
        and scope.protection(server.id, server.project_id, server.metadata)
    }


def _hosts_at_home(shelved: Shelved, policy: Policy, in_scope: Collection[str]) -> frozenset[str]:
    """Return, for a member from outside the scope, the hosts of the pool in which it ran."""
    if shelved.former_host in in_scope:
        return frozenset()
    governing = policy.covering(host := str(shelved.former_host))[:1]
    peers = (each for pool in governing for each in pool.hosts or ())
    return frozenset({host, *(each for each in peers if policy.covering(each)[:1] == governing)})


def _objections(
    reader: LiveReader,
    pairs: Collection[_Pair],
    scope: Scope,
    activity: Activity,
    offloaded: Collection[str],
) -> dict[str, str]:
    """Return, by id, why a server cannot be resumed now. What holds a member holds its group."""
    outages, failed = Outages(reader.clients), activity.failed_resumptions()

    def objection(server: Server, shelve: ActionRecord) -> str | None:
        if server.id in failed:
            return f"its resumption failed in the last hour ({failed[server.id] or 'no cause'})"
        if server.task_state:
            return None  # It is returning, and its room counts.
        if not _was_running(shelve):
            return "was not running when it was shelved"
        # Its snapshot exists, so the quota is no matter.
        if server.image_id and outages.of_snapshots is Obstacle.NO_GLANCE:
            return str(Obstacle.NO_GLANCE.value)
        return (obstacle := outages.of_volumes(server)) and obstacle.value

    own = {server.id: why for server, shelve in pairs if (why := objection(server, shelve))}
    waiting = [(server, shelve) for server, shelve in pairs if not server.task_state]
    groups = {server.id: key for server, shelve in waiting if (key := _group_of(shelve))}
    leaving = still_leaving(reader, activity, set(groups.values()), offloaded)
    of_groups = {
        **{
            groups[key]: "another member of its group cannot come back yet"
            for key in own.keys() & groups
        },
        **dict.fromkeys(leaving, "its group is still being preempted"),
        **dict.fromkeys(
            _excluded_groups(waiting, scope), "the scope excludes a member of its group"
        ),
    }
    return {key: of_groups[group] for key, group in groups.items() if group in of_groups} | own


def _around(reader: LiveReader, servers: Collection[Server], only: Collection[str]) -> list[_Pair]:
    """Return those that preemption has shelved: of one server or group, and the returning."""
    together = [s.id for s in servers if s.id in only and s.flavor.terms.group == TOGETHER]
    members = {key for each in listings_of(reader.clients, together) for key in each["members"]}
    pairs = _shelved_by_us(
        reader, [s for s in servers if s.id in only or s.id in members or s.task_state]
    )
    groups = {_group_of(shelve) for server, shelve in pairs if server.id in only} - {None}
    return [
        (server, shelve)
        for server, shelve in pairs
        if server.id in only or server.task_state or _group_of(shelve) in groups
    ]


def _shelved_by_us(reader: LiveReader, servers: list[Server]) -> list[_Pair]:
    """Pair servers with our record of their last shelve, if that was a preemption.

    Nova must name us as its author, unless the record is of an owner's shelve under a notice.
    """
    clients = reader.clients
    last = clients.concurrently(lambda each: clients.nova.last_order(each.id, "shelve"), servers)
    moments = {server.id: at for server, (at, _ours) in zip(servers, last, strict=True) if at}
    by_us = {server.id for server, (_at, ours) in zip(servers, last, strict=True) if ours}
    if not moments:
        return []
    shelves, others = {}, []
    for record in reader.records.actions_since(min(moments.values()) - SAME_ORDER_SECONDS):
        at = moments.get(record.server_id)
        if at and record.is_shelve_at(at, by_owner=record.server_id not in by_us):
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
        if server.id in by_us and server.id not in shelves
        if not is_another_strategys(moments[server.id])
    ]
    if purged:
        shelves |= reconstructed_shelves(reader, purged)
    # One that was written by hand names no resources, and is not ours to undo.
    found = ((server, shelves.get(server.id)) for server in servers)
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
        group_id=_group_of(record),
    )
