"""Writes down the on-demand requests that waited for room, and the boots that found no host."""

from itertools import takewhile
from typing import Any, NamedTuple

import sqlalchemy as sa

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import reading
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.ledger import store, tables
from watcher_preemptible.ledger.boot_outcomes import ABANDONED, REFUSED, SERVED, WAITING
from watcher_preemptible.ledger.present import SERVERS
from watcher_preemptible.ledger.store import Turn
from watcher_preemptible.ledger.stored_server import StoredServer
from watcher_preemptible.records.audits import AuditRecord
from watcher_preemptible.records.requests import LONGEST_WAIT

_NO_HOST = ("No valid host", "NoValidHost")
# The stamps of Nova and Watcher are whole seconds, and of different clocks.
_SLACK_SECONDS = 5
# After a day Watcher archives the audits that took nobody, and a purge may follow.
_FIRST_REACH = 86400


class Refusal(NamedTuple):
    at: float
    reason: str


class _Wait(NamedTuple):
    """What one of a request's audits shows of it."""

    server_id: str
    started: float
    ended: float
    """When its scheduler last renewed or ended its lease."""


def refusal_of(clients: Clients, stored: StoredServer) -> Refusal | None:
    """Return why Nova's scheduler refused a server that has never run, if it did."""
    server, reason = stored.server, stored.server.fault
    if server.host or stored.notes.vanished or server.status not in ("ERROR", "DELETED"):
        return None
    at = to_seconds(stored.body["fault"]["created"]) if reason else server.created
    if not reason and server.status == "DELETED":
        # A delete takes the fault along, but not the log of the build.
        reason = next(filter(None, clients.nova.failures_of_build(server.id)), None)
    return Refusal(at, reason) if reason and reason.startswith(_NO_HOST) else None


def record_refusal(connection: sa.Connection, server: Server, refusal: Refusal, now: float) -> None:
    """A server that has never run has made one request, so any row that it has is of that."""
    boots = tables.boots
    row = {**_facts(server), "reason": refusal.reason, "outcome": REFUSED, "updated": now}
    known = connection.execute(sa.select(boots).where(boots.c.server_id == server.id)).first()
    if not known:
        times = {"started": server.created, "ended": refusal.at}
        connection.execute(sa.insert(boots).values(server_id=server.id, **times, **row))
    elif not known.reason:
        own = sa.update(boots).where(boots.c.id == known.id)
        connection.execute(own.values(ended=max(refusal.at, known.ended), **row))


def follow_boots(clients: Clients, turn: Turn) -> None:
    """Read the boots' audits, and find out from the servers how their waits have ended."""
    boots, servers_as_of = tables.boots, turn.ledger.as_of(SERVERS)
    still_waiting = sa.select(boots).where(boots.c.outcome == WAITING)
    with turn.ledger.reading() as connection:
        starts = [row.started for row in connection.execute(still_waiting)]
    since = min([turn.as_of or turn.began - _FIRST_REACH, *starts]) - _SLACK_SECONDS
    if not (waits := _read_waits(clients, since)) and not starts:
        return
    with turn.writing() as connection:
        for wait in waits:
            _record_wait(connection, wait, turn.began)
        rows = connection.execute(still_waiting).all()
        known = store.servers_by_id(connection, (row.server_id for row in rows))
        for row in rows:
            stored = known.get(row.server_id)
            values = _facts(stored.server) if stored else {}
            if (outcome := _outcome(row, stored, servers_as_of)) != WAITING:
                values |= {"outcome": outcome, "updated": turn.began}
            if values:
                connection.execute(sa.update(boots).where(boots.c.id == row.id).values(values))


def _read_waits(clients: Clients, since: float) -> list[_Wait]:
    """Return those of the audits that were created since then, the oldest first."""
    newest = clients.watcher.each("audits", 1, archived=True, sort_key="id", sort_dir="desc")
    with reading("Watcher"):
        rows = list(takewhile(lambda row: to_seconds(row["created_at"]) >= since, newest))
    waits = []
    for row in reversed(rows):
        audit = AuditRecord.parse(row)
        if started := audit.request.get("waiting_since"):
            ended = audit.request["last_heard"]
            servers = audit.parameters["request_servers"].split(",")
            waits += [_Wait(server_id, started, ended) for server_id in servers]
    return waits


def _record_wait(connection: sa.Connection, wait: _Wait, now: float) -> None:
    boots = tables.boots
    same = sa.select(boots).where(
        boots.c.server_id == wait.server_id,
        # A refusal that Nova showed first begins with the server's creation.
        (boots.c.started == wait.started)
        | ((boots.c.outcome == REFUSED) & (boots.c.ended >= wait.started - _SLACK_SECONDS)),
    )
    if not (known := connection.execute(same).first()):
        row = {**wait._asdict(), "is_spot": False, "outcome": WAITING, "updated": now}
        connection.execute(sa.insert(boots).values(row))
    elif known.outcome == WAITING:
        connection.execute(sa.update(boots).where(boots.c.id == known.id).values(ended=wait.ended))


def _outcome(row: Any, stored: StoredServer | None, as_of: float) -> str:
    """Return how a wait has ended, by the server as it was at ``as_of``."""
    if as_of < row.ended:
        return WAITING
    if stored and stored.has_run and stored.server.launched >= int(row.started):
        return SERVED
    # Between two of its plans a request has no lease. Only its server shows that it still waits.
    if not stored:
        # Nova keeps a server that has no host yet out of its lists of changes.
        return WAITING if as_of < row.started + LONGEST_WAIT else ABANDONED
    if stored.ended:
        return ABANDONED
    is_at_work = stored.server.task_state or stored.server.status == "BUILD"
    return WAITING if is_at_work and as_of < row.started + 2 * LONGEST_WAIT else REFUSED


def _facts(server: Server) -> dict[str, Any]:
    flavor = server.flavor
    return {"project_id": server.project_id, "flavor": flavor.name, "is_spot": flavor.preemptible}
