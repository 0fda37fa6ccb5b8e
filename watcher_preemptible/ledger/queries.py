"""What the ledger's readers ask of its past."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from watcher_preemptible.clients.nova_types import flavor_of
from watcher_preemptible.ledger import tables
from watcher_preemptible.ledger.present import Present
from watcher_preemptible.ledger.store import Ledger, in_batches
from watcher_preemptible.model.flavor import DELETE, Flavor
from watcher_preemptible.records.events import ORDER, Event
from watcher_preemptible.records.model import ActionRecord


def flavors(connection: sa.Connection) -> dict[str, Flavor]:
    """Return each flavor that a server has had, by its hash."""
    return {row.hash: flavor_of(row.body) for row in connection.execute(sa.select(tables.flavors))}


def actions(connection: sa.Connection, *conditions: Any) -> list[ActionRecord]:
    bodies = connection.scalars(sa.select(tables.actions.c.body).where(*conditions))
    return list(map(ActionRecord.parse, bodies))


def actions_on(connection: sa.Connection, server_ids: Iterable[str]) -> Iterator[ActionRecord]:
    for batch in in_batches(server_ids):
        yield from actions(connection, tables.actions.c.server_id.in_(batch))


def our_shelves(ledger: Ledger, present: Present) -> dict[str, ActionRecord]:
    """Return the record of each shelved server that preemption was the last to shelve."""
    # Its owner may have unshelved it, and shelved it again.
    notes = {key: each.notes for key, each in present.servers.items() if each.server.is_shelved}

    def is_its_last(record: ActionRecord) -> bool:
        own = notes[record.server_id]
        if own.shelved_by_other_at:
            return record.is_shelve_at(own.shelved_by_other_at, by_owner=False)
        return record.is_shelve_at(own.shelved_by_owner_at or 0, by_owner=True)

    with ledger.reading() as connection:
        shelves = filter(is_its_last, actions_on(connection, notes))
        return {each.server_id: each for each in sorted(shelves, key=lambda r: r.done_at or 0)}


def deleted_by_us_at(connection: sa.Connection, server_id: str) -> float | None:
    deletes = (r for r in actions_on(connection, [server_id]) if r.action == DELETE)
    return max((r.done_at for r in deletes if r.done_at and r.state != "FAILED"), default=None)


def events(connection: sa.Connection, *conditions: Any, limit: int) -> list[Event]:
    """Return them earliest first, each with the time that its server had been shelved."""
    found = _events(connection, conditions, limit)
    spans = spans_of(connection, {event.record.server_id for event in found})
    return [
        replace(each, shelved_seconds=time_shelved(spans[each.record.server_id], each.at))
        for each in found
    ]


def time_shelved(spans: Iterable[Any], before: float) -> int:
    """Return how long a server with those spans had been shelved by then."""
    shelved = (span for span in spans if span.is_shelved)
    return sum(max(0, min(span.ended, int(before)) - span.started) for span in shelved)


def orders(connection: sa.Connection, since: float, until: float) -> list[Event]:
    """Return the preemptions, moves and resumptions of that time, earliest first."""
    table = tables.events
    return _events(connection, [table.c.kind == ORDER, table.c.at >= since, table.c.at < until])


def orders_with_spans(
    connection: sa.Connection, since: float, until: float
) -> Iterator[tuple[Event, Any]]:
    """Yield each order of that time with the span in which it fell, or ``None``."""
    for batch in in_batches(orders(connection, since, until)):
        spans = spans_of(connection, {event.record.server_id for event in batch})
        for event in batch:
            own = spans[event.record.server_id]
            begun = [span for span in own if span.started < event.at] or own[:1]
            yield event, begun[-1] if begun else None


def spans_of(connection: sa.Connection, server_ids: Collection[str]) -> dict[str, list[Any]]:
    """Return each server's spans, the earliest first."""
    table, found = tables.spans, defaultdict(list)
    for batch in in_batches(server_ids):
        theirs = sa.select(table).where(table.c.server_id.in_(batch)).order_by(table.c.id)
        for span in connection.execute(theirs):
            found[span.server_id].append(span)
    return found


def run_seconds(connection: sa.Connection, since: int, until: int) -> Counter[str]:
    """Return how long each spot flavor's servers ran in that time, by the flavor's name."""
    spans, known = tables.spans, flavors(connection)
    start = sa.case((spans.c.started < since, since), else_=spans.c.started)
    end = sa.case((spans.c.ended > until, until), else_=spans.c.ended)
    running = spans.c.ended > since, spans.c.started < until, ~spans.c.is_shelved
    summed = sa.select(spans.c.flavor, sa.func.sum(end - start)).where(*running)
    found = Counter[str]()
    for key, seconds in connection.execute(summed.group_by(spans.c.flavor)):
        if key and known[key].preemptible:
            found[known[key].name] += int(seconds)
    return found


def _events(
    connection: sa.Connection, conditions: Sequence[Any], limit: int | None = None
) -> list[Event]:
    table, bodies = tables.events, tables.actions
    query = sa.select(table.c.kind, table.c.at, bodies.c.body).where(*conditions)
    query = query.join_from(table, bodies, bodies.c.id == table.c.action_id).limit(limit)
    rows = connection.execute(query.order_by(table.c.at, table.c.kind, table.c.action_id))
    return [Event(ActionRecord.parse(row.body), row.kind, row.at) for row in rows]
