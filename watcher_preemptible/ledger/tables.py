"""The ledger's tables. Times are seconds since the epoch. A change here needs a migration."""

import sqlalchemy as sa

FOREVER = 2**40
"""The end of a span that is still open. Unlike NULL, it needs no case of its own in a query."""

METADATA = sa.MetaData()
_ID, _NAME, _SECONDS = sa.String(64), sa.String(255), sa.BigInteger


def _table(name: str, *parts: sa.schema.SchemaItem) -> sa.Table:
    return sa.Table(name, METADATA, *parts, mysql_engine="InnoDB", mysql_charset="utf8mb4")


def _row_number() -> sa.Column[int]:
    # SQLite numbers only the rows of a plain integer key, which has 64 bits there.
    return sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


# The work of the follower.

#: One row. Every write raises its revision first, which makes the writers take turns.
head = _table(
    "head",
    sa.Column("identity", _ID, primary_key=True),
    sa.Column("revision", sa.BigInteger, nullable=False),
)
sources = _table(
    "sources",
    sa.Column("name", _ID, primary_key=True),
    sa.Column("as_of", sa.Double),
    sa.Column("tried", sa.Double, nullable=False),
    sa.Column("error", sa.JSON),
    sa.Column("bookmark", sa.JSON),
    sa.Column("turn", _ID),
    sa.Column("held_until", sa.Double, nullable=False),
)

# The present. A process keeps a copy, and fetches the rows of later revisions.

documents = _table(
    "documents",
    sa.Column("name", sa.String(100), primary_key=True),
    sa.Column("revision", sa.BigInteger, nullable=False, index=True),
    sa.Column("body", sa.LargeBinary(2**32 - 1), nullable=False),
)
servers = _table(
    "servers",
    sa.Column("id", _ID, primary_key=True),
    sa.Column("revision", sa.BigInteger, nullable=False, index=True),
    sa.Column("ended", _SECONDS, nullable=False, index=True),
    sa.Column("is_pending", sa.Boolean, nullable=False, index=True),
    sa.Column("body", sa.JSON, nullable=False),
    sa.Column("notes", sa.JSON, nullable=False),
)

# The past.

#: Each server's own copy of its flavor, by a hash of it.
flavors = _table(
    "flavors",
    sa.Column("hash", _ID, primary_key=True),
    sa.Column("is_spot", sa.Boolean, nullable=False),
    sa.Column("body", sa.JSON, nullable=False),
)
spans = _table(
    "spans",
    _row_number(),
    sa.Column("server_id", _ID, nullable=False, index=True),
    sa.Column("project_id", _ID, nullable=False),
    sa.Column("flavor", _ID),
    sa.Column("host", _NAME),
    sa.Column("zone", _NAME),
    sa.Column("is_shelved", sa.Boolean, nullable=False),
    sa.Column("on_volume", sa.Boolean, nullable=False),
    sa.Column("started", _SECONDS, nullable=False),
    sa.Column("ended", _SECONDS, nullable=False, index=True),
)
#: Watcher's records of the actions that have begun, or were declined.
actions = _table(
    "actions",
    sa.Column("id", _ID, primary_key=True),
    sa.Column("server_id", _ID, nullable=False, index=True),
    sa.Column("created", _SECONDS, nullable=False),
    sa.Column("updated", _SECONDS, nullable=False, index=True),
    sa.Column("body", sa.JSON, nullable=False),
)
events = _table(
    "events",
    sa.Column("action_id", _ID, primary_key=True),
    sa.Column("kind", sa.String(16), primary_key=True),
    sa.Column("at", _SECONDS, nullable=False, index=True),
    sa.Column("server_id", _ID, nullable=False, index=True),
    sa.Column("project_id", _ID),
    sa.Index("ix_events_project_id_at", "project_id", "at"),
)
#: The on-demand requests that waited for room, and the spot boots that were refused.
boots = _table(
    "boots",
    _row_number(),
    sa.Column("server_id", _ID, nullable=False, index=True),
    sa.Column("project_id", _ID),
    sa.Column("flavor", _NAME),
    sa.Column("is_spot", sa.Boolean, nullable=False),
    sa.Column("started", sa.Double, nullable=False),
    sa.Column("ended", sa.Double, nullable=False),
    sa.Column("outcome", sa.String(16), nullable=False, index=True),
    sa.Column("reason", sa.JSON),
    sa.Column("updated", sa.Double, nullable=False, index=True),
)
#: What another project had Nova do to a spot server. It shows which records Watcher has lost.
orders = _table(
    "orders",
    _row_number(),
    sa.Column("server_id", _ID, nullable=False),
    sa.Column("user_id", _ID, nullable=False),
    sa.Column("at", _SECONDS, nullable=False, index=True),
    sa.Column("was_watched", sa.Boolean, nullable=False),
)
#: The pool that each host and audit counted for, in each month.
pools = _table(
    "pools",
    sa.Column("month", _SECONDS, primary_key=True, autoincrement=False),
    sa.Column("body", sa.JSON, nullable=False),
)
#: The times in which a host had the same owners. A host without a row was shared.
#: Where ``projects`` is null they are not known, and a row without a host says that of every host.
owners = _table(
    "owners",
    _row_number(),
    sa.Column("host", _NAME),
    sa.Column("projects", sa.JSON),
    sa.Column("started", _SECONDS, nullable=False),
    sa.Column("ended", _SECONDS, nullable=False, index=True),
)
gaps = _table(
    "gaps",
    _row_number(),
    sa.Column("server_id", _ID),
    sa.Column("started", _SECONDS, nullable=False),
    sa.Column("ended", _SECONDS, nullable=False, index=True),
)
