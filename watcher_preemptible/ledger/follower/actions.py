"""Follows Watcher's actions, and writes down the events that they stand for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

import sqlalchemy as sa

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import NOT_FOUND, Json, reading
from watcher_preemptible.common.times import OVERLAP_SECONDS, to_seconds
from watcher_preemptible.ledger import store, tables
from watcher_preemptible.ledger.store import Turn
from watcher_preemptible.records.changed_actions import changed_actions
from watcher_preemptible.records.events import events_of
from watcher_preemptible.records.model import OUR_TYPES, ActionRecord

FILLING = "filling"
"""A key of the bookmark. It is there until all of Watcher's older actions have been read."""

_KEPT_KEYS = (
    *("uuid", "action_type", "state", "input_parameters"),
    *("created_at", "updated_at", "status_message"),
)
# The first round reads only what bears on the present. Older actions follow, some in each round.
_FIRST_REACH = 86400
_OLD_ACTIONS_A_ROUND = 500


def follow_actions(clients: Clients, kept_since: float, turn: Turn) -> None:
    if turn.as_of is None:
        turn.bookmark[FILLING] = None
    since = (turn.as_of or turn.began - _FIRST_REACH) - OVERLAP_SECONDS
    with reading("Watcher"):
        changed = changed_actions(clients.watcher, since, first_page=1)
    _save(turn, changed)
    if FILLING in turn.bookmark:
        _fill(clients, kept_since, turn)


def _fill(clients: Clients, kept_since: float, turn: Turn) -> None:
    """Read some more of the actions from before the first start, the newest first."""
    marker = turn.bookmark[FILLING]
    older = clients.watcher.each(
        "actions", 100, True, sort_key="id", sort_dir="desc", marker=marker
    )
    wanted = takewhile(lambda row: to_seconds(row["created_at"]) >= kept_since, older)
    with reading("Watcher"):
        try:
            rows = list(islice(wanted, _OLD_ACTIONS_A_ROUND))
        except NOT_FOUND:  # The marker's action was purged, so begin again.
            turn.bookmark[FILLING] = None
            return
    _save(turn, rows)
    if len(rows) == _OLD_ACTIONS_A_ROUND:
        turn.bookmark[FILLING] = rows[-1]["uuid"]
    else:
        del turn.bookmark[FILLING]


def _save(turn: Turn, rows: Iterable[Json]) -> None:
    """Save those of ours that have begun or been declined, unless they are as before."""
    table = tables.actions
    bodies = {row["uuid"]: {key: row.get(key) for key in _KEPT_KEYS} for row in rows}
    for batch in store.in_batches(filter(_is_worth_keeping, bodies.values())):
        stored = sa.select(table.c.id, table.c.body).where(table.c.id.in_(b["uuid"] for b in batch))
        with turn.ledger.reading() as connection:
            known = {row.id: row.body for row in connection.execute(stored)}
        if changed := [_row(body) for body in batch if _adds_to(known.get(body["uuid"]), body)]:
            with turn.writing() as connection:
                store.replace_rows(connection, table.c.id, changed)
                _write_events(connection, {row["server_id"] for row in changed})


def _is_worth_keeping(body: Json) -> bool:
    """A pool that only watches plans the same victims in every cycle, and nothing comes of it."""
    if body["action_type"] not in OUR_TYPES:
        return False
    record = ActionRecord.parse(body)
    has_begun = record.inputs.started_at or record.done_at or record.state in ("ONGOING", "FAILED")
    # A cycle that replaces a plan leaves its actions PENDING. Only a person's order ends them.
    return bool(has_begun) or body["state"] in ("CANCELLED", "SKIPPED")


def _adds_to(known: Json | None, body: Json) -> bool:
    if known and body["state"] == "DELETED" and not ActionRecord.parse(known).unfinished:
        # Archiving overwrites its state and its time. Only later notes are news.
        return bool(known["input_parameters"] != body["input_parameters"])
    return known != body


def _row(body: Json) -> Json:
    record = ActionRecord.parse(body)
    times = {"created": int(record.created), "updated": int(record.updated)}
    return {"id": record.id, "server_id": record.server_id[:64], "body": body, **times}


def _write_events(connection: sa.Connection, server_ids: set[str]) -> None:
    """Write all of a server's anew, since one action can take another's notice over."""
    server_ids.discard("")  # A plan's notice action is about no one server.
    by_server = defaultdict(list)
    theirs = sa.select(tables.actions.c.body).where(tables.actions.c.server_id.in_(server_ids))
    for record in map(ActionRecord.parse, connection.scalars(theirs)):
        by_server[record.server_id].append(record)
    connection.execute(sa.delete(tables.events).where(tables.events.c.server_id.in_(server_ids)))
    if rows := [row for records in by_server.values() for row in _event_rows(records)]:
        connection.execute(sa.insert(tables.events), rows)


def _event_rows(records: list[ActionRecord]) -> Iterator[Json]:
    for event in events_of(records):
        record = event.record
        yield {
            "action_id": record.id,
            "kind": event.kind,
            "at": int(event.at),
            "server_id": record.server_id[:64],
            "project_id": (record.inputs.project_id or "")[:64] or None,
        }
