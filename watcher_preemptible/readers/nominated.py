"""Counts the room of the boots that wait as used, on the hosts that they have nominated."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from watcher_preemptible.engine.taken import with_room_taken
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.records.boot_plan import BootPlan


def with_nominated(
    cloud: Cloud, plans: Iterable[BootPlan], held: Mapping[str, Collection[str]]
) -> Cloud:
    """``held`` has the hosts on which each server holds room. There it counts already."""
    landings = [(host, plan.resources) for plan in plans for host in _to_come(plan, held)]
    return with_room_taken(cloud, landings)


def _to_come(plan: BootPlan, held: Mapping[str, Collection[str]]) -> Iterable[str]:
    """Return the host of each of a plan's servers that has yet to claim it."""
    claimed = Counter(host for server in plan.servers for host in held.get(server, ()))
    return (Counter(plan.hosts) - claimed).elements()
