"""Tells an operator's lock, which protects a server, from its owner's, which does not."""

from collections.abc import Iterable

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server

LOCKED_BY_ANOTHER = "another project has locked it"


def locked_by_others(
    clients: Clients, servers: Iterable[Server], known: dict[str, tuple[float, bool]]
) -> dict[str, str]:
    """Return the spot servers that such a lock protects, each with that reason.

    ``known`` keeps the answers, each for as long as its server does not change.
    """

    def is_foreign(server: Server) -> bool:
        changed_at, foreign = known.get(server.id, (None, False))
        if changed_at != server.updated:
            # Nova shows no lock's author. It records an action for each lock that takes effect,
            # and none when an owner locks on top of an admin.
            action = clients.nova.last_action(server.id, "lock")
            foreign = not action or action["project_id"] != server.project_id
            known[server.id] = server.updated, foreign
        return foreign

    locked = [server for server in servers if server.locked and server.flavor.preemptible]
    answers = clients.concurrently(is_foreign, locked) if locked else []
    return {each.id: LOCKED_BY_ANOTHER for each, yes in zip(locked, answers, strict=True) if yes}
