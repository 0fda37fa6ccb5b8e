"""The guest's copy of a notice, in its server's metadata. Tenants can edit it; we never read it."""

import contextlib

from watcher_preemptible.clients import NOT_FOUND, Clients
from watcher_preemptible.engine.times import to_text

ACTION_KEY = "lifecycle:preempt_action"
TIME_KEY = "lifecycle:preempt_at"


def post_notice(clients: Clients, server_id: str, action: str, at: float) -> None:
    clients.nova.servers.set_meta(server_id, {ACTION_KEY: action, TIME_KEY: to_text(at)})


def withdraw_notice(clients: Clients, server_id: str) -> None:
    for key in (TIME_KEY, ACTION_KEY):
        with contextlib.suppress(*NOT_FOUND):
            clients.nova.servers.delete_meta(server_id, [key])
