"""What is free on the hosts that count, as instances come and go."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping
from copy import copy
from dataclasses import replace
from fractions import Fraction

from watcher_preemptible.model.cloud import DISK, OWN_HOST, Cloud, Host, Instance, Provider, Summary
from watcher_preemptible.model.cpu_time import CPU_TIME
from watcher_preemptible.model.flavor import Flavor

Amount = int | Fraction
_NOTHING = Flavor("", vcpus=0, ram=0, disk=0)


class Usage:
    """The enabled, up hosts and their providers, with changes to their use kept beside them."""

    def __init__(self, cloud: Cloud | Summary, count_silent: bool = False) -> None:
        self.hosts = {
            host.name: host for host in cloud.hosts if host.counts and (host.up or count_silent)
        }
        self.providers = {
            provider.name: provider
            for provider in cloud.providers
            if any(name in self.hosts for name in provider.hosts)
        }
        self.providers_of: dict[str, list[Provider]] = defaultdict(list)
        for provider in self.providers.values():
            for name in provider.hosts:
                self.providers_of[name].append(provider)
        self._instances = cloud.instances if isinstance(cloud, Cloud) else None
        self._freed: dict[tuple[str | None, str], int] = defaultdict(int)
        #: How many servers of each flavor have left each host, less those that have come.
        self._released = Counter[tuple[str | None, Flavor]]()
        #: The instances that were released or moved.
        self.departed: tuple[Instance, ...] = ()

    def counts(self, provider: str | None) -> bool:
        return provider in self.hosts or provider in self.providers

    def counted_parts(self, instances: Iterable[Instance]) -> list[Instance]:
        """Cut each instance on a host that does not count down to what it holds elsewhere."""
        return [each if each.host in self.hosts else _without_host(each) for each in instances]

    def on_hosts(self, instances: Iterable[Instance]) -> list[Instance]:
        return [each for each in instances if each.host in self.hosts]

    def after(self, instances: Iterable[Instance]) -> "Usage":
        """Return a copy in which what the instances hold is free."""
        other = copy(self)
        other._freed, other._released = self._freed.copy(), self._released.copy()
        other.release(instances)
        return other

    def without_spot(self) -> "Usage":
        """Return a copy in which every spot server has gone. A summary knows of none."""
        gone = {each.id for each in self.departed}
        return self.after(
            i for i in self._instances or () if i.flavor.preemptible and i.id not in gone
        )

    def within(self, hosts: Container[str]) -> "Usage":
        """Return a copy in which only those hosts and their providers count."""
        kept = [host for name, host in self.hosts.items() if name in hosts]
        other = Usage(Summary(0, kept, list(self.providers.values())))
        other._freed, other._released = self._freed.copy(), self._released.copy()
        other._instances, other.departed = self._instances, self.departed
        return other

    def release(self, instances: Iterable[Instance]) -> None:
        self.departed += (instances := tuple(instances))
        for instance in instances:
            for provider, resource_class, amount in instance.allocation:
                self._freed[provider or instance.host, resource_class] += amount
            self._released[instance.host, instance.flavor] += 1

    def move(self, instance: Instance, destination: str) -> None:
        self.departed += (instance,)
        for provider, resource_class, amount in instance.allocation:
            if provider == OWN_HOST:
                self._freed[instance.host, resource_class] += amount
                self._freed[destination, resource_class] -= amount
        self._released[instance.host, instance.flavor] += 1
        self._released[destination, instance.flavor] -= 1

    def occupy(self, provider: str, resource_class: str, amount: int) -> None:
        self._freed[provider, resource_class] -= amount

    def occupy_host(self, host: str, amounts: Mapping[str, int]) -> None:
        """Take those amounts from a host's providers. Negative ones are given back."""
        holders: list[Host | Provider] = [self.hosts[host], *self.providers_of.get(host, ())]
        for name, amount in amounts.items():
            offering = (each for each in holders if name in each.inventories)
            # Of a host's cards or disks, a server takes the one on which room has been made.
            free = {each.name: self.free_on(each, name) for each in offering}
            roomiest = sorted(free, key=free.__getitem__, reverse=True)
            for holder in roomiest:
                self.occupy(holder, name, part := max(0, min(amount, free[holder])))
                amount -= part
            for holder in roomiest[:1]:
                self.occupy(holder, name, amount)

    def free_on_host(self, host: str, resource_class: str) -> int | None:
        """Return what is free on a host and its own providers, if any of them has that class."""
        own = (each for each in self.providers_of.get(host, ()) if len(each.hosts) == 1)
        holders: list[Host | Provider] = [self.hosts[host], *own]
        free = [self.free_on(p, resource_class) for p in holders if resource_class in p.inventories]
        return sum(free) if free else None

    def free_on(self, provider: Host | Provider, resource_class: str) -> int:
        inventory = provider.inventories[resource_class]
        freed = self._freed.get((provider.name, resource_class), 0)
        return inventory.capacity - inventory.used + freed

    def totals(self, resource_class: str) -> tuple[Amount, Amount]:
        """Return the capacity of a class, and how much of it is free. Both are 0 if unknown."""
        if resource_class == CPU_TIME:
            assert self._instances is not None, "a summary knows no CPU time"
            offered = sum(host.cpu_time for host in self.hosts.values())
            running = Counter(i.flavor for i in self._instances if i.host in self.hosts)
            for (host, flavor), count in self._released.items():
                running[flavor] -= count if host in self.hosts else 0
            return offered, offered - sum(flavor.cpu_time * n for flavor, n in running.items())
        if resource_class == DISK and not self.can_measure_disk(self.hosts):
            return 0, 0
        hosts = [each for each in self.hosts.values() if resource_class in each.inventories]
        others = [each for each in self.providers.values() if resource_class in each.inventories]
        capacity = sum(each.capacity_of(resource_class) for each in hosts)
        capacity += sum(each.inventories[resource_class].capacity for each in others)
        holders: list[Host | Provider] = [*hosts, *others]
        used = sum(
            each.inventories[resource_class].capacity - self.free_on(each, resource_class)
            for each in holders
        )
        return capacity, capacity - used

    def can_measure_disk(self, hosts: Iterable[str]) -> bool:
        """Return whether Placement has a provider for every store that some of them share."""
        return all(
            any(DISK in each.inventories for each in self.providers_of.get(name, ()))
            for name in hosts
            if self.hosts[name].shares_disk and DISK in self.hosts[name].inventories
        )


def _without_host(instance: Instance) -> Instance:
    elsewhere = frozenset(held for held in instance.allocation if held[0] != OWN_HOST)
    return replace(instance, allocation=elsewhere, flavor=_NOTHING)
