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
    if not landings:
        return cloud
    leaving = (each for each in cloud.instances if each.is_going)
    usage, added = Usage(cloud, count_silent=True).after(leaving), Counter[tuple[str, str]]()
    for name, resources in landings:
        if name not in usage.hosts:
            continue
        holders: list[Host | Provider] = [usage.hosts[name], *usage.providers_of.get(name, ())]
        for resource_class, amount in resources.items():
            # Of a host's cards or disks, it will take the one on which room is being made.
            if offering := [each for each in holders if resource_class in each.inventories]:
                holder = max(offering, key=lambda each: usage.free_on(each, resource_class))
                usage.occupy(holder.name, resource_class, amount)
                added[holder.name, resource_class] += amount
    charged = {name for name, _class in added}

    def with_use(holder: _Holder) -> _Holder:
        inventories = {
            name: replace(each, used=each.used + added[holder.name, name])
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
