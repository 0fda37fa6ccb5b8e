"""A victim that its owner shelves or deletes under its notice. That counts as its preemption.

The owner's order takes the place of ours in the victim's record, so whatever reads the records
finds a preemption. It is noted by the plan's notice, by the victim's action, or by the cleaning up
after both, whichever looks first.
"""

import contextlib

from watcher_preemptible.clients.calls import API_ERRORS
from watcher_preemptible.clients.nova_types import InstanceAction, Server
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.model.cloud import SOFT_DELETED
from watcher_preemptible.model.flavor import DELETE, SHELVE
from watcher_preemptible.readers.obstacles import Outages, is_frozen
from watcher_preemptible.records.model import STALE_NOTICE_SECONDS, ActionRecord
from watcher_preemptible.workflow.context import PREEMPTED, Context
from watcher_preemptible.workflow.guest_notice import (
    is_time_to_withdraw,
    shows_notice,
    withdraw_notice,
)
from watcher_preemptible.workflow.handover import begin_withdrawal
from watcher_preemptible.workflow.readiness import orders_since_notice


def look_for_owners_order(context: Context, record: ActionRecord) -> ActionRecord:
    """Read a victim's server, and :func:`follow_owner`. If Nova fails, cleaning up does that."""
    if _is_open(record):
        with contextlib.suppress(CloudUnreadable):
            return follow_owner(context, record, context.clients.nova.server(record.server_id))
    return record


def follow_owner(
    context: Context, record: ActionRecord, server: Server | None, is_over: bool = False
) -> ActionRecord:
    """Return the record with how far its owner's order has got, and help that along by a step.

    A soft delete counts only once the action ``is_over``. Until then the plan may need the room,
    and takes it as from any victim.
    """
    if not _is_open(record):
        return record
    is_discarded = bool(is_over and server and server.status == SOFT_DELETED)
    if server and not (is_discarded or _is_being_removed(context, server)):
        return _take_back(context, record) if record.inputs.by_owner else record

    if not record.inputs.by_owner:
        order = _owners_order(context, record, server)
        if not order or _is_left_to_a_later_plan(context, record, order):
            return record
        record = context.note(record, by_owner=order.kind, done_at=order.began)

    if server and server.host and not is_discarded:
        _help_along(context, server)
    elif is_discarded or not context.clients.placement.allocations_of(record.server_id):
        record = context.note(record, left_at=context.clock.now())
        context.notify(PREEMPTED, record)
    return record


def _is_open(record: ActionRecord) -> bool:
    """Return whether an owner's order can still come under its notice, or is still under way."""
    inputs = record.inputs
    if inputs.by_owner:
        return not inputs.left_at
    return bool(inputs.warned_at) and not (record.done_at or inputs.tidied)


def _is_being_removed(context: Context, server: Server) -> bool:
    if server.is_shelved:
        return True
    return server.is_leaving and not is_frozen(context.clients, server, context.clock.now())


def _take_back(context: Context, record: ActionRecord) -> ActionRecord:
    """Make it a victim like any other again: Nova has failed the order, or its owner undone it."""
    return context.note(record, by_owner=None, done_at=None, withdrawing=None)


def _owners_order(
    context: Context, record: ActionRecord, server: Server | None
) -> InstanceAction | None:
    """Return the server's last shelve or delete, if its tenant gave that while the notice stood."""
    orders = orders_since_notice(context.clients, record)
    last = next((each for each in orders if each.kind in (DELETE, SHELVE)), None)
    # Nova names no project where a server is set to be deleted once its guest has powered off.
    if last and last.project_id in (record.inputs.project_id, None):
        return last if _notice_stood_at(context, last.began, record, server) else None
    return None


def _notice_stood_at(
    context: Context, moment: float, record: ActionRecord, server: Server | None
) -> bool:
    inputs = record.inputs
    if over_at := inputs.spared_at or inputs.ended_at:
        if moment <= over_at:
            return True
    elif record.unfinished:
        return True
    # Its plan has let it go, or has died. But its guest goes by the notice until that is withdrawn.
    if inputs.withdrawing or moment > (inputs.preempt_at or 0) + STALE_NOTICE_SECONDS:
        return False
    # A pause withdraws it too, and can note nothing. Metadata only ever speaks against a notice.
    if server:
        return shows_notice(server, inputs.preempt_at)
    pause = context.store.pause()
    return not (inputs.called_off or (pause and pause.since <= moment))


def _is_left_to_a_later_plan(context: Context, record: ActionRecord, order: InstanceAction) -> bool:
    """Close the notice to other plans, and return whether one has taken it on before that.

    Race: both would note the same order, and the server would count twice.
    """
    later = begin_withdrawal(context, record)
    return bool(later and later.inputs.warned_at and int(later.inputs.warned_at) <= order.began)


def _help_along(context: Context, server: Server) -> None:
    """Do for an owner's shelve what we would do for our own."""
    clients, only_shelved = context.clients, server.status == "SHELVED" and not server.task_state
    with contextlib.suppress(*API_ERRORS):  # Nova may be quicker, or the next look does it.
        if is_time_to_withdraw(server):
            withdraw_notice(clients, server.id)
        elif only_shelved and not Outages(clients).of_volumes(server):
            clients.nova.order("shelve_offload", server.id)
