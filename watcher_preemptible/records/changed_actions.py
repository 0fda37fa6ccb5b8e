"""Lists the actions that have changed lately, without missing one that changes meanwhile."""

from itertools import takewhile

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.watcher import WatcherApi
from watcher_preemptible.common.times import to_seconds

# On a busy cloud there is always news. An action is then missed only if it changes during each.
_MOST_LISTINGS = 4


def changed_actions(watcher: WatcherApi, since: float, first_page: int) -> list[Json]:
    """Return each as it was last listed, archived or not. Raises keystoneauth's errors."""
    found: dict[str, Json] = {}
    # Race: an action that changes between two pages moves to the head of the list, and is missed
    # with its earlier changes, such as its notice. So the head is read again until it has no news.
    for _ in range(_MOST_LISTINGS):
        listed = _list_back_to(watcher, since, first_page)
        has_news = any(found.get(row["uuid"]) != row for row in listed)
        # One that was listed before it changed can be listed again, and its later state comes last.
        found.update((row["uuid"], row) for row in listed)
        if len(listed) < first_page or not has_news:
            break
        since = to_seconds(listed[0]["updated_at"])
    return list(found.values())


def _list_back_to(watcher: WatcherApi, since: float, first_page: int) -> list[Json]:
    latest = watcher.each("actions", first_page, True, sort_key="updated_at", sort_dir="desc")
    return list(
        takewhile(lambda r: r["updated_at"] and to_seconds(r["updated_at"]) >= since, latest)
    )
