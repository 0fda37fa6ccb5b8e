"""Verifies a plan as a whole, on a fresh read: its actions are unaware of each other."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.aside import computed_aside
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.engine.candidates import Reason, filter_candidates, notice_owed
from watcher_preemptible.engine.taken import with_room_taken
from watcher_preemptible.engine.verify import NOT_NEEDED, verify_each, verify_whole
from watcher_preemptible.model.cloud import SOFT_DELETED, Cloud, Instance
from watcher_preemptible.model.flavor import SHELVE
from watcher_preemptible.policy.in_force import TermsInForce
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.obstacles import hidden_obstacle
from watcher_preemptible.records.boot_plan import LEASE_SECONDS, BootPlan
from watcher_preemptible.records.inputs import Phase
from watcher_preemptible.records.model import ActionRecord, rest_of_groups, routes_of
from watcher_preemptible.workflow.context import Context
from watcher_preemptible.workflow.plan import explained
from watcher_preemptible.workflow.request import (
    LAPSED,
    CalledOff,
    Spared,
    asked_by,
    check_allowed,
    check_expiry,
    still_wanted,
)

GONE = "it is gone"

# How long to wait for another running plan to take its place in the order.
_TURN_SECONDS = 10
# A read that began so lately is as good as another.
_INSTANT_SECONDS = 1
# About as long as it would take to ask Nova whether a boot still waits, and to act on that.
_NEW_LEASE_SECONDS = 0.5
# For so long, a scheduler's word on the hosts' owners stands. It hears of each change at once.
_OWNERS_SECONDS = 5


@dataclass(frozen=True)
class Intent:
    """What the audit asks for now, which may be newer than the plan."""

    parameters: Parameters
    scope: Scope
    boot: BootPlan | None = None
    leased_at: float = 0
    """When a boot's scheduler last saw that a server of it waits, and set the lease."""
    decided_at: float = 0
    cloud: Cloud | None = None
    """The cloud, if it has only just been read."""

    @classmethod
    def of(cls, context: Context, victim: ActionRecord) -> "Intent":
        """Raises :class:`Spared` if it asks for nothing any more."""
        if not (audit := check_allowed(context, victim)):
            raise Spared("it belongs to no audit")
        parameters = asked_by(audit, victim, context.clock.now())
        if victim.inputs.group_has_begun:  # It no longer matters whether the request waits.
            parameters = replace(
                parameters, request_servers=(), request_expires_at=None, occurrence=None
            )
        check_expiry(context, parameters)
        leased_at = audit.lease_until - LEASE_SECONDS
        return cls(parameters, Scope.parse(audit.scope), audit.boot_plan, leased_at, audit.created)

    def still_wanted(self, context: Context, victim: ActionRecord) -> "Intent":
        """Raises :class:`Spared` once nothing more may be preempted for a request."""
        parameters = still_wanted(context, self.parameters)
        if victim.inputs.preempt_at and parameters.request_expires_at:
            # The notice has been served, so it no longer counts against the time limit.
            expiry = parameters.request_expires_at + (victim.inputs.notice_seconds or 0)
            parameters = replace(parameters, request_expires_at=expiry)
        return replace(self, parameters=parameters)

    def change(self, victim: ActionRecord, instance: Instance, cloud: Cloud) -> str | None:
        """Return how a victim differs from what was planned, if it does."""
        if victim.inputs.host not in (None, instance.host):
            return f"it has moved to {instance.host}"
        if victim.is_move:
            return None
        if victim.inputs.status == SOFT_DELETED != instance.status:
            return "its owner has restored it"
        terms = TermsInForce(cloud, self.parameters).on(instance.host)
        if (action := terms.action_for(instance.flavor)) != victim.action:
            return f"its policy is now {action}"
        owed = notice_owed(instance, terms)
        if owed and not victim.id:
            return "it is owed a notice, which an action that is written by hand does not give"
        if owed > (victim.inputs.notice_seconds or 0):
            return "it is now owed a longer notice"
        return None


def verify_plan(context: Context, plan_id: str) -> Intent | None:
    """Note ``spared``, with the reason, on each victim or move that the plan no longer needs.

    Return the intent if this call has only just read the cloud.
    """
    with context.store.lock(plan_id):
        with context.verified_lock:
            if plan_id in context.verified:
                return None
        begins = _take_turn(context, plan_id)
        if not (victims := waiting_actions(context, plan_id)):
            return None
        try:
            intent = _spare_needless(context, victims, begins)
        except Exception as error:
            # All or none: some of a request's victims would go in vain without the others.
            why = explained(error)
            for victim in victims:
                context.spare(victim, why, called_off=isinstance(error, CalledOff) or None)
            raise error if isinstance(error, Spared) else CloudUnreadable(why) from None
        with context.verified_lock:
            context.verified[plan_id] = True
    fresh = intent.cloud and context.clock.now() < intent.cloud.taken_at + _INSTANT_SECONDS
    return intent if fresh else None


def forget_verification(context: Context, plan_id: str) -> None:
    with context.verified_lock:
        context.verified.pop(plan_id, None)


def waiting_actions(context: Context, plan_id: str) -> list[ActionRecord]:
    """Return the plan's victims and moves that have yet to get an order, ours or their owners'."""
    pending = (r for r in context.store.actions_of(plan_id) if r.state == "PENDING")
    return [r for r in pending if r.displaces and r.unfinished and not r.inputs.by_owner]


def _take_turn(context: Context, plan_id: str) -> bool:
    """Give the plan a place after every running plan, on any applier. Return whether it had none.

    This is Lamport's bakery. Watcher's own times are whole seconds, which would let two plans
    each believe that it came first.
    """

    def running() -> list[ActionRecord]:
        return [
            each for each in context.store.running_actions() if each.displaces and each.unfinished
        ]

    records = running()
    if own := [r for r in records if r.plan_id == plan_id and not r.inputs.started_at]:
        start = max(context.clock.now(), *((r.inputs.started_at or 0) + 0.001 for r in records))
        for record in own:
            context.note(record, started_at=start, applier_workers=context.applier_workers)
        # A plan that is still choosing its place may come before this one.
        context.clock.wait_until(
            lambda: all(r.inputs.started_at or not r.plan_id for r in running()), _TURN_SECONDS
        )
    return bool(own)


def _unshelvable(context: Context, victims: list[ActionRecord]) -> dict[str, str]:
    clients, ids = context.clients, [each.server_id for each in victims if each.action == SHELVE]
    found = clients.concurrently(lambda server_id: hidden_obstacle(clients, server_id), ids)
    return {server_id: why.value for server_id, why in zip(ids, found, strict=True) if why}


def _half_moved(context: Context, instances: list[Instance]) -> set[str]:
    """Nova ends a server's task before its migration, and the move's applier may have died."""
    ids = [each.id for each in instances if each.flavor.terms.movable and not each.task_state]
    latest = context.clients.concurrently(context.clients.nova.last_migration, ids)
    return {key for key, each in zip(ids, latest, strict=True) if each and not each.has_ended}


def _spare_needless(context: Context, victims: list[ActionRecord], begins: bool) -> Intent:
    intent = Intent.of(context, victims[0])
    # Only once, and before the read, which would grow old meanwhile.
    unshelvable = _unshelvable(context, victims) if begins else {}
    read = partial(_read_cloud, context, intent, victims)
    check_request = partial(intent.still_wanted, context, victims[0])
    only_warns = begins and all(each.inputs.notice_seconds for each in victims)
    is_new_lease = context.clock.now() < intent.leased_at + _NEW_LEASE_SECONDS
    if not intent.boot:
        cloud, intent = read(), check_request()
    elif only_warns or (is_new_lease and len(intent.boot.servers) == 1):
        cloud = read()  # The lease is then proof enough that the boot waits.
    else:  # Its scheduler ends the lease before it claims other room, so the order is no matter.
        cloud, intent = context.clients.together(read, check_request)

    # Those that will be skipped make no room, so the others must do without them.
    obstacles = _obstacles(context, intent, victims, cloud, unshelvable)
    instances = [
        replace(each, protected=obstacles[each.id].why) if each.id in obstacles else each
        for each in cloud.instances
    ]
    checked, routes = replace(cloud, instances=instances), routes_of(victims)
    ids = {victim.server_id for victim in victims} - routes.keys()
    if intent.boot:
        spared = verify_whole(checked, intent.parameters, ids, routes, intent.boot.filters_need_all)
    else:
        spared = computed_aside(lambda: verify_each(checked, intent.parameters, ids, routes))

    # A group that has lost a member is lost whole, though that one alone has made the room.
    rest = whose_group_has_begun(context, victims)
    spared = {key: why for key, why in spared.items() if key not in rest or why != NOT_NEEDED}

    status_of = {each.id: each.status for each in cloud.instances}
    for victim in victims:
        if obstacle := obstacles.get(server_id := victim.server_id):
            context.spare(victim, obstacle.why, **obstacle.notes)
        elif server_id in spared:
            context.spare(victim, spared[server_id])
        # A guest that stops once it is warned was running, and is resumed.
        elif victim.inputs.phase is Phase.STARTED and victim.inputs.status != status_of[server_id]:
            context.note(victim, status=status_of[server_id])
    return replace(intent, cloud=cloud)


def whose_group_has_begun(context: Context, victims: list[ActionRecord]) -> set[str]:
    """Return the servers among a plan's victims of whose group a member has its order."""
    if not any(each.inputs.group_id for each in victims):
        return set()
    rest = rest_of_groups(context.store.actions_of(victims[0].plan_id))
    return {each.server_id for each in victims if each.id in rest}


def _read_cloud(context: Context, intent: Intent, victims: list[ActionRecord]) -> Cloud:
    reader, plan_id, ids = context.reader, victims[0].plan_id, [r.server_id for r in victims]
    if not intent.boot:
        return reader.read(intent.scope, intent.parameters, plan_id, ids)
    rivals = reader.queue.boot_plans(context.clock.now())
    if not rivals.pop(victims[0].inputs.audit_id, None):  # Its scheduler has asked again.
        raise Spared(LAPSED)
    parameters = replace(intent.parameters, may_move=any(each.is_move for each in victims))
    hosts, activity = intent.boot.provider_ids, reader.activity()
    cloud = reader.read_hosts(
        hosts,
        parameters,
        rivals.values(),
        activity,
        plan_id=plan_id,
        victims=ids,
        with_owners=context.clock.now() > intent.decided_at + _OWNERS_SECONDS,
    )
    return with_room_taken(cloud, intent.boot.reserved.items())


class _Obstacle(NamedTuple):
    why: str
    notes: Mapping[str, object] = {}
    """Those that keep later plans from choosing the server in vain again."""


def _obstacles(
    context: Context,
    intent: Intent,
    victims: list[ActionRecord],
    cloud: Cloud,
    unshelvable: Mapping[str, str],
) -> dict[str, _Obstacle]:
    """Return, by server, why an action cannot do what was planned."""
    ids = [victim.server_id for victim in victims]
    listed = {each.id: each for each in cloud.instances if each.id in ids}
    # Nova lists a server that is mapped to no cell, but can do nothing with it. Its own action
    # would find that out, though too late for the other victims of a request.
    all_matter = len(ids) > 1 and intent.parameters.has_request
    doubtful = [each for each in ids if all_matter or each not in listed]
    found = context.clients.concurrently(context.clients.nova.server, doubtful)
    shown = {server_id: server for server_id, server in zip(doubtful, found, strict=True) if server}
    missing = set(doubtful) - shown.keys()
    half_moved = _half_moved(context, list(listed.values()))

    obstacles = {}
    for victim in victims:
        if (server_id := victim.server_id) in missing:
            obstacles[server_id] = _Obstacle(GONE, {"missing": True})
        elif why := unshelvable.get(server_id):
            obstacles[server_id] = _Obstacle(why, {"unshelvable": why})
        elif server_id in half_moved:
            unended = "its last migration has not ended"
            obstacles[server_id] = _Obstacle(unended, {"unsettled": True})
        elif server_id not in listed:
            obstacles[server_id] = _Obstacle(_why_unlisted(shown[server_id], victim, intent, cloud))
        elif not listed[server_id].flavor.preemptible:
            obstacles[server_id] = _Obstacle("its flavor is not preemptible")
        elif change := intent.change(victim, listed[server_id], cloud):
            # A resize that can still be reverted is the better explanation of any change.
            _, dropped = filter_candidates([listed[server_id]], cloud, intent.parameters)
            why = Reason.MOVING.value if Reason.MOVING in dropped else change
            obstacles[server_id] = _Obstacle(why)
    return obstacles


def _why_unlisted(server: Server, victim: ActionRecord, intent: Intent, cloud: Cloud) -> str:
    """Say why a server that Nova still has is not in the cloud that was read for its plan."""
    if not server.host:
        return f"it is {server.status}, and no longer on any host"
    if victim.inputs.host not in (None, server.host):
        return f"it has moved to {server.host}"
    if any(host.name == server.host for host in cloud.hosts):
        return f"it is {server.status}, and was not found among the servers on {server.host}"
    # For a request, the read leaves out each host that could not serve it, for whatever cause.
    if intent.parameters.has_only_request:
        return f"its host {server.host} is disabled, down, out of scope or unfit for the request"
    return f"its host {server.host} is no longer among those that its audit covers"
