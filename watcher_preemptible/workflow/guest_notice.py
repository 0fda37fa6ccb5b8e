"""The guest's copy of a notice, in its server's metadata. Tenants can edit it."""

from http import HTTPStatus

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import API_ERRORS, status_of
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.times import to_text
from watcher_preemptible.records.inputs import Delivery

ACTION_KEY = "lifecycle:preempt_action"
TIME_KEY = "lifecycle:preempt_at"
READY_KEY = "lifecycle:preempt_ready"


def post_notice(
    clients: Clients, server_id: str, action: str, at: float, continues: bool = False
) -> str:
    """Write as much of it as the server takes, and return that ``Delivery``.

    What its owner can cause is no error, or it would be a shield. Nova's own failures are raised.
    Unless it ``continues`` a notice that the server has, the tenant must say anew that it is ready.
    """
    time_only = {TIME_KEY: to_text(at)}
    both = {ACTION_KEY: action, **time_only}
    for delivery, items in ((Delivery.WHOLE, both), (Delivery.TIME_ONLY, time_only)):
        try:
            # First, since a quick guest may answer the notice at once.
            if delivery == Delivery.WHOLE and not continues:
                clients.nova.delete_metadata(server_id, READY_KEY)
            clients.nova.set_metadata(server_id, items)
        except API_ERRORS as error:
            status = status_of(error)
            if status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):  # Rescued or resized, say.
                break
            if not (status == HTTPStatus.FORBIDDEN and "metadata items" in str(error)):
                raise
        else:
            return delivery
    return Delivery.NOTHING


def shows_notice(server: Server | None, at: float | None) -> bool:
    return bool(server and at and server.metadata.get(TIME_KEY) == to_text(at))


def says_ready(server: Server) -> bool:
    return server.metadata.get(READY_KEY, "").strip().lower() == "true"


def is_time_to_withdraw(server: Server) -> bool:
    """During a shelve: sooner, it would look like a reprieve; later, Nova refuses it."""
    has_notice = server.metadata.keys() & {ACTION_KEY, TIME_KEY}
    return (
        bool(has_notice)
        and (server.task_state or "").startswith("shelving")
        and not server.is_shelved
    )


def withdraw_notice(clients: Clients, server_id: str) -> None:
    for key in (TIME_KEY, ACTION_KEY, READY_KEY):
        clients.nova.delete_metadata(server_id, key)
