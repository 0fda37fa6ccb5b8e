"""Checks a plan as a whole, on a fresh cloud, since its actions are unaware of each other."""

import time
from dataclasses import dataclass, replace

from oslo_concurrency import lockutils

from watcher_preemptible.engine.cloud import Cloud
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.errors import PreemptibleError
from watcher_preemptible.engine.parameters import Parameters
from watcher_preemptible.engine.times import to_text
from watcher_preemptible.readers.queue import check_expiry, still_wanted
from watcher_preemptible.readers.scope import Scope
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.runtime import connection, database
from watcher_preemptible.waiting import wait_until

# How long a plan's actions share one answer.
SHARED_SECONDS = 10
# How long to wait for another running plan to take its place in the order.
_TURN_SECONDS = 10
# A read that began so lately is as good as another.
_INSTANT_SECONDS = 1

_checked_at: dict[str, float] = {}


@dataclass(frozen=True)
class Terms:
    """What the audit asks for now, which may be newer than the plan."""

    parameters: Parameters
    scope: Scope

    @classmethod
    def of(cls, record: ActionRecord) -> "Terms":
        audit = database.audit(record.inputs["audit_id"])
        check_expiry(parameters := Parameters.parse(audit.parameters))
        return cls(parameters, Scope.parse(audit.scope))

    def still_wanted(self, record: ActionRecord, just_read: Cloud | None = None) -> "Terms":
        """Raises :class:`RequestOver` once nothing more may be preempted for a request."""
        parameters = still_wanted(connection.reader().clients, self.parameters, just_read)
        if record.preempt_at and parameters.request_expires_at:
            # The notice has been served, so it no longer counts against the time limit.
            expiry = parameters.request_expires_at + record.inputs["notice_seconds"]
            parameters = replace(parameters, request_expires_at=expiry)
        return replace(self, parameters=parameters)


def check_plan(plan_id: str) -> Cloud | None:
    """Note ``spared``, with the reason, on each waiting action that the plan no longer needs.

    Return the cloud if this call has only just read it.
    """
    with lockutils.lock(f"preemptible-plan-{plan_id}"):
        if time.monotonic() < _checked_at.get(plan_id, -SHARED_SECONDS) + SHARED_SECONDS:
            return None
        _take_turn(plan_id)
        waiting = waiting_victims(plan_id)
        cloud, needless = _needless(waiting) if waiting else (None, [])
        for record, reason in needless:
            database.note(record.id, spared=reason)
        now = time.monotonic()
        for old in [
            key for key, moment in list(_checked_at.items()) if moment + SHARED_SECONDS < now
        ]:
            forget_check(old)
        _checked_at[plan_id] = now
    return cloud if cloud and time.time() - cloud.taken_at < _INSTANT_SECONDS else None


def forget_check(plan_id: str) -> None:
    _checked_at.pop(plan_id, None)


def waiting_victims(plan_id: str) -> list[ActionRecord]:
    records = database.actions_of(plan_id)
    return [
        record
        for record in records
        if record.action and record.state == "PENDING" and record.unfinished
    ]


def _take_turn(plan_id: str) -> None:
    """Give the plan a place after every running plan, on any applier.

    This is Lamport's bakery. Watcher's own times are whole seconds, which would let two plans
    each believe that it came first.
    """

    def running() -> list[ActionRecord]:
        return [
            each for each in database.actions_of_running_plans() if each.action and each.unfinished
        ]

    records = running()
    if not (own := [each for each in records if each.plan_id == plan_id and not each.started_at]):
        return
    start = max(time.time(), *((each.started_at or 0) + 0.001 for each in records))
    for record in own:
        database.note(record.id, started_at=to_text(start))
    wait_until(
        lambda: all(each.started_at or not each.plan_id for each in running()), _TURN_SECONDS
    )


def _needless(waiting: list[ActionRecord]) -> tuple[Cloud | None, list[tuple[ActionRecord, str]]]:
    first, victims = waiting[0], [record.server_id for record in waiting]
    try:
        terms = Terms.of(first)
        cloud = connection.reader().read(terms.scope, terms.parameters, first.plan_id, victims)
        terms = terms.still_wanted(first, cloud)
        # One that has moved or changed its policy will be skipped, so it makes no room.
        now = {
            each.id: (each.host, terms.parameters.action_for(each.flavor))
            for each in cloud.instances
        }
        same = {
            r.server_id for r in waiting if now.get(r.server_id) == (r.inputs["host"], r.action)
        }
        decision = decide(cloud, terms.parameters, only=same)
    except PreemptibleError as error:
        return None, [(record, str(error)) for record in waiting]

    reasons = {i.id: why.about(i) for why, some in decision.passed_over.items() for i in some}
    reasons.update(
        {i.id: "its flavor is not preemptible" for i in cloud.instances if not i.flavor.preemptible}
    )
    picked = {victim.instance.id for victim in decision.victims}

    def reason(record: ActionRecord) -> str:
        if record.server_id not in now:
            return "it is gone, or on no host that counts"
        return (
            reasons.get(record.server_id)
            or changed(record.inputs["host"], record.action, *now[record.server_id])
            or "not needed"
        )

    return cloud, [(each, reason(each)) for each in waiting if each.server_id not in picked]


def changed(
    planned_host: str | None, planned_action: str | None, host: str | None, action: str
) -> str | None:
    """Return how a victim differs from what was planned, if it does."""
    if host != planned_host:
        return f"it has moved to {host}"
    return None if action == planned_action else f"its policy is now {action}"
