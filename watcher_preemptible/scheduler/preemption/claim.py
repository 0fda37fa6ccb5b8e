"""Claims a waiter's room in turn, since Placement can grant it to two claims that come together."""

from collections import Counter
from collections.abc import Mapping

from watcher_preemptible.model.request import AmountsByHost
from watcher_preemptible.scheduler.preemption.nominations import ROUND_TRIP_SECONDS, leaves, times
from watcher_preemptible.scheduler.preemption.request import Selections
from watcher_preemptible.scheduler.preemption.waiter import Waiter


def claim(
    waiter: Waiter,
    anywhere: bool = False,
    only_host: str | None = None,
    reserved: AmountsByHost | None = None,
) -> Selections | None:
    """Schedule the request on its nominated hosts, or on any whose room is nobody else's."""
    if anywhere:
        waiter.take_turn()
    else:
        waiter.let_others_claim()
    contested = set()

    def is_open(host: str, free: Mapping[str, int]) -> bool:
        if not _is_its_room(waiter, host, free, anywhere, (reserved or {}).get(host, {})):
            return False
        if waiter.nomination.claiming or _is_safe(waiter, host, free):
            return True
        contested.add(host)
        return False

    selections = waiter.request.schedule(waiter.servers, is_open, only_host)
    if contested and not selections:
        # Race: an earlier request may turn to that room just now. It says so before it claims, as
        # this one does. After a round trip, at least one of the two has heard, and stands back.
        waiter.announce(claiming=True)
        try:
            waiter.clock.sleep(ROUND_TRIP_SECONDS)
            selections = waiter.request.schedule(waiter.servers, is_open, only_host)
        finally:
            waiter.announce(claiming=False)
    if not selections:
        return None
    # The conductor wants a host for each server, and ignores that of a deleted one.
    found = dict(zip(waiter.servers, selections, strict=True))
    return [found.get(server, selections[0]) for server in waiter.request.servers]


def _is_its_room(
    waiter: Waiter, host: str, free: Mapping[str, int], anywhere: bool, reserved: Mapping[str, int]
) -> bool:
    """Return whether the request fits on the host, beside those that have a better right to it."""
    own, now = waiter.nomination, waiter.clock.now()
    if count := own.hosts.get(host):
        kept = [each.kept_on(host, each.is_under_notice(now)) for each in waiter.earlier()]
        return leaves(free, times(own.resources, count), [*kept, Counter(reserved)])
    if not anywhere or waiter.comes_second():
        return False
    kept = [each.kept_on(host) for each in waiter.others()]
    return leaves(free, times(own.resources, len(waiter.servers)), kept)


def _is_safe(waiter: Waiter, host: str, free: Mapping[str, int]) -> bool:
    """Return whether all would fit, even if every earlier request claimed at the same moment."""
    own, earlier = waiter.nomination, waiter.earlier()
    if count := own.hosts.get(host):
        return leaves(free, times(own.resources, count), [each.kept_on(host) for each in earlier])
    return not earlier
