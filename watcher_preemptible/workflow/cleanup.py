"""Undoes what a preemption leaves: a notice, a stopped guest, a snapshot in our project."""

import contextlib
from dataclasses import replace

from oslo_log import log

from watcher_preemptible.clients.calls import SERVICE_ERRORS, describe
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.times import to_text
from watcher_preemptible.model.cloud import SOFT_DELETED, UNCONFIRMED
from watcher_preemptible.model.flavor import DELETE, SHELVE
from watcher_preemptible.readers.obstacles import Outages
from watcher_preemptible.records.model import SAME_ORDER_SECONDS, ActionRecord
from watcher_preemptible.workflow.context import WITHDRAWN, Context
from watcher_preemptible.workflow.guest_notice import (
    ACTION_KEY,
    TIME_KEY,
    is_time_to_withdraw,
    withdraw_notice,
)
from watcher_preemptible.workflow.handover import OFFER_SECONDS, begin_withdrawal
from watcher_preemptible.workflow.owner_removal import follow_owner
from watcher_preemptible.workflow.power_on import start_if_off_for_notice, start_latecomers

LOG = log.getLogger(__name__)

_PATIENCE_SECONDS = 30
# Nova refuses to remove a notice until its server has another status.
_METADATA_IS_FIXED = ("SHELVED", "SHELVED_OFFLOADED", UNCONFIRMED, "RESCUE", "ERROR")
# Cycles look back a day, so the record of a notice that is still left is renewed this often.
_REMINDER_SECONDS = 6 * 3600
# That of an owner's shelve must be among the last hour's, which every decision reads, at the moment
# when its server comes back. Nothing else tells that its minimum age starts anew.
_OWNERS_REMINDER_SECONDS = 3000
_UPLOAD_TASKS = ("shelving", "shelving_image_pending_upload", "shelving_image_uploading")


def clean_up_after_others(context: Context) -> None:
    """Do what actions could not, because their applier died or a service failed."""
    recent = context.recent.read(now := context.clock.now())
    with contextlib.suppress(*SERVICE_ERRORS):  # The next cycle tries again.
        start_latecomers(context, recent)
    untidy = list(filter(_is_untidy, recent))
    for record in filter(_awaits_its_server, untidy):
        period = _OWNERS_REMINDER_SECONDS if record.inputs.by_owner else _REMINDER_SECONDS
        if record.updated < now - period:
            context.note(record, still_left_at=now)
    if any(map(_awaits_its_server, untidy)):  # One call in place of three for each.
        with contextlib.suppress(CloudUnreadable):
            away = context.clients.nova.offloaded_ids()
            untidy = [r for r in untidy if not (_awaits_its_server(r) and r.server_id in away)]
    if not untidy:
        return
    alive = {claim.id for claim in context.reader.claims(context.reader.activity())}
    # A notice that a boot has only just let go of is on offer to the others.
    offered_since = context.clock.now() - OFFER_SECONDS
    alive |= {r.id for r in untidy if r.inputs.leased and (r.inputs.spared_at or 0) > offered_since}
    for record in untidy:
        # Read after the claims, since its action may have ended in between.
        for fresh in context.store.actions_of(record.plan_id) if record.id not in alive else ():
            if fresh.id == record.id:  # A purged one is missing.
                clean_up(context, fresh)


def clean_up(context: Context, record: ActionRecord, patiently: bool = False) -> None:
    """Clean up after an action that is over. What cannot be done yet is left for a later cycle."""

    def cleaned() -> bool:
        try:
            return _clean(context, record)
        except SERVICE_ERRORS as error:
            LOG.warning(
                "Cannot yet clean up after server %s: %s", record.server_id, describe(error)
            )
            return False

    if _is_untidy(record):
        context.clock.wait_until(cleaned, _PATIENCE_SECONDS if patiently else 0)


def _awaits_its_server(record: ActionRecord) -> bool:
    """Return whether the rest can be done only once its server has another status."""
    inputs = record.inputs
    return bool(inputs.notice_left or (inputs.by_owner == SHELVE and inputs.left_at))


def _is_untidy(record: ActionRecord) -> bool:
    inputs = record.inputs
    if not record.action or inputs.tidied:
        return False
    if record.state == "SUCCEEDED":
        return record.action == SHELVE and bool(inputs.done_at)
    return bool(inputs.preempt_at or inputs.stopped_at or inputs.done_at)


def _clean(context: Context, record: ActionRecord) -> bool:
    """Do what can be done now, and return whether that was all."""
    server = context.clients.nova.server(record.server_id)
    record = follow_owner(context, record, server, is_over=True)
    clients, inputs = context.clients, record.inputs
    if inputs.by_owner:
        if not inputs.left_at or (server and server.is_shelved):
            return bool(inputs.left_at)
        return _let_be(context, record, server)
    if successor := begin_withdrawal(context, record):
        is_heir = successor.inputs.notice_from == record.id
        if server and not is_heir and _has_our_notice(record, server):
            return False  # The new notice is on its way, unless its applier has died.
        # The notice is now another plan's to keep or to withdraw.
        record = replace(record, inputs=replace(inputs, preempt_at=None, warned_at=None))

    # 1. Wait for a snapshot, and then give it to its owner.
    if server and is_time_to_withdraw(server) and _has_our_notice(record, server):
        withdraw_notice(clients, server.id)
    # Glance saves whole records, so a change during the upload would be lost, or lose the snapshot.
    if server and (server.status == "UNKNOWN" or server.task_state in _UPLOAD_TASKS):
        return False
    if inputs.done_at and record.action == SHELVE and (not server or server.image_id):
        clients.glance.hand_over_snapshots(record.server_id, str(inputs.project_id))

    # 2. Find out what became of an order whose action did not see it through.
    if server and inputs.done_at and record.state != "SUCCEEDED":
        at, ours = clients.nova.last_order(server.id, str(record.action))
        if ours and at > inputs.done_at - SAME_ORDER_SECONDS:
            if (done := _finish_order(context, record, server)) is not None:
                return done
        elif context.clock.now() < inputs.done_at + SAME_ORDER_SECONDS:
            _restore(context, record, server)
            return False  # An order without an answer may still be on its way.
        else:
            record = context.note(record, done_at=None)

    # 3. Give a server that stays its power back, and its peace.
    return _let_be(context, record, server)


def _let_be(context: Context, record: ActionRecord, server: Server | None) -> bool:
    """Undo what is left on a server that stays or is back. Return whether that is done for now."""
    inputs = record.inputs
    if server and not _restore(context, record, server):
        return False
    if server and server.status in _METADATA_IS_FIXED and _has_our_notice(record, server):
        if not inputs.notice_left:
            context.note(record, notice_left=True)
        return True
    record = context.note(record, tidied=True)
    if record.inputs.preempt_at and not record.done_at and inputs.status != SOFT_DELETED:
        context.notify(WITHDRAWN, record)
    return True


def _finish_order(context: Context, record: ActionRecord, server: Server) -> bool | None:
    """Help an order along that Nova has taken.

    Return ``None`` if the server stays, and otherwise whether there is no more to do for it.
    """
    if server.status == "SHELVED" and not server.task_state:
        context.clients.nova.order("shelve_offload", server.id)  # It is off, and frees nothing.
    elif record.action == DELETE and server.task_state == "deleting":
        return False
    elif record.action == DELETE and _delete_broke_off(context, server):
        # It may hold its room without a guest. One more try, once that can work.
        if Outages(context.clients).of_volumes(server):
            return False
        context.clients.nova.order("force_delete", server.id)
        context.note(record, tidied=True)
        return True
    return None


def _delete_broke_off(context: Context, server: Server) -> bool:
    """Return whether the server is still as our failed delete left it."""
    nova = context.clients.nova
    return (
        server.status == "ERROR"
        and not server.task_state
        # An operator's reset of a delete that hangs leaves ERROR too, but no failed event.
        and any(nova.events(server.id, "delete").values())
        and nova.had_last_word(server.id, "delete")
    )


def _restore(context: Context, record: ActionRecord, server: Server) -> bool:
    """Withdraw its notice, and start a guest that is off for us. Return whether that is done."""
    nova, inputs = context.clients.nova, record.inputs
    if inputs.stopped_at:
        if server.task_state:
            return False
        # Its owner may have started it since, and stopped it again.
        if server.status == "SHUTOFF" and nova.last_order(server.id, "stop")[1]:
            nova.order("start", server.id)
    if _has_our_notice(record, server) and server.status not in _METADATA_IS_FIXED:
        withdraw_notice(context.clients, server.id)
    if not record.done_at:  # Only now, or it would find the notice and power off again.
        start_if_off_for_notice(context, record, server, withdrawn_at=context.clock.now())
    return True


def _has_our_notice(record: ActionRecord, server: Server) -> bool:
    """A later plan may have warned it anew."""
    if not (record.inputs.preempt_at and server.metadata.keys() & {ACTION_KEY, TIME_KEY}):
        return False
    ours = to_text(record.inputs.preempt_at)
    return server.metadata.get(TIME_KEY, ours) == ours
