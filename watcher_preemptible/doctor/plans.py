"""Plans that have not ended. Whatever their strategy, they hold a worker of the applier."""

import time
from collections.abc import Iterator
from itertools import takewhile

from watcher_preemptible.clients import Json, WatcherApi, reading
from watcher_preemptible.doctor.installation import Fault, Installation
from watcher_preemptible.engine.cloud import DEFAULT_SHELVE_TIMEOUT
from watcher_preemptible.engine.flavor import MAX_NOTICE_SECONDS
from watcher_preemptible.engine.times import to_seconds

_PATIENCE_AND_FIX = {
    "PENDING": (
        900,
        "Cancel it. If others follow, start watcher-applier or raise [watcher_applier] workers.",
    ),
    "ONGOING": (
        MAX_NOTICE_SECONDS + DEFAULT_SHELVE_TIMEOUT,
        "Restart the watcher-applier that has it, which cancels it.",
    ),
}


def stuck(installation: Installation) -> Iterator[Fault]:
    with reading("Watcher"):
        plans = _unfinished(installation.clients.watcher)
    for plan in plans:
        patience, fix = _PATIENCE_AND_FIX[plan["state"]]
        since = plan["updated_at"] or plan["created_at"]
        if to_seconds(since) < time.time() - patience:
            yield Fault(f"plan {plan['uuid']} has been {plan['state']} since {since}", fix)


def _unfinished(watcher: WatcherApi) -> list[Json]:
    """The API cannot filter by state, and ended plans pile up. So sort by it, and skip them."""
    oldest_first = watcher.each("action_plans", 20, sort_key="id")
    marker = next((plan["uuid"] for plan in oldest_first if plan["state"] == "SUCCEEDED"), None)
    # After the oldest SUCCEEDED come RECOMMENDED, PENDING, ONGOING, and then FAILED.
    rest = watcher.each("action_plans", 20, sort_key="state", sort_dir="desc", marker=marker)
    return [
        plan
        for plan in takewhile(lambda plan: plan["state"] > "FAILED", rest)
        if plan["state"] in _PATIENCE_AND_FIX
    ]
