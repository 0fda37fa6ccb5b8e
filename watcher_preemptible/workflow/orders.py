"""Gives Nova an order. One that got no answer may have arrived, so it is never repeated blindly."""

from collections.abc import Callable, Mapping

from oslo_log import log

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import API_ERRORS, NOT_FOUND, describe, status_of
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.errors import CloudUnreadable

LOG = log.getLogger(__name__)

# Nova's API sets the task before it does anything else.
_SHOWS: Mapping[str, Callable[[Server], bool]] = {
    "stop": lambda server: server.task_state == "powering-off" or server.status == "SHUTOFF",
    "force_delete": lambda server: server.task_state == "deleting",
    "live_migrate": lambda server: server.task_state == "migrating",
    "shelve": lambda server: server.is_leaving or server.is_shelved,
    "shelve_offload": lambda server: server.is_leaving or server.status == "SHELVED_OFFLOADED",
    "unshelve": lambda server: bool(server.task_state) or not server.is_shelved,
}


def was_refused(verb: str, error: Exception) -> bool:
    """Without an answer, or after an error of its own or a proxy's, Nova may have the order.

    But a shelve gives 500 when Glance fails it, which is before the host is called.
    """
    return 400 <= status_of(error) < 500 or (verb, status_of(error)) == ("shelve", 500)


def give_order(clients: Clients, verb: str, server_id: str, **options: str) -> None:
    """Return once Nova has it. Raise a refusal only if no try can have arrived."""
    unanswered = None
    for _ in range(1 + clients.retries):
        try:
            return clients.nova.order(verb, server_id, **options)
        except API_ERRORS as error:
            if verb == "force_delete" and isinstance(error, NOT_FOUND):
                return None
            if was_refused(verb, error) and not unanswered:
                raise
            # The refusal of a repeat may only mean that the first try has arrived meanwhile.
            unanswered, refused = unanswered or error, was_refused(verb, error)
        LOG.warning("Nova did not answer the %s of %s: %s", verb, server_id, describe(unanswered))
        try:
            server = clients.nova.server(server_id)
        except CloudUnreadable:
            break
        if _SHOWS[verb](server) if server else verb == "force_delete":
            return None
        if refused:
            break
    assert unanswered
    raise unanswered
