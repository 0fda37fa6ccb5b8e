"""What was preempted, moved and resumed, in words that are fit for the server's owner."""

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.times import to_text
from watcher_preemptible.engine.decision import DRAIN, HEADROOM, LIFETIME, REQUEST, TERMS_BROKEN
from watcher_preemptible.records.events import ORDER, Event
from watcher_preemptible.records.model import ActionRecord

# The records' own reasons and messages name hosts, servers and reservations, so none is passed on.
_REASONS: dict[str | None, str] = {
    HEADROOM: "the cloud ran short of the capacity that it keeps free",
    REQUEST: "an on-demand server needed the room",
    LIFETIME: "it reached its maximum age",
    DRAIN: "its host had to be emptied, as for maintenance",
}
# A member of a group that goes together may have gone for the sake of another.
_REASONS_IN_A_GROUP = {
    **_REASONS,
    LIFETIME: "it or another member of its group reached its maximum age",
    DRAIN: "the host of a member of its group had to be emptied, as for maintenance",
}
_RESERVED = "the room was reserved for on-demand servers from a set time"
_BY_HAND = "an operator asked for it"
_RESUMED = "there was room for it again"


def why(record: ActionRecord) -> Json:
    cause = record.inputs.cause
    reasons = _REASONS_IN_A_GROUP if record.inputs.group_id else _REASONS
    if record.is_resumption:
        reason = _RESUMED
    elif record.inputs.reservation and cause == REQUEST:
        reason = _RESERVED
    else:
        reason = reasons.get(cause, _BY_HAND)
    if TERMS_BROKEN in (record.inputs.reason or ""):
        reason = f"{reason}, and {TERMS_BROKEN}"
    return {"cause": cause if cause in _REASONS else None, "reason": reason}


def for_its_owner(event: Event) -> Json:
    row, record = event.row, event.record
    return {
        "id": row.action_id if event.kind == ORDER else f"{row.action_id}:{event.kind}",
        "time": to_text(int(row.at or 0)),
        "action": row.action,
        "outcome": row.outcome,
        **why(record),
        "server_id": row.server_id,
        "server_name": row.name,
        "project_id": row.project_id,
        "flavor": row.flavor,
        "zone": row.zone,
        "ran_seconds": row.ran_seconds,
        "notice_seconds": row.notice_seconds,
        "notice_ended_by": row.notice_ended_by,
    }
