"""The first format. Released ledgers have it, so this file never changes."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

_ID, _NAME, _SECONDS = sa.String(64), sa.String(255), sa.BigInteger
_ROW_NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _create(name: str, *parts: sa.schema.SchemaItem) -> sa.Table:
    return op.create_table(name, *parts, mysql_engine="InnoDB", mysql_charset="utf8mb4")


def upgrade() -> None:
    head = _create(
        "head",
        sa.Column("identity", _ID, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
    )
    _create(
        "sources",
        sa.Column("name", _ID, primary_key=True),
        sa.Column("as_of", sa.Double),
        sa.Column("tried", sa.Double, nullable=False),
        sa.Column("error", sa.JSON),
        sa.Column("bookmark", sa.JSON),
        sa.Column("turn", _ID),
        sa.Column("held_until", sa.Double, nullable=False),
    )
    _create(
        "documents",
        sa.Column("name", sa.String(100), primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False, index=True),
        sa.Column("body", sa.LargeBinary(2**32 - 1), nullable=False),
    )
    _create(
        "servers",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False, index=True),
        sa.Column("ended", _SECONDS, nullable=False, index=True),
        sa.Column("is_pending", sa.Boolean, nullable=False, index=True),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Column("notes", sa.JSON, nullable=False),
    )
    _create(
        "flavors",
        sa.Column("hash", _ID, primary_key=True),
        sa.Column("is_spot", sa.Boolean, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
    )
    _create(
        "spans",
        sa.Column("id", _ROW_NUMBER, primary_key=True),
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
    _create(
        "actions",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("server_id", _ID, nullable=False, index=True),
        sa.Column("created", _SECONDS, nullable=False),
        sa.Column("updated", _SECONDS, nullable=False, index=True),
        sa.Column("body", sa.JSON, nullable=False),
    )
    _create(
        "events",
        sa.Column("action_id", _ID, primary_key=True),
        sa.Column("kind", sa.String(16), primary_key=True),
        sa.Column("at", _SECONDS, nullable=False, index=True),
        sa.Column("server_id", _ID, nullable=False, index=True),
        sa.Column("project_id", _ID),
        sa.Index("ix_events_project_id_at", "project_id", "at"),
    )
    _create(
        "boots",
        sa.Column("id", _ROW_NUMBER, primary_key=True),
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
    _create(
        "orders",
        sa.Column("id", _ROW_NUMBER, primary_key=True),
        sa.Column("server_id", _ID, nullable=False),
        sa.Column("user_id", _ID, nullable=False),
        sa.Column("at", _SECONDS, nullable=False, index=True),
        sa.Column("was_watched", sa.Boolean, nullable=False),
    )
    _create(
        "pools",
        sa.Column("month", _SECONDS, primary_key=True, autoincrement=False),
        sa.Column("body", sa.JSON, nullable=False),
    )
    _create(
        "owners",
        sa.Column("id", _ROW_NUMBER, primary_key=True),
        sa.Column("host", _NAME),
        sa.Column("projects", sa.JSON),
        sa.Column("started", _SECONDS, nullable=False),
        sa.Column("ended", _SECONDS, nullable=False, index=True),
    )
    _create(
        "gaps",
        sa.Column("id", _ROW_NUMBER, primary_key=True),
        sa.Column("server_id", _ID),
        sa.Column("started", _SECONDS, nullable=False),
        sa.Column("ended", _SECONDS, nullable=False, index=True),
    )
    op.bulk_insert(head, [{"identity": str(uuid.uuid4()), "revision": 0}])
