"""Nova's API counts no server that waits, and refuses one over quota only after scheduling."""

from watcher_preemptible.clients import reading
from watcher_preemptible.scheduler.connection import CONF
from watcher_preemptible.scheduler.errors import NoRoom
from watcher_preemptible.scheduler.holds import Hold
from watcher_preemptible.scheduler.waiter import Waiter

_LIMITS = {
    "instances": ("maxTotalInstances", "totalInstancesUsed"),
    "cores": ("maxTotalCores", "totalCoresUsed"),
    "ram": ("maxTotalRAMSize", "totalRAMUsed"),
}
# For the conductor to create a server that has just been scheduled, and check its quota.
_CONDUCTOR_SECONDS = 5


def check_quota(waiter: Waiter) -> None:
    """Raise :class:`NoRoom` if this boot and the project's earlier ones exceed its quota."""
    if not (waiter.hold.quota and CONF.quota.recheck_quota and (name := _exceeded(waiter))):
        return
    if _earlier(waiter):
        # A server in ERROR counts too, so failing now would put those over the quota.
        waiter.poll(lambda: waiter.waiting_servers() and not _earlier(waiter))
        waiter.poll(lambda: False, _CONDUCTOR_SECONDS)
        name = _exceeded(waiter)
    if name:
        raise NoRoom(f"Nothing is preempted for a server over the project's quota of {name}.")


def _earlier(waiter: Waiter) -> list[Hold]:
    return [h for h in waiter.earlier() if h.quota and h.project_id == waiter.hold.project_id]


def _exceeded(waiter: Waiter) -> str | None:
    with reading("Nova"):
        _response, body = waiter.clients.nova.client.get(
            f"/limits?tenant_id={waiter.hold.project_id}"
        )
    limits = body["limits"]["absolute"]
    # Listed after the use was read, so that one that was served meanwhile does not count twice.
    waiting = [waiter.hold, *_earlier(waiter)]
    for name, (limit, used) in _LIMITS.items():
        if 0 <= limits[limit] < limits[used] + sum(hold.quota[name] for hold in waiting):
            return name
    return None
