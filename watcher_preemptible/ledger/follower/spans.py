"""Writes down what has become of the servers that have changed."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import sqlalchemy as sa

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.nova_types import InstanceAction, Server
from watcher_preemptible.common.times import OVERLAP_SECONDS
from watcher_preemptible.ledger import lives, queries, store, tables
from watcher_preemptible.ledger.follower.boots import Refusal, record_refusal, refusal_of
from watcher_preemptible.ledger.lives import Cut, Order, State
from watcher_preemptible.ledger.present import ACTIONS
from watcher_preemptible.ledger.store import Progress, Turn
from watcher_preemptible.ledger.stored_server import Notes, StoredServer
from watcher_preemptible.model.flavor import DELETE
from watcher_preemptible.readers.ages import renewal_of
from watcher_preemptible.records.activity import owners_shelves

# Each costs a call to Nova, and a backlog must not keep the next round waiting.
_SERVERS_A_ROUND = 200
# A server that was last changed this soon after its creation is taken as never changed.
_QUICK_BOOT_SECONDS = 300
# A flavor or host that came and went between two rounds is below what the ledger resolves.
_RESOLUTION_SECONDS = 30
_OUR_KINDS_OF_ORDERS = (DELETE, lives.SHELVE, lives.UNSHELVE, "live-migration")


@dataclass
class _Entry:
    """All that is to be written for one server."""

    stored: StoredServer
    last_span: Any
    under_notice: Collection[float] = ()
    """When its owner gave each shelve that counts as a preemption."""
    cuts: list[Cut] = field(default_factory=list)
    """The first takes the place of the last span."""
    ended: float | None = None
    others_orders: list[Order] = field(default_factory=list)
    refusal: Refusal | None = None
    is_end_unknown: bool = False
    notes: Notes = field(default_factory=Notes)


def write_down_pending(clients: Clients, turn: Turn) -> None:
    """Bring the spans of some servers up to date, the latest changes first."""
    table = tables.servers
    latest = sa.select(table.c.id).where(table.c.is_pending).order_by(table.c.ended.desc())
    with turn.ledger.reading() as connection:
        ids = connection.scalars(latest.order_by(table.c.revision.desc()).limit(10_000)).all()
    ready: list[StoredServer] = []
    for batch in store.in_batches(ids):
        with turn.ledger.reading() as connection:
            found = store.servers_by_id(connection, batch)
        ready += [found[key] for key in batch if not _must_wait(found[key], turn)]
        if len(ready) >= _SERVERS_A_ROUND:
            break
    entries = _entries(turn, ready[:_SERVERS_A_ROUND])
    clients.concurrently(partial(_read_orders, clients), entries)
    _write(turn, entries)


def write_down_unchanged(clients: Clients, turn: Turn, server_ids: Collection[str]) -> None:
    """Give one span to each of those that shows no sign of a shelve or a resize."""

    def is_as_launched(stored: StoredServer) -> bool:
        server = stored.server
        # A shelve without an offload ends with no new launch. It matters only to a spot bill.
        changed = server.updated if server.flavor.preemptible else server.launched
        is_quick = changed - server.created <= _QUICK_BOOT_SECONDS
        is_at_rest = server.host and not (server.is_shelved or server.task_state)
        return bool(stored.is_pending and stored.has_run and is_quick and is_at_rest)

    for batch in store.in_batches(server_ids):
        with turn.ledger.reading() as connection:
            found = store.servers_by_id(connection, batch)
        entries = _entries(turn, list(filter(is_as_launched, found.values())))
        for entry in entries:
            _work_out(clients, entry, orders=[])
        _write(turn, entries)


def _must_wait(stored: StoredServer, turn: Turn) -> bool:
    if vanished := stored.notes.vanished:  # Watcher may know its end.
        actions = turn.ledger.progress().get(ACTIONS, Progress())
        return (actions.as_of or 0) < vanished[1] - OVERLAP_SECONDS
    return stored.is_changing(turn.began)


def _entries(turn: Turn, servers: Sequence[StoredServer]) -> list[_Entry]:
    spans, entries = tables.spans, []
    ids = [each.server.id for each in servers]
    theirs = sa.select(spans).where(spans.c.server_id.in_(ids))
    with turn.ledger.reading() as connection:
        last = {row.server_id: row for row in connection.execute(theirs.order_by(spans.c.id))}
        # Race: the applier takes an owner's shelve back if the server returns before it has seen
        # it leave. Its age then goes on, and nothing would have the notes worked out again.
        shelves = owners_shelves(r for r in queries.actions_on(connection, ids) if r.inputs.left_at)
        for stored in servers:
            key = stored.server.id
            entry = _Entry(stored, last.get(key), shelves.get(key, ()), ended=stored.ended)
            if stored.notes.vanished:
                deleted_at = queries.deleted_by_us_at(connection, key)
                entry.ended, entry.is_end_unknown = deleted_at or stored.ended, not deleted_at
            entries.append(entry)
    return entries


def _read_orders(clients: Clients, entry: _Entry) -> None:
    stored = entry.stored
    if not stored.has_run:
        entry.refusal = refusal_of(clients, stored)
        _note(entry)
        return
    _work_out(clients, entry, list(map(Order.parse, clients.nova.orders(stored.server.id))))


def _work_out(clients: Clients, entry: _Entry, orders: Sequence[Order]) -> None:
    stored, span, nova = entry.stored, entry.last_span, clients.nova
    server, notes = stored.server, stored.notes
    if span:
        last = Cut(span.started, State(span.flavor, span.host, span.is_shelved))
    else:
        last = Cut(int(lives.first_launch(server, orders)), State(None, None, False))
    ids = [order.request_id for order in orders]
    new = orders[ids.index(notes.last_order) + 1 :] if notes.last_order in ids else orders
    changes = lives.effective(
        new, server, lambda order: nova.has_a_host_finished(server.id, order.request_id)
    )
    state = State(stored.flavor_hash, server.host, lives.shown_as_shelved(server))
    seen = Cut(int(server.updated), state)
    entry.cuts = lives.cuts_after(
        last, changes, seen, lambda order: nova.host_that_got(server.id, order.request_id)
    )
    if notes.was_watched:
        entry.cuts = _without_brief_unknowns(entry.cuts)

    deletes = [order for order in new if order.kind == DELETE][-1:] if stored.ended else []
    entry.others_orders = [
        order
        for order in (*changes, *deletes)
        if server.flavor.preemptible and order.kind in _OUR_KINDS_OF_ORDERS
        if order.user_id and order.project_id not in (None, server.project_id)
    ]
    renewal = renewal_of(server, _done_to(server, orders), entry.under_notice)
    facts: Json = {"resumed": renewal.resumed, "resized": renewal.resized}
    for order in changes:
        is_others = order.kind == lives.SHELVE and order.project_id != server.project_id
        facts["shelved_by_other_at"] = order.start if is_others else None
        is_owners = order.kind == lives.SHELVE and not is_others
        facts["shelved_by_owner_at"] = order.start if is_owners else None
        facts["last_order"] = order.request_id
    _note(entry, **facts)


def _done_to(server: Server, orders: Sequence[Order]) -> list[InstanceAction]:
    """Return the orders that can have renewed a server's age, the newest first."""
    return [
        InstanceAction(order.kind, order.project_id, order.start, order.end)
        for order in reversed(orders)
        if not order.had_error
        # Race: the orders are read after the server. A resize that has yet to launch it can still
        # fail, which would change nothing that has the notes worked out again.
        if order.kind != lives.RESIZE or int(order.start) <= server.launched
    ]


def _without_brief_unknowns(cuts: list[Cut]) -> list[Cut]:
    """Take the next span's flavor and host for one that ended too soon to be seen."""
    filled = [cuts[-1]]
    for cut in reversed(cuts[:-1]):
        following = filled[0]
        if following.at - cut.at <= _RESOLUTION_SECONDS:
            flavor = cut.state.flavor or following.state.flavor
            host = cut.state.host or following.state.host
            cut = Cut(cut.at, State(flavor, host, cut.state.is_shelved))
        filled.insert(0, cut)
    return filled


def _note(entry: _Entry, **facts: Any) -> None:
    stored = entry.stored
    entry.notes = replace(
        stored.notes, mark=stored.mark, created=stored.server.created, was_watched=True, **facts
    )


def _write(turn: Turn, entries: Sequence[_Entry]) -> None:
    if not entries:
        return
    zones = turn.ledger.present().hosts.topology.places.zones
    with turn.writing() as connection:
        spans = [span for entry in entries for span in _spans(entry, zones)]
        replaced = [entry.last_span.id for entry in entries if entry.last_span and entry.cuts]
        connection.execute(sa.delete(tables.spans).where(tables.spans.c.id.in_(replaced)))
        if spans:
            connection.execute(sa.insert(tables.spans), spans)
        flavors = {entry.stored.flavor_hash: _flavor_row(entry.stored) for entry in entries}
        store.replace_rows(connection, tables.flavors.c.hash, list(flavors.values()))
        for entry in entries:
            _write_findings(connection, entry, turn.began)
        store.save_servers(connection, (StoredServer(e.stored.body, e.notes) for e in entries))


def _spans(entry: _Entry, zones: Mapping[str, str]) -> Iterator[Json]:
    if not entry.cuts:
        return
    server, last = entry.stored.server, entry.last_span
    # Its host may have been removed since.
    zones_then = {last.host: last.zone} if last else {}
    # The times are of several clocks, so a server can seem to end before its last span began.
    end = max(int(entry.ended or tables.FOREVER), entry.cuts[0].at)
    ends = [cut.at for cut in entry.cuts[1:]] + [end]
    for cut, ended in zip(entry.cuts, ends, strict=True):
        yield {
            **cut.state._asdict(),
            "server_id": server.id,
            "project_id": server.project_id,
            "zone": zones_then.get(cut.state.host) or zones.get(cut.state.host or ""),
            "on_volume": not server.image_id,
            "started": min(cut.at, end),
            "ended": min(ended, end),
        }


def _flavor_row(stored: StoredServer) -> Json:
    is_spot = stored.server.flavor.preemptible
    return {"hash": stored.flavor_hash, "is_spot": is_spot, "body": stored.body["flavor"]}


def _write_findings(connection: sa.Connection, entry: _Entry, now: float) -> None:
    server, notes = entry.stored.server, entry.stored.notes
    for order in entry.others_orders:
        row = {"user_id": order.user_id, "at": int(order.start), "was_watched": notes.was_watched}
        connection.execute(sa.insert(tables.orders).values(server_id=server.id, **row))
    if entry.refusal:
        record_refusal(connection, server, entry.refusal, now)
    if entry.is_end_unknown and notes.vanished and entry.cuts:
        row = {"started": int(notes.vanished[0]), "ended": int(notes.vanished[1]) + 1}
        connection.execute(sa.insert(tables.gaps).values(server_id=server.id, **row))
    if entry.last_span and (shift := int(server.created - (notes.created or server.created))):
        # Only an edit of Nova's database does this, as when the sandbox makes a server older.
        spans = tables.spans
        first = connection.scalar(
            sa.select(sa.func.min(spans.c.id)).where(spans.c.server_id == server.id)
        )
        moved = sa.update(spans).values(started=spans.c.started + shift)
        connection.execute(moved.where(spans.c.id == first))
