"""When a plan warns a server that still has another plan's notice.

A boot's plan takes a boot's notice over, with its deadline. Any other notice replaces the old one.
The two plans may run on different appliers. Each notes its intent and then reads the other's, so a
withdrawal never follows the notice that stands.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import starmap

from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.workflow.context import Context
from watcher_preemptible.workflow.guest_notice import shows_notice

# Long enough for a waiting boot to look, to decide again, and to have its plan begin.
OFFER_SECONDS = 10


def earlier_notices(context: Context, victims: Collection[ActionRecord]) -> dict[str, ActionRecord]:
    """Return, by server, the other plans' actions whose like notice those victims still show."""
    notices = context.reader.activity().notices()
    found = (notices.get(each.server_id) for each in victims)
    alike = [
        old for old, new in zip(found, victims, strict=True) if old and old.action == new.action
    ]

    # A notice is noted before it is given, so its applier may have died in between.
    def is_shown(old: ActionRecord) -> bool:
        return shows_notice(context.clients.nova.server(old.server_id), old.inputs.preempt_at)

    shown = context.clients.concurrently(is_shown, alike)
    return {old.server_id: old for old, yes in zip(alike, shown, strict=True) if yes}


def continue_notice(context: Context, victim: ActionRecord, old: ActionRecord) -> ActionRecord:
    """Return the victim with what holds since its earlier notice began.

    What its tenant has done under that one still counts. A guest that has powered off for it was
    running, and so is resumed after a shelve.
    """
    status = old.inputs.status if victim.inputs.status == "SHUTOFF" else victim.inputs.status
    return context.note(victim, warned_at=old.inputs.warned_at, status=status)


def take_over_notices(
    context: Context, victims: Collection[ActionRecord], earlier: Mapping[str, ActionRecord]
) -> list[ActionRecord]:
    """Return those victims that keep the deadline of a notice which they have already.

    A group has one deadline, so its members keep theirs only if all have the same.
    """
    groups = defaultdict(list)
    for victim in victims:
        groups[victim.inputs.group_id or victim.server_id].append(victim)
    heirs = []
    for members in groups.values():
        pairs = [(each, earlier[each.server_id]) for each in members if each.server_id in earlier]
        deadlines = {old.inputs.preempt_at for _new, old in pairs}
        if len(pairs) == len(members) and len(deadlines) == 1 and all(starmap(_will_do, pairs)):
            heirs += _take_over(context, pairs)
    return heirs


def _will_do(victim: ActionRecord, old: ActionRecord) -> bool:
    are_boots = victim.inputs.leased and old.inputs.leased
    is_as_long = (old.inputs.notice_seconds or 0) >= (victim.inputs.notice_seconds or 0)
    # One that got through late ends later than its deadline says.
    return bool(are_boots) and is_as_long and not old.inputs.retold_at


def _take_over(
    context: Context, pairs: Collection[tuple[ActionRecord, ActionRecord]]
) -> list[ActionRecord]:
    """Take over all of those notices, or none if the withdrawal of any has begun."""
    heirs = [
        context.note(
            new,
            preempt_at=old.inputs.preempt_at,
            notice_from=old.id,
            delivered=old.inputs.delivered,
        )
        for new, old in pairs
    ]
    if not any(context.store.action(old.id).inputs.withdrawing for _new, old in pairs):
        return heirs
    for heir in heirs:
        context.note(heir, preempt_at=None, notice_from=None, delivered=None)
    return []


def await_withdrawals(context: Context, victims: Collection[ActionRecord]) -> set[str]:
    """Let other plans finish withdrawing the victims' old notices. Return those servers' ids."""
    ids, records = {each.server_id for each in victims}, context.reader.activity().records
    closed = [each for each in records if each.server_id in ids and each.inputs.withdrawing]
    begun = [each for each in closed if not each.inputs.tidied]

    def have_ended() -> bool:
        fresh = (context.store.action(each.id) for each in begun)
        return all(each.inputs.tidied or each.inputs.by_owner for each in fresh)

    context.clock.wait_until(have_ended, OFFER_SECONDS)
    return {each.server_id for each in begun}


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
        holds = other.unfinished and not inputs.tidied
        return is_later and bool(inputs.preempt_at) and bool(holds or inputs.by_owner)

    others = context.store.actions_since(record.created)
    same = [each for each in others if each.server_id == record.server_id]
    heirs = [each for each in same if each.inputs.notice_from == record.id]
    return next(iter(heirs or filter(warns_anew, same)), None)
