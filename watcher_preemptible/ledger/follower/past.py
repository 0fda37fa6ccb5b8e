"""Fills in what the ledger did not see, and marks as a gap what Nova may have forgotten.

Nova archives deleted servers, and says so nowhere. But it archives them by their age. So a deleted
server that it still shows is a witness: every server that was deleted later is still there too.
"""

from collections.abc import Iterable

import sqlalchemy as sa

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.nova import VERSION
from watcher_preemptible.common.times import to_seconds, to_text
from watcher_preemptible.ledger import store, tables
from watcher_preemptible.ledger.follower.spans import write_down_unchanged
from watcher_preemptible.ledger.store import Turn
from watcher_preemptible.ledger.stored_server import Notes, StoredServer

FILLED_SINCE = "filled_since"
"""A key of the bookmark. It is there until all of Nova's deleted servers have been read."""

_DAY = 86400
_SECONDS_A_ROUND = 3
_WITNESSES_ASKED = 20


def begin(clients: Clients, turn: Turn, bodies: Iterable[Json]) -> None:
    """Note at the first start whether there may be a past that the ledger has not seen."""
    flavors = [*clients.nova.flavors().values(), *(StoredServer(b).server.flavor for b in bodies)]
    turn.bookmark |= {
        FILLED_SINCE: turn.began,
        # Where spot is not on offer yet, no spot server can have been archived.
        "witnessed_since": turn.began if any(each.preemptible for each in flavors) else 0,
    }


def fill_from_before_the_start(clients: Clients, kept_since: float, turn: Turn) -> None:
    """Read some more of the servers that were deleted before the first start, a day at a time."""
    clock, nova = turn.ledger.clock, clients.nova
    stop_at = clock.now() + _SECONDS_A_ROUND
    while FILLED_SINCE in turn.bookmark and clock.now() < stop_at:
        latest = nova.last_deleted_before(turn.bookmark[FILLED_SINCE], count=1)
        if not latest or (last := to_seconds(latest[0]["updated"])) < kept_since:
            _end_the_fill(turn, is_whole=any(map(_is_witness, latest)))
            return
        day = {"changes-since": to_text(last - _DAY), "changes-before": to_text(last + 1)}
        bodies = nova.server_bodies(VERSION, status="DELETED", **day)
        _save_deleted(clients, turn, bodies, last - _DAY)


def mark_an_outage(clients: Clients, turn: Turn) -> None:
    """After a break, find out whether a whole life could have passed in it without a trace."""
    providers = turn.ledger.present().hosts.topology.providers

    def has_any_come() -> bool:
        """A server that gets room raises its provider's generation, whatever becomes of it."""
        now = clients.placement.providers()
        generations = sum(now[each.uuid]["generation"] for each in providers if each.uuid in now)
        return bool(generations != turn.bookmark["generations"])

    if turn.as_of is not None and not turn.follows_on and has_any_come():
        witnesses = clients.nova.last_deleted_before(turn.as_of, _WITNESSES_ASKED)
        if not any(map(_is_witness, witnesses)):
            with turn.writing() as connection:
                _add_gap(connection, turn.as_of, turn.began)
    turn.bookmark["generations"] = sum(each.generation for each in providers)


def _save_deleted(clients: Clients, turn: Turn, bodies: list[Json], filled_since: float) -> None:
    found = [StoredServer(StoredServer.trimmed(b), Notes(was_watched=False)) for b in bodies]
    witnessed = [each.server.updated for each in found if each.has_run]
    with turn.writing() as connection:
        known = store.servers_by_id(connection, (each.server.id for each in found))
        new = [each for each in found if each.server.id not in known]
        store.save_servers(connection, new)
        turn.bookmark[FILLED_SINCE] = filled_since
        turn.bookmark["witnessed_since"] = min([turn.bookmark["witnessed_since"], *witnessed])
    # A spot server's orders are always read: they show its moves, and who deleted it.
    on_demand = [each.server.id for each in new if not each.server.flavor.preemptible]
    write_down_unchanged(clients, turn, on_demand)


def _end_the_fill(turn: Turn, is_whole: bool) -> None:
    with turn.writing() as connection:
        del turn.bookmark[FILLED_SINCE]
        if (witnessed_since := turn.bookmark.pop("witnessed_since")) and not is_whole:
            _add_gap(connection, 0, witnessed_since)


def _is_witness(body: Json) -> bool:
    """One that never ran lies in cell0, which many operators forget to archive."""
    return StoredServer(body).has_run


def _add_gap(connection: sa.Connection, start: float, end: float) -> None:
    connection.execute(sa.insert(tables.gaps).values(started=int(start), ended=int(end) + 1))
