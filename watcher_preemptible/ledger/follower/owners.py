"""Writes down who owns each host, since Nova keeps no past of an aggregate."""

import sqlalchemy as sa

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.ledger import store, tables
from watcher_preemptible.ledger.follower.rounds import LONGEST_DELAY
from watcher_preemptible.ledger.store import Turn
from watcher_preemptible.model.host_owners import owners_by_host


def follow_owners(clients: Clients, interval: float, turn: Turn) -> None:
    """Date each change by the round that sees it. After an outage, its time is not known."""
    table, now = tables.owners, int(turn.began)
    found = {host: sorted(ids) for host, ids in owners_by_host(clients.nova.aggregates()).items()}
    with turn.ledger.reading() as connection:
        current = connection.execute(sa.select(table).where(table.c.ended == tables.FOREVER)).all()
    known = {row.host: row.projects for row in current}
    changed = sorted(host for host in known.keys() | found if known.get(host) != found.get(host))

    rows = [_row(host, found[host], now, tables.FOREVER) for host in changed if host in found]
    last_read = int(turn.as_of or 0)
    known_until = now if now - last_read <= interval + LONGEST_DELAY else last_read
    if turn.as_of is None:
        rows.append(_row(None, None, 0, now))
    elif known_until < now:
        rows += [_row(host, None, known_until, now) for host in changed]
    if not (changed or rows):
        return
    with turn.writing() as connection:
        for hosts in store.in_batches(changed):
            theirs = sa.update(table).where(
                table.c.host.in_(hosts), table.c.ended == tables.FOREVER
            )
            connection.execute(theirs.values(ended=known_until))
        if rows:
            connection.execute(sa.insert(table), rows)


def _row(host: str | None, projects: list[str] | None, started: int, ended: int) -> Json:
    return {"host": host, "projects": projects, "started": started, "ended": ended}
