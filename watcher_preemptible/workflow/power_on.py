"""Starts a guest that has powered itself off for a notice, and has then been spared."""

from collections.abc import Collection

from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.workflow.context import Context
from watcher_preemptible.workflow.readiness import stop_under_notice

# A guest reads a notice for 15 seconds after its withdrawal, and Nova hears of a power-off as late.
_LATE_POWER_OFF_SECONDS = 60
# For how long after a withdrawal each cycle looks for such a power-off.
_LATECOMERS_SECONDS = 600


def start_latecomers(context: Context, records: Collection[ActionRecord]) -> None:
    """Start the spared guests whose power-off Nova noticed only after the withdrawal."""
    warned = (each for each in records if each.inputs.warned_at)
    latest = {r.server_id: r for r in sorted(warned, key=lambda r: r.inputs.started_at or 0)}
    since = context.clock.now() - _LATECOMERS_SECONDS
    spared = [r for r in latest.values() if r.inputs.tidied and not r.done_at and r.updated > since]
    if not spared:
        return
    changed = context.clients.nova.changed_servers(min(each.updated for each in spared) - 1)
    for record in spared:
        if server := changed.get(record.server_id):
            start_if_off_for_notice(context, record, server, withdrawn_at=record.updated)


def start_if_off_for_notice(
    context: Context, record: ActionRecord, server: Server, withdrawn_at: float
) -> None:
    """Start a guest that has powered itself off. Whoever has stopped one can start it."""
    stop = record.inputs.status == "ACTIVE" and stop_under_notice(context.clients, record, server)
    # Its notice may have been left standing for long, as after a crash.
    expected_until = min(withdrawn_at, record.inputs.preempt_at or 0) + _LATE_POWER_OFF_SECONDS
    if stop and not stop.project_id and stop.began <= expected_until:
        context.clients.nova.order("start", server.id)
