"""What is free on the hosts that count, as instances come and go."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction

from watcher_preemptible.engine.cloud import OWN_HOST, Cloud, Host, Instance, Provider
from watcher_preemptible.engine.cpu_time import CPU_TIME
from watcher_preemptible.engine.flavor import Flavor

Amount = int | Fraction
_NOTHING = Flavor("", vcpus=0, ram=0, disk=0)


class Stock:
    """The enabled, up hosts and their providers, with changes to their use kept beside them."""

    def __init__(self, cloud: Cloud) -> None:
        self.hosts = {host.name: host for host in cloud.hosts if host.enabled and host.up}
        self.providers = {
            provider.name: provider
            for provider in cloud.providers
            if any(name in self.hosts for name in provider.hosts)
        }
        self.providers_of: dict[str, list[Provider]] = defaultdict(list)
        for provider in self.providers.values():
            for name in provider.hosts:
                self.providers_of[name].append(provider)
        self._instances = cloud.instances
        self._freed: dict[tuple[str | None, str], int] = defaultdict(int)
        self._released_flavors: dict[Flavor, int] = defaultdict(int)

    def counts(self, provider: str | None) -> bool:
        return provider in self.hosts or provider in self.providers

    def counted_parts(self, instances: Iterable[Instance]) -> list[Instance]:
        """Cut each instance on a host that does not count down to what it holds elsewhere."""
        return [each if each.host in self.hosts else _without_host(each) for each in instances]

    def release(self, instances: Iterable[Instance], sign: int = 1) -> None:
        """Count what the instances hold as free, or with ``sign=-1`` as used."""
        for instance in instances:
            for provider, resource_class, amount in instance.allocation:
                self._freed[provider or instance.host, resource_class] += sign * amount
            if instance.host in self.hosts:
                self._released_flavors[instance.flavor] += sign

    def occupy(self, provider: str, resource_class: str, amount: int) -> None:
        self._freed[provider, resource_class] -= amount

    def free_on(self, provider: Host | Provider, resource_class: str) -> int:
        inventory = provider.inventories[resource_class]
        freed = self._freed.get((provider.name, resource_class), 0)
        return inventory.capacity - inventory.used + freed

    def totals(self, resource_class: str) -> tuple[Amount, Amount]:
        """Return the capacity of a class, and how much of it is free."""
        if resource_class == CPU_TIME:
            offered = sum(host.cpu_time for host in self.hosts.values())
            running = Counter(i.flavor for i in self._instances if i.host in self.hosts)
            running.subtract(self._released_flavors)
            return offered, offered - sum(flavor.cpu_time * n for flavor, n in running.items())
        everyone: list[Host | Provider] = [*self.hosts.values(), *self.providers.values()]
        holders = [each for each in everyone if resource_class in each.inventories]
        return (
            sum(holder.inventories[resource_class].capacity for holder in holders),
            sum(self.free_on(holder, resource_class) for holder in holders),
        )


def _without_host(instance: Instance) -> Instance:
    elsewhere = frozenset(held for held in instance.allocation if held[0] != OWN_HOST)
    return replace(instance, allocation=elsewhere, flavor=_NOTHING)
