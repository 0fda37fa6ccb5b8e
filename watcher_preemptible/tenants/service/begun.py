"""What the preemptions that have begun mean for their servers' tenants.

``servers_read_at`` is the time up to which the ledger knows Nova's servers.
"""

import math

from watcher_preemptible.records.activity import Activity
from watcher_preemptible.records.model import ActionRecord


def claims_to_show(activity: Activity, servers_read_at: float) -> dict[str, ActionRecord]:
    """Return, by server, the preemption to tell its tenant of: if any has a notice, the latest."""
    just_done = [each for each in activity.records if _is_just_done(each, servers_read_at)]
    live = sorted(
        activity.claims(), key=lambda r: (bool(r.inputs.preempt_at), r.inputs.started_at or 0)
    )
    return {each.server_id: each for each in (*just_done, *live) if each.action}


def earliest_orders(activity: Activity, servers_read_at: float) -> dict[str, float]:
    """Return, by server, the earliest time at which it can go without getting a new notice."""
    # Nova may yet carry out the order of an action that has failed.
    earliest = dict.fromkeys(activity.failed(), activity.now)
    for record in activity.records:
        if record.action and (_may_go_on(record) or _is_just_done(record, servers_read_at)):
            earliest[record.server_id] = min(_due(record), earliest.get(record.server_id, math.inf))
    return earliest


def _may_go_on(record: ActionRecord) -> bool:
    """Return whether an action, or the notice that it gave, can still cost its server."""
    inputs = record.inputs
    # Not only the claims: a decision stops counting on a plan whose applier hangs, but that
    # applier can wake up and go on.
    if record.unfinished:
        return bool(inputs.started_at or record.state == "ONGOING")
    if inputs.tidied:
        return False
    # Its order may still be on its way, and cleaning up repeats a delete that broke off.
    if record.done_at:
        return record.state != "SUCCEEDED" and not inputs.left_at
    # Race: another boot can take a spared victim's notice over, with its deadline.
    return bool(inputs.leased and inputs.preempt_at and not inputs.withdrawing)


def _is_just_done(record: ActionRecord, servers_read_at: float) -> bool:
    # Race: its action has ended since the servers were read, so a victim may still be among them.
    ended_at = record.inputs.left_at or record.updated
    return bool(record.done_at) and ended_at >= int(servers_read_at)


def _due(record: ActionRecord) -> float:
    """Return the earliest time at which an action can give its order, or could."""
    inputs = record.inputs
    if record.notice_ends_at:
        return record.notice_ends_at
    # Race: the notice's end is worked out before it is saved, but never before the start is.
    return (inputs.started_at or record.updated) + (inputs.notice_seconds or 0)
