"""Whether anything may still be preempted: by a plan, and for a request."""

from dataclasses import replace

from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.audits import AuditRecord
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.records.pause import PAUSED
from watcher_preemptible.workflow.context import Context

LAPSED = "the requesting server no longer waits for this plan"


class Spared(PreemptibleError):
    """The action is no longer right. That is no fault."""


class CalledOff(Spared):
    """An operator has spared it."""


def check_allowed(context: Context, record: ActionRecord) -> AuditRecord | None:
    """Raise :class:`Spared` if an action is called off, or its lease has ended. Return its audit.

    Note the intent to warn, stop or evict first. ``pause`` reads the intents after it has set its
    marker, and a scheduler after it has ended a lease. So they see each action that got past here.
    """
    if context.store.pause():
        raise CalledOff(PAUSED)
    if record.plan_id and not context.store.is_running(record.plan_id):
        raise CalledOff("the plan was cancelled")
    audit = context.store.audit(record.inputs.audit_id) if record.inputs.audit_id else None
    if audit and audit.called_off:
        raise CalledOff(f"its audit was {audit.called_off}")
    if audit and audit.has_lapsed(context.clock.now()) and not record.inputs.group_has_begun:
        raise Spared(LAPSED)
    return audit


def asked_by(audit: AuditRecord, record: ActionRecord, now: float) -> Parameters:
    """Return what an action's audit asks for now. Raises :class:`Spared` if its time has gone."""
    if not (start := record.inputs.reserved_at):
        return audit.preemption()
    parameters = audit.as_reservation().preemption(start)
    is_unchanged = parameters.occurrence and parameters.occurrence.start == start
    if not (is_unchanged and audit.in_force(now)):
        raise Spared("its reservation no longer starts at that time")
    return parameters


def check_expiry(context: Context, parameters: Parameters) -> None:
    expiry = parameters.request_expires_at
    if expiry is not None and context.clock.now() >= expiry:
        raise Spared("the request has expired")


def still_reserved(reader: LiveReader, parameters: Parameters) -> Parameters:
    """Return a reservation's parameters for the servers yet to come, or raise :class:`Spared`."""
    count = reader.still_to_come(parameters)
    # Those on their way may be waiting for the room of this very plan.
    if not (count or reader.still_to_come(parameters, on_their_way=False)):
        raise Spared("its reservation needs no more room")
    return replace(parameters, request_count=count)


def still_wanted(context: Context, parameters: Parameters) -> Parameters:
    """Return the parameters for the servers that still wait, or raise :class:`Spared`.

    Call it after reading the cloud. A claim that landed between an earlier call and the read would
    count as use, while its server still asked for room.
    """
    check_expiry(context, parameters)
    if parameters.occurrence:
        return still_reserved(context.reader, parameters)
    if not (servers := parameters.request_servers):
        return parameters
    if not (waiting := context.reader.waiting(servers)):
        raise Spared("the requesting server no longer waits for room")
    count = parameters.request_count - (len(servers) - len(waiting))
    return replace(parameters, request_count=max(1, count))
