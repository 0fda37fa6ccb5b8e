"""Whom the pools and reservations that only watch would have taken."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from watcher_preemptible.records.audits import AuditRecord
from watcher_preemptible.records.history import PreemptionRow
from watcher_preemptible.records.model import ActionRecord


@dataclass(frozen=True)
class WatchedVictim:
    pool: str
    """Or the reservation."""
    latest: PreemptionRow
    first: float
    last: float
    plans: int


def would_have_taken(
    audits: Iterable[AuditRecord], records: Iterable[ActionRecord]
) -> list[WatchedVictim]:
    """Sum up the plans that nobody started, by pool and server, earliest first."""
    watching = {audit.id: audit.short_name for audit in audits if not audit.auto_trigger}
    named = defaultdict(list)
    for record in sorted(records, key=lambda each: each.created):
        pool = watching.get(record.inputs.audit_id)
        if pool and record.action and not (record.inputs.started_at or record.done_at):
            named[pool, record.server_id].append(record)
    return [
        WatchedVictim(
            pool, PreemptionRow.of(some[-1]), some[0].created, some[-1].created, len(some)
        )
        for (pool, _server), some in named.items()
    ]
