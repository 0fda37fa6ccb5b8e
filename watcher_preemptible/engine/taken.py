"""Counts room as used that is promised to others."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TypeVar

from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud, Host, Provider

_Holder = TypeVar("_Holder", Host, Provider)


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
