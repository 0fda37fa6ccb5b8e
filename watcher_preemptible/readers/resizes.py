"""An unconfirmed resize holds its old room under the migration's id. That goes with its server."""

from collections import Counter
from collections.abc import Callable, Mapping

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.model.cloud import UNCONFIRMED

Held = Mapping[str, Mapping[str, int]]
"""Amounts by provider and resource class."""


def is_unconfirmed_spot(server: Server) -> bool:
    return server.status == UNCONFIRMED and server.flavor.preemptible


def old_room(clients: Clients, server: Server, held_by: Callable[[str], Held | None]) -> Held:
    """Return what its resize holds, given a way to look up a consumer."""
    resize = clients.nova.last_migration(server.id, "resize")
    return (resize and held_by(resize.id)) or {}


def together(one: Held, other: Held) -> Held:
    return {name: Counter(one.get(name)) + Counter(other.get(name)) for name in {*one, *other}}
