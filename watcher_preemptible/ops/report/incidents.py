"""The preemptions, moves and resumptions among Watcher's action records. No I/O."""

from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.engine.decision import DRAIN, HEADROOM, LIFETIME, REQUEST
from watcher_preemptible.model.cloud import SOFT_DELETED
from watcher_preemptible.ops.report.sums import Incident, Subject
from watcher_preemptible.records.history import MOVED, PREEMPTED, RESUMED, PreemptionRow
from watcher_preemptible.records.inputs import Delivery
from watcher_preemptible.records.model import ActionRecord

MANUAL = "manual"
CAUSES = (HEADROOM, REQUEST, LIFETIME, DRAIN, MANUAL)


def incident_of(record: ActionRecord, server: Server | None) -> Incident | None:
    """Return what the action did to its server, if anything. It agrees with ``history``."""
    if not (at := record.done_at):
        return None
    inputs, subject = record.inputs, _subject(record, server)
    if record.is_resumption:
        return Incident(subject, at, RESUMED) if record.state == "SUCCEEDED" else None
    outcome = PreemptionRow.of(record).outcome
    if outcome != PREEMPTED:
        return Incident(subject, at, MOVED) if outcome == MOVED else None
    # A soft-deleted server only waits with the others.
    told = inputs.preempt_at and inputs.status != SOFT_DELETED
    told = told and inputs.delivered != Delivery.NOTHING
    cause = str(inputs.cause) if inputs.cause in CAUSES else MANUAL
    return Incident(subject, at, cause, (inputs.notice_seconds or 0) if told else 0)


def _subject(record: ActionRecord, server: Server | None) -> Subject:
    inputs = record.inputs
    flavor = server.flavor if server and inputs.flavor in (None, server.flavor.name) else None
    return Subject(
        server_id=record.server_id,
        project_id=server.project_id if server else inputs.project_id,
        flavor_name=flavor.name if flavor else inputs.flavor,
        flavor=flavor,
        host=inputs.host or (server.host if server else None),
        audit_id=inputs.audit_id,
    )
