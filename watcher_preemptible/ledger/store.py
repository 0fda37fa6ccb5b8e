"""The ledger's database, as the processes that share it use it."""

import contextlib
import json
import threading
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import sqlalchemy as sa

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.clock import REAL_CLOCK, Clock
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.ledger import tables
from watcher_preemptible.ledger.present import HOSTS, NotReadYet, Present
from watcher_preemptible.ledger.stored_server import Notes, StoredServer

_Item = TypeVar("_Item")
LEASE_SECONDS = 9
"""A turn that has not been renewed for this long is free for another process."""
_ROWS_AT_ONCE = 500


class TurnLost(PreemptibleError):
    """Another process has taken the source over, so this one must write no more of its round."""


@dataclass(frozen=True)
class Progress:
    """How far the ledger has got with one source."""

    as_of: float | None = None
    """When its last successful round began. It has every change from before then."""
    tried: float = 0
    """When its last round began, whatever became of that."""
    error: str | None = None
    bookmark: Json | None = None
    """What a round leaves for the next."""


class Ledger:
    def __init__(self, engine: sa.Engine, clock: Clock = REAL_CLOCK) -> None:
        self.clock, self._engine = clock, engine
        self._present, self._updating = Present(), threading.Lock()

    def reading(self) -> contextlib.AbstractContextManager[sa.Connection]:
        """Return a transaction, which sees one state of the ledger throughout."""
        return self._engine.begin()

    @contextlib.contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """Return a transaction beside which no other process writes."""
        with self._engine.begin() as connection:
            # A write comes first, so that this one's reads see all that earlier writers did.
            connection.execute(sa.update(tables.head).values(revision=tables.head.c.revision + 1))
            yield connection

    def progress(self) -> dict[str, Progress]:
        with self.reading() as connection:
            rows = connection.execute(sa.select(tables.sources))
            return {r.name: Progress(r.as_of, r.tried, r.error, r.bookmark) for r in rows}

    def as_of(self, *sources: str) -> float:
        """Return the time up to which all of those are known. Raises :class:`NotReadYet`."""
        progress, times = self.progress(), []
        for name in sources:
            own = progress.get(name, Progress())
            if own.as_of is None:
                why = f": {own.error}" if own.error else ""
                raise NotReadYet(f"the ledger has not read the {name} yet{why}")
            times.append(own.as_of)
        return min(times)

    def present(self) -> Present:
        """Return the latest state. Only what has changed since the last call is fetched."""
        with self._updating, self.reading() as connection:
            self._present = _brought_up_to_date(self._present, connection)
            return self._present

    def take_turn(self, source: str, unless_tried_since: float) -> "Turn | None":
        """Begin a round, unless another process is at one, or has lately made one."""
        table, now, turn_id = tables.sources, self.clock.now(), str(uuid.uuid4())
        is_own = table.c.name == source
        with self.writing() as connection:
            if not (row := connection.execute(sa.select(table).where(is_own)).first()):
                connection.execute(sa.insert(table).values(name=source, tried=0, held_until=0))
            elif row.held_until > now or unless_tried_since <= row.tried <= now:
                return None
            taken = {"turn": turn_id, "held_until": now + LEASE_SECONDS}
            connection.execute(sa.update(table).where(is_own).values(taken))
        if not row:
            return Turn(self, source, turn_id, now, None, {})
        return Turn(self, source, turn_id, now, row.as_of, row.bookmark or {})


@dataclass
class Turn:
    """The right to make one round of a source. Its writes raise :class:`TurnLost`."""

    ledger: Ledger
    source: str
    id: str
    began: float
    as_of: float | None
    """Of the last successful round."""
    bookmark: Json
    """It is saved with each write, so it always agrees with what was written."""
    follows_on: bool = False
    """Whether the cloud has been followed without a break since the last successful round."""

    @contextlib.contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self.ledger.writing() as connection:
            yield connection
            # Race: this process may have been frozen for longer than its lease. Another has then
            # written the same changes, and this transaction must not add them again.
            self._update(connection, bookmark=self.bookmark)

    def renew(self) -> None:
        with self.ledger.writing() as connection:
            self._update(connection, held_until=self.ledger.clock.now() + LEASE_SECONDS)

    def end(self, error: str | None = None) -> None:
        success = {} if error else {"as_of": self.began, "bookmark": self.bookmark}
        with self.ledger.writing() as connection:
            released = {"turn": None, "held_until": 0}
            self._update(connection, tried=self.began, error=error, **released, **success)

    def save_document(self, name: str, body: Any) -> None:
        """Save it unless it is as before."""
        if self.ledger.present().documents.get(name) != json.loads(json.dumps(body)):
            with self.writing() as connection:
                save_documents(connection, {name: body})

    def _update(self, connection: sa.Connection, **values: Any) -> None:
        table = tables.sources
        own = sa.update(table).where(table.c.name == self.source, table.c.turn == self.id)
        if not connection.execute(own.values(values)).rowcount:
            raise TurnLost(f"another process has taken over the {self.source}")


def in_batches(items: Iterable[_Item]) -> Iterator[list[_Item]]:
    """Yield as many at a time as one statement can name."""
    listed = list(items)
    for start in range(0, len(listed), _ROWS_AT_ONCE):
        yield listed[start : start + _ROWS_AT_ONCE]


def replace_rows(connection: sa.Connection, key: sa.Column[Any], rows: Sequence[Json]) -> None:
    """Insert rows in place of those with the same keys."""
    for batch in in_batches(rows):
        connection.execute(sa.delete(key.table).where(key.in_([row[key.name] for row in batch])))
        connection.execute(sa.insert(key.table), batch)


def save_documents(connection: sa.Connection, bodies: Mapping[str, Any]) -> None:
    revision = _revision(connection)
    rows = [
        # Written out, the hosts of a large cloud are more than MariaDB takes in one statement.
        {"name": name, "revision": revision, "body": zlib.compress(json.dumps(body).encode(), 1)}
        for name, body in bodies.items()
    ]
    replace_rows(connection, tables.documents.c.name, rows)


def save_servers(connection: sa.Connection, servers: Iterable[StoredServer]) -> None:
    revision = _revision(connection)
    rows = [
        {
            "id": each.server.id,
            "revision": revision,
            "ended": int(each.ended or tables.FOREVER),
            "is_pending": each.is_pending,
            "body": each.body,
            "notes": vars(each.notes),
        }
        for each in servers
    ]
    replace_rows(connection, tables.servers.c.id, rows)


def load_servers(connection: sa.Connection, *conditions: Any) -> dict[str, StoredServer]:
    rows = connection.execute(sa.select(tables.servers).where(*conditions))
    return {row.id: StoredServer(row.body, Notes(**row.notes)) for row in rows}


def servers_by_id(connection: sa.Connection, ids: Iterable[str]) -> dict[str, StoredServer]:
    """Return those that the ledger knows, deleted or not."""
    found: dict[str, StoredServer] = {}
    for batch in in_batches(ids):
        found |= load_servers(connection, tables.servers.c.id.in_(batch))
    return found


def _revision(connection: sa.Connection) -> int:
    return int(connection.execute(sa.select(tables.head.c.revision)).scalar_one())


def _brought_up_to_date(known: Present, connection: sa.Connection) -> Present:
    identity, revision = connection.execute(sa.select(tables.head)).one()
    if identity != known.identity or revision < known.revision:  # It is new, or a backup.
        known = Present(identity)
    table = tables.documents
    rows = connection.execute(sa.select(table).where(table.c.revision > known.revision))
    documents = {row.name: json.loads(zlib.decompress(row.body)) for row in rows}
    is_new = tables.servers.c.revision > known.revision
    changed = load_servers(
        connection, is_new if known.revision else tables.servers.c.ended == tables.FOREVER
    )
    if not (documents or changed):
        return known
    servers = {**known.servers, **changed}
    for server_id in (key for key, each in changed.items() if each.ended):
        del servers[server_id]
    present = Present(identity, revision, {**known.documents, **documents}, servers)
    if HOSTS not in documents and HOSTS in known.documents:
        vars(present)["hosts"] = known.hosts  # They take a while to parse, and seldom change.
    return present
