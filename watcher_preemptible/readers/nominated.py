"""Counts the room of the boots that wait as used, on the hosts that they have nominated."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud, Host, Provider
from watcher_preemptible.records.boot_plan import BootPlan

_Holder = TypeVar("_Holder", Host, Provider)


def with_nominated(
    cloud: Cloud, plans: Iterable[BootPlan], held: Mapping[str, Collection[str]]
) -> Cloud:
    """``held`` has the hosts on which each server holds room. There it counts already."""
    landings = [(host, plan.resources) for plan in plans for host in _to_come(plan, held)]
    return with_room_taken(cloud, landings)


def with_room_taken(cloud: Cloud, taken: Collection[tuple[str, Mapping[str, int]]]) -> Cloud:
    """Return a cloud in which those amounts are in use on those hosts, besides all else."""
    if not taken:
        return cloud
    leaving = (each for each in cloud.instances if each.is_going)
    before = Usage(cloud, count_silent=True).after(leaving)
    after, names = before.after(()), {name for name, _amounts in taken} & before.hosts.keys()
    for name, amounts in taken:
        if name in names:
            after.occupy_host(name, amounts)
    charged = names.union(p.name for name in names for p in before.providers_of.get(name, ()))

    def with_use(holder: _Holder) -> _Holder:
        inventories = {
            name: replace(
                each, used=each.used + before.free_on(holder, name) - after.free_on(holder, name)
            )
            for name, each in holder.inventories.items()
        }
        return replace(holder, inventories=inventories)

    return replace(
        cloud,
        hosts=[with_use(each) if each.name in charged else each for each in cloud.hosts],
        providers=[with_use(each) if each.name in charged else each for each in cloud.providers],
    )


def _to_come(plan: BootPlan, held: Mapping[str, Collection[str]]) -> Iterable[str]:
    """Return the host of each of a plan's servers that has yet to claim it."""
    claimed = Counter(host for server in plan.servers for host in held.get(server, ()))
    return (Counter(plan.hosts) - claimed).elements()
