"""The action plans that have not ended well, without reading the many that have."""

from collections.abc import Iterator

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.watcher import WatcherApi
from watcher_preemptible.common.times import to_seconds

UNFINISHED_STATES = ("RECOMMENDED", "PENDING", "ONGOING", "CANCELLING")
_STATES = ("RECOMMENDED", "PENDING", "ONGOING", "FAILED")


def open_plans(watcher: WatcherApi, failed_since: float) -> Iterator[Json]:
    """Yield those that wait, are queued, run, or failed lately. Raises keystoneauth's errors.

    The API cannot filter by state, and ended plans pile up. So sort by it, and skip them.
    """
    oldest_first = watcher.each("action_plans", 20, sort_key="id")
    marker = next((plan["uuid"] for plan in oldest_first if plan["state"] == "SUCCEEDED"), None)
    # After the oldest SUCCEEDED come those states in their order, each with its newest first.
    for plan in watcher.each("action_plans", 20, sort_key="state", sort_dir="desc", marker=marker):
        state = plan["state"]
        if state < "FAILED" or (state == "FAILED" and changed_at(plan) < failed_since):
            return
        if state in _STATES:
            yield plan


def changed_at(record: Json) -> float:
    return to_seconds(record["updated_at"] or record["created_at"])
