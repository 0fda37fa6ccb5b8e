"""Nova's API counts no server that waits, and refuses one over quota only after scheduling."""

from collections.abc import Callable, Sequence
from typing import Any

from watcher_preemptible.clients import Clients, reading
from watcher_preemptible.scheduler.errors import NoRoom
from watcher_preemptible.scheduler.holds import Hold

_LIMITS = {
    "instances": ("maxTotalInstances", "totalInstancesUsed"),
    "cores": ("maxTotalCores", "totalCoresUsed"),
    "ram": ("maxTotalRAMSize", "totalRAMUsed"),
}


def quota_of(flavor: Any, count: int) -> dict[str, int]:
    return {"instances": count, "cores": count * flavor.vcpus, "ram": count * flavor.memory_mb}


def check_quota(clients: Clients, own: Hold, earlier: Callable[[], Sequence[Hold]]) -> None:
    """Raise :class:`NoRoom` if this boot and the project's earlier ones exceed its quota."""
    with reading("Nova"):
        _response, body = clients.nova.client.get(f"/limits?tenant_id={own.project_id}")
    limits = body["limits"]["absolute"]
    # Asked for after the use, so that a request that was served meanwhile does not count twice.
    waiting = [own, *(hold for hold in earlier() if hold.project_id == own.project_id)]
    for name, (limit, used) in _LIMITS.items():
        if 0 <= limits[limit] < limits[used] + sum(hold.quota.get(name, 0) for hold in waiting):
            raise NoRoom(f"Nothing is preempted for a server over the project's quota of {name}.")
