"""The simulated hosts, and the servers on them."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import cache
from typing import Any

from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Amount, Usage
from watcher_preemptible.model.cloud import Cloud, Host, Instance, Mobility, Provider
from watcher_preemptible.model.cpu_time import CPU_TIME
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.host_owners import is_owner
from watcher_preemptible.model.request import Demand, Request


class _RunningUsage(Usage):
    """Spares admission a copy of all hosts, and a sum over them, at each spot boot.

    It knows no instances, and its datacenter keeps ``used`` up to date. Whoever else would change
    it must take a plain copy with ``after``, since ``within`` may return no copy.
    """

    def __init__(self, empty: Cloud) -> None:
        super().__init__(empty)
        self.used: dict[str, Amount] = defaultdict(int)
        self._capacity = cache(lambda name: Usage(empty).totals(name)[0])
        self._is_all = cache(lambda hosts: all(name in hosts for name in self.hosts))

    def totals(self, resource_class: str) -> tuple[Amount, Amount]:
        capacity = self._capacity(resource_class)
        return capacity, capacity and capacity - self.used[resource_class]

    def within(self, hosts: Container[str]) -> Usage:
        is_all = isinstance(hosts, frozenset) and self._is_all(hosts)
        return self if is_all else super().within(hosts)

    def after(self, instances: Iterable[Instance]) -> Usage:
        return super().within(self.hosts).after(instances)


class Datacenter:
    """Starts with a cloud's hosts, all empty."""

    def __init__(self, cloud: Cloud, pack: bool = False) -> None:
        self._pack = pack
        hosts = [_with_use(host, {}) for host in cloud.hosts]
        providers = [_with_use(provider, {}) for provider in cloud.providers]
        self._empty = Cloud(
            0, hosts, providers=providers, flavors=cloud.flavors, owners=cloud.owners
        )
        self.usage = _RunningUsage(self._empty)
        self._providers = {each.name: each for each in (*hosts, *providers)}
        self._use: dict[str, dict[str, int]] = {name: defaultdict(int) for name in self._providers}
        self._stale: set[str] = set()
        self._best_first = sorted(map(self._weight, self.usage.hosts))
        self._cpu_time: dict[str, Amount] = defaultdict(int)
        self._mobility: dict[str, Mobility] = {}
        self.demand_of = cache(Demand.of_flavor)
        self._instances: dict[str, Instance] = {}
        classes = {name for each in self._providers.values() for name in each.inventories}
        self.capacity = {name: self.usage.totals(name)[0] for name in (*classes, CPU_TIME)}
        self.used = self.usage.used

    def find_host(self, flavor: Flavor, avoid: Collection[str] = ()) -> str | None:
        """Return the host with room that has the most free RAM or, when packing, the least."""
        usage, demand = self.usage, self.demand_of(flavor)
        for _weight, name in self._best_first:
            host = usage.hosts[name]
            # A quick look rules most hosts out. RequestFit has the last word.
            likely = name in usage.providers_of or all(
                need.resource_class in host.inventories
                and usage.free_on(host, need.resource_class) >= need.amount
                for need in demand.needs
            )
            if likely and name not in avoid and self._room(flavor, name).met:
                return name
        return None

    def room_for(self, flavor: Flavor, most: int) -> int:
        """Return how many more servers of a flavor fit. Counting stops at ``most`` on each host."""
        return RequestFit(self.usage, Request(self.demand_of(flavor), count=most)).fits

    def start(self, instance: Instance, host: str) -> Instance:
        self._unlist(host)
        allocation = self._room(instance.flavor, host).place(host, self.usage)
        # A cloud would set that too, but on a new copy at every look.
        is_own = is_owner(instance.project_id, host, self._empty.owners)
        placed = replace(instance, host=host, allocation=allocation, on_own_host=is_own)
        self._instances[instance.id] = placed
        self._record(placed, host, 1)
        return placed

    def stop(self, id_: str) -> Instance:
        instance = self._instances.pop(id_)
        self._mobility.pop(id_, None)
        self._unlist(host := str(instance.host))
        self.usage.release([instance])
        self.usage.departed = ()  # Nothing here reads it, and each stop would copy all of it.
        self._record(instance, host, -1)
        return instance

    def move(self, id_: str, destination: str, now: float) -> None:
        self.start(self.stop(id_), destination)
        self._mobility[id_] = Mobility(moved_at=now)

    def keeps(self, percentages: Mapping[str, Fraction], hosts: Collection[str] | None) -> bool:
        """Say whether those shares are free, which spares a cycle its look at the servers."""
        for name, share in percentages.items():
            capacity, used = self._totals(name, hosts)
            if capacity and (capacity - used) * 100 < share * capacity:
                return False
        return True

    def without_spot(self, usage: Usage) -> Usage:
        """Return a copy of a usage of these hosts, in which every spot server has gone."""
        return usage.after(each for each in self._instances.values() if each.flavor.preemptible)

    def outside(self, hosts: Collection[str] | None) -> set[str]:
        return set() if hosts is None else self.usage.hosts.keys() - hosts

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
            mobility=dict(self._mobility),
        )

    def _totals(self, name: str, scope: Collection[str] | None) -> tuple[Amount, Amount]:
        """Return the capacity of a class on those hosts, and how much of it is used."""
        usage = self.usage
        if scope is None:
            return self.capacity.get(name, 0), self.used[name]
        hosts = usage.hosts.keys() & scope
        if name == CPU_TIME:
            offered = sum(usage.hosts[host].cpu_time for host in hosts)
            return offered, sum(self._cpu_time[host] for host in hosts)
        holders = hosts.union(p.name for host in hosts for p in usage.providers_of.get(host, ()))
        inventories = (self._providers[holder].inventories.get(name) for holder in holders)
        capacity = sum(each.capacity for each in inventories if each)
        return capacity, sum(self._use[holder].get(name, 0) for holder in holders)

    def _room(self, flavor: Flavor, host: str) -> RequestFit:
        return RequestFit(self.usage, Request(self.demand_of(flavor), hosts=frozenset([host])))

    def _weight(self, name: str) -> tuple[int, str]:
        host = self.usage.hosts[name]
        free = self.usage.free_on(host, "MEMORY_MB") if "MEMORY_MB" in host.inventories else 0
        return free if self._pack else -free, name

    def _unlist(self, host: str) -> None:
        del self._best_first[bisect_left(self._best_first, self._weight(host))]

    def _record(self, instance: Instance, host: str, sign: int) -> None:
        insort(self._best_first, self._weight(host))
        self.used[CPU_TIME] += sign * instance.flavor.cpu_time
        self._cpu_time[host] += sign * instance.flavor.cpu_time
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
