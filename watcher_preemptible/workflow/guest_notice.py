"""The guest's copy of a notice, in its server's metadata. Tenants can edit it."""

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.times import to_text

ACTION_KEY = "lifecycle:preempt_action"
TIME_KEY = "lifecycle:preempt_at"


def post_notice(clients: Clients, server_id: str, action: str, at: float) -> None:
    clients.nova.set_metadata(server_id, {ACTION_KEY: action, TIME_KEY: to_text(at)})


def shows_notice(server: Server | None, at: float | None) -> bool:
    return bool(server and at and server.metadata.get(TIME_KEY) == to_text(at))


def is_time_to_withdraw(server: Server) -> bool:
    """During a shelve: sooner, the guest would take it for a reprieve; later, Nova refuses it."""
    return (server.task_state or "").startswith("shelving_image") and TIME_KEY in server.metadata


def withdraw_notice(clients: Clients, server_id: str) -> None:
    for key in (TIME_KEY, ACTION_KEY):
        clients.nova.delete_metadata(server_id, key)
