"""The simulated hosts, and the servers on them."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import cache
from typing import Any

from watcher_preemptible.engine.cloud import Cloud, Host, Instance, Provider
from watcher_preemptible.engine.cpu_time import CPU_TIME
from watcher_preemptible.engine.demand import Demand, Request
from watcher_preemptible.engine.flavor import Flavor
from watcher_preemptible.engine.room import Room
from watcher_preemptible.engine.stock import Amount, Stock


class Datacenter:
    """Starts with a cloud's hosts, all empty."""

    def __init__(self, cloud: Cloud) -> None:
        hosts = [_with_use(host, {}) for host in cloud.hosts]
        providers = [_with_use(provider, {}) for provider in cloud.providers]
        self._empty = Cloud(0, hosts, providers=providers, flavors=cloud.flavors)
        self._stock = Stock(self._empty)
        self._providers = {each.name: each for each in (*hosts, *providers)}
        self._use: dict[str, dict[str, int]] = {name: defaultdict(int) for name in self._providers}
        self._stale: set[str] = set()
        self._emptiest_first = sorted(map(self._weight, self._stock.hosts))
        self.demand_of = cache(Demand.of_flavor)
        self._instances: dict[str, Instance] = {}
        classes = {name for each in self._providers.values() for name in each.inventories}
        self.capacity = {name: self._stock.totals(name)[0] for name in (*classes, CPU_TIME)}
        self.used: dict[str, Amount] = defaultdict(int)

    def find_host(self, flavor: Flavor, avoid: Collection[str] = ()) -> str | None:
        """Return the host with the most free RAM that has room, much as Nova's defaults would."""
        stock, demand = self._stock, self.demand_of(flavor)
        for _weight, name in self._emptiest_first:
            host = stock.hosts[name]
            # A quick look rules most hosts out. Room has the last word.
            likely = name in stock.providers_of or all(
                need.resource_class in host.inventories
                and stock.free_on(host, need.resource_class) >= need.amount
                for need in demand.needs
            )
            if likely and name not in avoid and self._room(flavor, name).met:
                return name
        return None

    def start(self, instance: Instance, host: str) -> None:
        self._unlist(host)
        allocation = self._room(instance.flavor, host).place(host, self._stock)
        self._instances[instance.id] = placed = replace(instance, host=host, allocation=allocation)
        self._record(placed, host, 1)

    def stop(self, id_: str) -> Instance:
        instance = self._instances.pop(id_)
        self._unlist(host := str(instance.host))
        self._stock.release([instance])
        self._record(instance, host, -1)
        return instance

    def keeps(self, percentages: Mapping[str, Fraction], adding: Flavor | None = None) -> bool:
        """Say whether the shares are free: all, or those that one more server would draw on."""
        asked: dict[str, Amount] = dict.fromkeys(percentages, 0)
        if adding:
            asked = {need.resource_class: need.amount for need in self.demand_of(adding).needs}
            asked[CPU_TIME] = adding.cpu_time
        return all(
            (capacity - self.used[name] - asked[name]) * 100 >= share * capacity
            for name, share in percentages.items()
            if name in asked and (capacity := self.capacity.get(name))
        )

    def cloud(self, now: float, leaving: Mapping[str, float] | None = None) -> Cloud:
        """Return what a reader would see. ``leaving`` has the times when notices end."""
        for name in self._stale:
            self._providers[name] = _with_use(self._providers[name], self._use[name])
        self._stale.clear()
        return replace(
            self._empty,
            taken_at=now,
            hosts=[self._providers[each.name] for each in self._empty.hosts],
            providers=[self._providers[each.name] for each in self._empty.providers],
            instances=[
                replace(each, leaves_at=leaving[id_]) if leaving and id_ in leaving else each
                for id_, each in self._instances.items()
            ],
        )

    def _room(self, flavor: Flavor, host: str) -> Room:
        return Room(self._stock, Request(self.demand_of(flavor), hosts=frozenset([host])))

    def _weight(self, name: str) -> tuple[int, str]:
        host = self._stock.hosts[name]
        has_ram = "MEMORY_MB" in host.inventories
        return -self._stock.free_on(host, "MEMORY_MB") if has_ram else 0, name

    def _unlist(self, host: str) -> None:
        del self._emptiest_first[bisect_left(self._emptiest_first, self._weight(host))]

    def _record(self, instance: Instance, host: str, sign: int) -> None:
        insort(self._emptiest_first, self._weight(host))
        self.used[CPU_TIME] += sign * instance.flavor.cpu_time
        for provider, resource_class, amount in instance.allocation:
            self.used[resource_class] += sign * amount
            self._use[provider or host][resource_class] += sign * amount
            self._stale.add(provider or host)


def _with_use(provider: Host | Provider, use: Mapping[str, int]) -> Any:
    inventories = {
        name: replace(inventory, used=use.get(name, 0))
        for name, inventory in provider.inventories.items()
    }
    return replace(provider, inventories=inventories)
