"""Forgets what is older than the ledger is to keep."""

from typing import Any

import sqlalchemy as sa

from watcher_preemptible.ledger import store, tables
from watcher_preemptible.ledger.store import Turn

_ROWS_AT_ONCE = 10_000
#: For each table, a column that tells its rows apart, and the one that says when each ended.
_AGES = (
    (tables.spans.c.id, tables.spans.c.ended),
    (tables.servers.c.id, tables.servers.c.ended),
    (tables.boots.c.id, tables.boots.c.updated),
    (tables.orders.c.id, tables.orders.c.at),
    (tables.owners.c.id, tables.owners.c.ended),
    (tables.gaps.c.id, tables.gaps.c.ended),
    (tables.events.c.action_id, tables.events.c.at),
    (tables.actions.c.id, tables.actions.c.updated),
)


def forget_the_old(kept_since: float, turn: Turn) -> None:
    """Delete a little at a time, since every other writer waits meanwhile."""
    with turn.writing() as connection:
        # Saved first, and never lowered: a longer retention does not bring the past back.
        turn.bookmark["kept_since"] = max(kept_since, turn.bookmark.get("kept_since", 0))
        connection.execute(sa.delete(tables.pools).where(tables.pools.c.month < kept_since))
    for key, ended in _AGES:
        while _delete_some(turn, key, ended < kept_since):
            pass


def _delete_some(turn: Turn, key: sa.Column[Any], is_old: sa.ColumnElement[bool]) -> bool:
    """Return whether there were any."""
    with turn.writing() as connection:
        keys = connection.scalars(sa.select(key).where(is_old).limit(_ROWS_AT_ONCE)).all()
        for batch in store.in_batches(keys):
            connection.execute(sa.delete(key.table).where(key.in_(batch), is_old))
    return bool(keys)
