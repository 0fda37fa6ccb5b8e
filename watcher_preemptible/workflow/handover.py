"""When a plan warns a server that still has another plan's notice.

A boot's plan takes a boot's notice over, with its deadline. Any other notice replaces the old one.
The two plans may run on different appliers. Each notes its intent and then reads the other's, so a
withdrawal never follows the notice that stands.
"""

from collections.abc import Collection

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
    if standing.inputs.retold_at:  # It ends later than its deadline says.
        return None
    # A notice is noted before it is given, so its applier may have died in between.
    if not shows_notice(context.clients.nova.server(victim.server_id), due):
        return None
    delivered = standing.inputs.delivered
    victim = context.note(victim, preempt_at=due, notice_from=standing.id, delivered=delivered)
    if not context.store.action(standing.id).inputs.withdrawing:
        return victim
    context.note(victim, preempt_at=None, notice_from=None, delivered=None)
    return None


def await_withdrawals(context: Context, victims: Collection[ActionRecord]) -> bool:
    """Let other plans finish withdrawing the victims' old notices. Return whether any had begun."""
    ids, records = {each.server_id for each in victims}, context.reader.activity().records
    closed = [each for each in records if each.server_id in ids and each.inputs.withdrawing]
    begun = [each.id for each in closed if not each.inputs.tidied]
    context.clock.wait_until(
        lambda: all(context.store.action(each).inputs.tidied for each in begun), OFFER_SECONDS
    )
    return bool(begun)


def offer_notice(context: Context, record: ActionRecord) -> None:
    """Leave a spared victim's notice standing for a moment, since another boot may need it."""
    now = context.clock.now()
    if record.has_standing_notice(now) and not record.inputs.called_off:
        context.clock.wait_until(
            lambda: context.store.pause() or successor_of(context, record),
            # From its sparing, so that a plan's victims do not wait one after another.
            (record.inputs.spared_at or now) + OFFER_SECONDS - now,
            lambda _elapsed: 1,
        )


def begin_withdrawal(context: Context, record: ActionRecord) -> ActionRecord | None:
    """Close an action's notice to other plans. Return the action that has succeeded it, if any."""
    if not record.inputs.preempt_at or record.done_at:
        return None
    context.note(record, withdrawing=True)
    return successor_of(context, record)


def successor_of(context: Context, record: ActionRecord) -> ActionRecord | None:
    """Return the action that has taken this one's notice over, or warns its server anew."""

    def warns_anew(other: ActionRecord) -> bool:
        inputs = other.inputs
        is_later = (inputs.started_at or 0) > (record.inputs.started_at or 0)
        return is_later and bool(inputs.preempt_at) and other.unfinished and not inputs.tidied

    others = context.store.actions_since(record.created)
    same = [each for each in others if each.server_id == record.server_id]
    heirs = [each for each in same if each.inputs.notice_from == record.id]
    return next(iter(heirs or filter(warns_anew, same)), None)
