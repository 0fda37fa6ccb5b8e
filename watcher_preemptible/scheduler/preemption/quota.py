"""A server that waits counts towards no quota, and is refused only after it has a host."""

from collections import Counter
from collections.abc import Mapping

from oslo_log import log

from watcher_preemptible.scheduler.preemption.nominations import Nomination
from watcher_preemptible.scheduler.preemption.refusal import NoRoom
from watcher_preemptible.scheduler.preemption.waiter import Waiter

LOG = log.getLogger(__name__)

ADDRESSES = "addresses:"
"""Followed by a network's id. Unlike a quota, its addresses are shared by all projects."""

# For the conductor to create a server that has just been scheduled, and check its quota.
_CONDUCTOR_SECONDS = 5


def check_quota(waiter: Waiter) -> None:
    """Raise :class:`NoRoom` if what this request and the earlier ones need is not to be had."""
    if not waiter.nomination.quota:
        return
    earlier = _earlier(waiter)
    if (why := _shortage(waiter, earlier)) and earlier:
        LOG.info("A server %s waits until the earlier requests have ended", why)
        # One that was served meanwhile has counted twice. And a server in ERROR counts too, so
        # failing now would put the others over the quota.
        waiter.wait_for(lambda: not _earlier(waiter))
        waiter.sleep(_CONDUCTOR_SECONDS)
        why = _shortage(waiter, _earlier(waiter))
    if why:
        raise NoRoom(f"Nothing is preempted for a server {why}.")


def _earlier(waiter: Waiter) -> list[Mapping[str, int]]:
    own = waiter.nomination

    def in_common(other: Nomination) -> dict[str, int]:
        return {
            name: amount
            for name, amount in other.quota.items()
            if name in own.quota
            and (other.project_id == own.project_id or name.startswith(ADDRESSES))
        }

    return list(filter(None, map(in_common, waiter.earlier())))


def _shortage(waiter: Waiter, earlier: list[Mapping[str, int]]) -> str | None:
    needed = Counter(waiter.nomination.quota)
    for each in earlier:
        needed.update(each)
    return waiter.request.shortage(needed)
