"""Decides a plan again as a whole, on a fresh cloud: its actions are unaware of each other."""

from dataclasses import dataclass, replace

from watcher_preemptible.common.aside import computed_aside
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.engine.candidates import notice_owed
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.model.cloud import SOFT_DELETED, Cloud, Instance
from watcher_preemptible.model.flavor import SHELVE
from watcher_preemptible.policy.in_force import TermsInForce
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.obstacles import hidden_obstacle
from watcher_preemptible.records.inputs import Phase
from watcher_preemptible.records.model import ActionRecord, routes_of
from watcher_preemptible.workflow.context import Context
from watcher_preemptible.workflow.plan import explained
from watcher_preemptible.workflow.request import Spared, check_allowed, check_expiry, still_wanted

GONE = "it is gone"

# How long to wait for another running plan to take its place in the order.
_TURN_SECONDS = 10
# A read that began so lately is as good as another.
_INSTANT_SECONDS = 1


@dataclass(frozen=True)
class Mandate:
    """What the audit asks for now, which may be newer than the plan."""

    parameters: Parameters
    scope: Scope
    since: float = 0
    """When the audit was made."""
    cloud: Cloud | None = None
    """The cloud, if it has only just been read."""

    @classmethod
    def of(cls, context: Context, victim: ActionRecord) -> "Mandate":
        """Raises :class:`Spared` if it asks for nothing any more."""
        if not (audit := check_allowed(context, victim)):
            raise Spared("it belongs to no audit")
        check_expiry(context, parameters := audit.preemption())
        return cls(parameters, Scope.parse(audit.scope), audit.created)

    def still_wanted(self, context: Context, victim: ActionRecord) -> "Mandate":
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


def recheck(context: Context, plan_id: str) -> Mandate | None:
    """Note ``spared``, with the reason, on each victim or move that the plan no longer needs.

    Return the mandate if this call has only just read the cloud.
    """
    with context.store.lock(plan_id):
        with context.rechecked_lock:
            if plan_id in context.rechecked:
                return None
        begins = _take_turn(context, plan_id)
        if not (victims := waiting_actions(context, plan_id)):
            return None
        try:
            mandate = _spare_needless(context, victims, begins)
        except Exception as error:
            # All or none: some of a request's victims would go in vain without the others.
            why = explained(error)
            for victim in victims:
                context.note(victim, spared=why)
            raise error if isinstance(error, Spared) else CloudUnreadable(why) from None
        with context.rechecked_lock:
            context.rechecked[plan_id] = True
    fresh = mandate.cloud and context.clock.now() < mandate.cloud.taken_at + _INSTANT_SECONDS
    return mandate if fresh else None


def forget_recheck(context: Context, plan_id: str) -> None:
    with context.rechecked_lock:
        context.rechecked.pop(plan_id, None)


def waiting_actions(context: Context, plan_id: str) -> list[ActionRecord]:
    records = context.store.actions_of(plan_id)
    return [r for r in records if r.displaces and r.state == "PENDING" and r.unfinished]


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
            context.note(record, started_at=start)
        # A plan that is still choosing its place may come before this one.
        context.clock.wait_until(
            lambda: all(r.inputs.started_at or not r.plan_id for r in running()), _TURN_SECONDS
        )
    return bool(own)


def _overtaken(context: Context, own: ActionRecord, mandate: Mandate) -> bool:
    """Whether an audit's plan got ahead, off the shortlist, too late for the scheduler to know.

    Only the scheduler can tell if the request could use that room, so it has to ask again.
    """
    return any(
        mandate.since <= (other.inputs.started_at or 0) < (own.inputs.started_at or 0)
        and not (
            other.inputs.request_servers or other.inputs.host in mandate.parameters.request_nodes
        )
        for other in context.reader.activity().records
        if other.displaces and (other.unfinished or other.done_at)
    )


def _unshelvable(context: Context, victims: list[ActionRecord]) -> dict[str, str]:
    clients, ids = context.clients, [each.server_id for each in victims if each.action == SHELVE]
    found = clients.concurrently(lambda server_id: hidden_obstacle(clients, server_id), ids)
    return {server_id: why.value for server_id, why in zip(ids, found, strict=True) if why}


def _half_moved(context: Context, instances: list[Instance]) -> set[str]:
    """Nova ends a server's task before its migration, and the move's applier may have died."""
    ids = [each.id for each in instances if each.flavor.terms.movable and not each.task_state]
    latest = context.clients.concurrently(context.clients.nova.last_migration, ids)
    return {key for key, each in zip(ids, latest, strict=True) if each and not each.has_ended}


def _spare_needless(context: Context, victims: list[ActionRecord], begins: bool) -> Mandate:
    first, ids = victims[0], [victim.server_id for victim in victims]
    mandate = Mandate.of(context, first)
    # Only once, and before the read, which would grow old meanwhile.
    unshelvable = _unshelvable(context, victims) if begins else {}
    cloud = context.reader.read(mandate.scope, mandate.parameters, first.plan_id, ids)
    mandate = mandate.still_wanted(context, first)
    if mandate.parameters.request_nodes and _overtaken(context, first, mandate):
        raise Spared("another plan has just begun to make room elsewhere")

    listed = {each.id: each for each in cloud.instances}
    # Nova lists a server that is mapped to no cell, but can do nothing with it. Its own action
    # would find that out, though too late for the other victims of a request.
    doubtful = [
        i for i in ids if i not in listed or (len(ids) > 1 and mandate.parameters.has_request)
    ]
    found = context.clients.concurrently(context.clients.nova.server, doubtful)
    missing = {server_id for server_id, server in zip(doubtful, found, strict=True) if not server}

    # One that has changed will be skipped, so it makes no room.
    changes = {
        v.server_id: mandate.change(v, listed[v.server_id], cloud)
        for v in victims
        if v.server_id in listed
    }
    same = {server_id for server_id, change in changes.items() if not change}
    half_moved = _half_moved(context, [listed[server_id] for server_id in same])
    same -= {*missing, *unshelvable, *half_moved}
    routes = {key: host for key, host in routes_of(victims).items() if key in same}
    decision = computed_aside(
        lambda: decide(cloud, mandate.parameters, only=same - routes.keys(), routes=routes)
    )
    picked = decision.displaced_ids
    reasons = {i.id: why.about(i) for why, some in decision.passed_over.items() for i in some}

    for victim in victims:
        if (server_id := victim.server_id) in missing:
            context.note(victim, spared=GONE, missing=True)
        elif why := unshelvable.get(server_id):
            context.note(victim, spared=why, unshelvable=why)
        elif server_id in half_moved:
            context.note(victim, spared="its last migration has not ended", unsettled=True)
        elif server_id not in listed:
            context.note(victim, spared="it is on no host that counts")
        elif not listed[server_id].flavor.preemptible:
            context.note(victim, spared="its flavor is not preemptible")
        elif server_id not in picked:
            context.note(
                victim, spared=reasons.get(server_id) or changes[server_id] or "not needed"
            )
        # A guest that stops once it is warned was running, and is resumed.
        elif (
            victim.inputs.phase is Phase.STARTED
            and victim.inputs.status != listed[server_id].status
        ):
            context.note(victim, status=listed[server_id].status)
    return replace(mandate, cloud=cloud)
