"""Reads how many of a reservation's servers have come."""

from collections.abc import Iterable, Sequence

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.model.cloud import SOFT_DELETED
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.occurrence import CreatedServer, Occurrence, still_to_come


def read_still_to_come(
    clients: Clients, occurrences: Sequence[Occurrence], now: float, on_their_way: bool
) -> list[Occurrence]:
    """Return the occurrences without the servers that have a host.

    Race: a server holds its room before it has a host. One who preempts reads Placement first, and
    counts those ``on_their_way`` too, so that none is taken as use and as still to come.
    """
    began: dict[Flavor, float] = {}
    for each in (each for each in occurrences if each.start <= now):
        began[each.flavor] = min(each.start, began.get(each.flavor, each.start))

    def created_with(flavor: Flavor) -> list[Server]:
        return clients.nova.servers_created_since(flavor, began[flavor])

    servers = [each for some in clients.concurrently(created_with, began) for each in some]
    return still_to_come(occurrences, created_among(servers, on_their_way))


def created_among(servers: Iterable[Server], on_their_way: bool = False) -> list[CreatedServer]:
    """Return those that can count towards a reservation."""
    return [
        CreatedServer(each.flavor.name, each.project_id, each.created)
        for each in servers
        if (each.host and each.status != SOFT_DELETED) or (on_their_way and each.status == "BUILD")
    ]
