"""Passes a standing notice, with its deadline, from one boot's plan to another's.

The two plans may run on different appliers. Each notes its intent and then reads the other's, so
a notice is never both taken over and withdrawn.
"""

from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.workflow.context import Context
from watcher_preemptible.workflow.guest_notice import shows_notice

# Long enough for a waiting boot to look, to decide again, and to have its plan begin.
OFFER_SECONDS = 10


def take_over_notice(
    context: Context, victim: ActionRecord, standing: ActionRecord | None
) -> ActionRecord | None:
    """Return the victim with the deadline of a notice that it already has, if that will do."""
    if not (standing and victim.inputs.leased and standing.action == victim.action):
        return None
    due = standing.inputs.preempt_at
    if (standing.inputs.notice_seconds or 0) < (victim.inputs.notice_seconds or 0):
        return None
    # A notice is noted before it is given, so its applier may have died in between.
    if not shows_notice(context.clients.nova.server(victim.server_id), due):
        return None
    victim = context.note(victim, preempt_at=due, notice_from=standing.id)
    if not context.store.action(standing.id).inputs.withdrawing:
        return victim
    context.note(victim, preempt_at=None, notice_from=None)
    # Or that withdrawal could take the new notice with it.
    context.clock.wait_until(lambda: context.store.action(standing.id).inputs.tidied, OFFER_SECONDS)
    return None


def offer_notice(context: Context, record: ActionRecord) -> None:
    """Leave a spared victim's notice standing for a moment, since another boot may need it."""
    now = context.clock.now()
    if record.has_standing_notice(now) and not record.inputs.called_off:
        context.clock.wait_until(
            lambda: context.store.pause() or _has_heir(context, record),
            # From its sparing, so that a plan's victims do not wait one after another.
            (record.inputs.spared_at or now) + OFFER_SECONDS - now,
            lambda _elapsed: 1,
        )


def is_handed_on(context: Context, record: ActionRecord) -> bool:
    """Return whether another plan has taken an action's notice over. If not, none can any more."""
    if not (record.inputs.leased and record.inputs.preempt_at) or record.done_at:
        return False
    context.note(record, withdrawing=True)
    return _has_heir(context, record)


def _has_heir(context: Context, record: ActionRecord) -> bool:
    later = context.store.actions_since(record.created)
    return any(each.inputs.notice_from == record.id for each in later)
