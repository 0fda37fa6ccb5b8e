"""Follows the continuous audits, and which pool each host's hours count for."""

import sqlalchemy as sa

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json, reading
from watcher_preemptible.ledger import store, tables
from watcher_preemptible.ledger.present import AUDITS
from watcher_preemptible.ledger.report.period import Period
from watcher_preemptible.ledger.report.pools import merged, pools_of_month
from watcher_preemptible.ledger.store import Turn
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.cache import CloudCache
from watcher_preemptible.readers.policy import PolicyReader
from watcher_preemptible.records.audits import (
    PREEMPTION_STRATEGY,
    RESERVATION_STRATEGY,
    AuditRecord,
)

_KEPT_KEYS = (
    *("uuid", "name", "state", "audit_type", "auto_trigger", "parameters", "scope"),
    *("created_at", "start_time", "end_time", "interval"),
)


def continuous_audits(clients: Clients, strategy: str) -> list[Json]:
    """Return Watcher's answer for each, without what changes in every cycle."""
    with reading("Watcher"):
        rows = clients.watcher.standing_audits(strategy=strategy)
    continuous = (row for row in rows if row["audit_type"] == "CONTINUOUS")
    return [{key: row[key] for key in _KEPT_KEYS} for row in continuous]


def follow_audits(clients: Clients, cache: CloudCache, turn: Turn) -> None:
    """Save the pools and the reservations, and those of their projects that do not exist."""
    reader = PolicyReader(clients, cache, turn.began)
    rows = continuous_audits(clients, PREEMPTION_STRATEGY)
    scopes = (Scope.salvage(row["scope"] or []) for row in rows)
    reserving = continuous_audits(clients, RESERVATION_STRATEGY)
    reservations = [AuditRecord.parse(row).as_reservation() for row in reserving]
    document = {
        "rows": rows,
        "unknown_projects": sorted(reader.unknown_projects(scopes)),
        "reservations": reserving,
        "unknown_to_reservations": sorted(reader.unknown_to(reservations)),
    }
    turn.save_document(AUDITS, document)


def follow_pools(clients: Clients, kept_since: float, turn: Turn) -> None:
    """Write down each month's pools, so that no later purge or aggregate rewrites its report."""
    places, table = turn.ledger.present().hosts.topology.places, tables.pools
    with reading("Watcher"):
        audits = clients.watcher.standing_audits(archived=True, strategy=PREEMPTION_STRATEGY)
    months = {month.start: month for month in Period.months(turn.as_of or kept_since, turn.began)}
    found = {start: pools_of_month(audits, places, month) for start, month in months.items()}
    with turn.writing() as connection:
        for row in connection.execute(sa.select(table).where(table.c.month.in_(found))):
            found[row.month] = merged(
                row.body, found[row.month], months[row.month], turn.follows_on
            )
        rows = [{"month": month, "body": body} for month, body in found.items()]
        store.replace_rows(connection, table.c.month, rows)
