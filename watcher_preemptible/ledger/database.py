"""Opens the ledger's database, and brings it to this release's format."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command, config, util
from oslo_db import exception
from oslo_db.sqlalchemy import enginefacade

from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.text import plain

DATABASE_ERRORS = (exception.DBError, sa.exc.SQLAlchemyError)
_LOCK_SECONDS = 600


def sqlite_url(path: Path) -> str:
    """Return the address of a SQLite file, and make its directory. Only this user may read it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
    except OSError as error:
        raise PreemptibleError(
            f"cannot write the ledger {path}: {error.strerror}. "
            "Set [DEFAULT] state_path, or [database] connection"
        ) from None
    return f"sqlite:///{path}"


def open_database(url: str) -> sa.Engine:
    """Connect with the options of ``[database]``, and create or upgrade the tables."""
    facade = enginefacade.transaction_context()
    facade.configure(connection=url)
    try:
        engine: sa.Engine = facade.writer.get_engine()
        if engine.dialect.name == "sqlite":
            sa.event.listen(engine, "connect", _share_the_file)
            engine.dispose()  # oslo.db has already made a connection.
        with _only_upgrader(engine) as connection:
            command.upgrade(alembic_config(connection), "head")
    except util.CommandError as error:
        raise PreemptibleError(f"a later release has written the ledger: {error}") from None
    except DATABASE_ERRORS as error:
        raise PreemptibleError(f"cannot open the ledger: {plain(error, 300)}") from None
    return engine


def alembic_config(connection: sa.Connection) -> config.Config:
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "watcher_preemptible.ledger:migrations")
    return settings


def _share_the_file(connection: Any, _record: object) -> None:
    """Let a long report and the follower go on side by side, and writers wait for each other."""
    connection.execute(f"PRAGMA busy_timeout = {1000 * _LOCK_SECONDS}")
    connection.execute("PRAGMA journal_mode = WAL")
    # A power cut can then undo the last rounds, with their bookmarks, so they are made again.
    connection.execute("PRAGMA synchronous = NORMAL")


@contextlib.contextmanager
def _only_upgrader(engine: sa.Engine) -> Iterator[sa.Connection]:
    """Race: processes that start together would each find the tables missing."""
    if engine.dialect.name == "sqlite":
        with open(f"{engine.url.database}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with engine.begin() as connection:
                yield connection
        return
    with engine.connect() as connection:
        connection.execute(sa.select(sa.func.get_lock(engine.url.database, _LOCK_SECONDS)))
        try:
            yield connection
            connection.commit()
        finally:
            connection.execute(sa.select(sa.func.release_lock(engine.url.database)))
