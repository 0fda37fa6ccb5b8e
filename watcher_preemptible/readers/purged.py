"""Works out from Nova what our record of a shelve said, once a purge of Watcher has taken it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.engine.decision import LIFETIME
from watcher_preemptible.model.flavor import SHELVE, TOGETHER
from watcher_preemptible.model.request import flavor_resources
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.inputs import ActionInputs
from watcher_preemptible.records.model import ACTION_TYPES, ActionRecord

_STATUS_AFTER = {
    "stop": "SHUTOFF",
    "pause": "PAUSED",
    "suspend": "SUSPENDED",
    **dict.fromkeys(("start", "unpause", "resume", "reboot", "unshelve", "restore"), "ACTIVE"),
}


def reconstructed_shelves(
    reader: LiveReader, servers: Collection[Server]
) -> dict[str, ActionRecord]:
    """Return a record for each, by its id. Nova must name Watcher's user as its shelve's author."""
    clients, policy = reader.clients, reader.policy()
    records = clients.concurrently(lambda server: _record(clients, policy, server), servers)
    return {record.server_id: record for record in records if record}


def _record(clients: Clients, policy: Policy, server: Server) -> ActionRecord | None:
    orders = clients.nova.orders(server.id)
    if not (shelves := [n for n, order in enumerate(orders) if order["action"] == SHELVE]):
        return None  # It was deleted and archived meanwhile.
    shelve, earlier = orders[shelves[-1]], orders[: shelves[-1]]
    at, host = (
        to_seconds(shelve["start_time"]),
        clients.nova.host_that_got(server.id, shelve["request_id"]),
    )
    flavor = server.flavor if server.image_id else replace(server.flavor, disk=0)
    group = clients.nova.server_group_of(server.id) if flavor.terms.group == TOGETHER else None
    inputs = ActionInputs(
        resource_id=server.id,
        host=host,
        resources=flavor_resources(flavor),
        group_id=group["id"] if group else None,
        status=_status_after(earlier),
        cause=LIFETIME if _had_its_time(server, policy, str(host), at) else None,
        done_at=at,
    )
    return ActionRecord("", ACTION_TYPES[SHELVE], "SUCCEEDED", inputs, at, at)


def _status_after(orders: Sequence[Json]) -> str:
    """Nova logs a stop when a guest powers itself off, too."""
    done = (order["action"] for order in reversed(orders) if order["message"] != "Error")
    return next((_STATUS_AFTER[kind] for kind in done if kind in _STATUS_AFTER), "ACTIVE")


def _had_its_time(server: Server, policy: Policy, host: str, shelved_at: float) -> bool:
    """Return whether it had reached a maximum age that holds today."""
    terms = policy.flavor_of(server.flavor).terms
    ages = (each.parameters.max_instance_age for each in policy.covering(host) if each.parameters)
    return any(shelved_at - server.launched >= terms.seconds("max_age", age) for age in ages if age)
