"""A request as a target: how many of its servers fit, as victims are taken and spared."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import islice, repeat
from operator import add, sub, truediv

from watcher_preemptible.engine.targets.layout import Arrangement, Layout, Slot
from watcher_preemptible.engine.targets.providers import large_enough
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import (
    OWN_HOST,
    UNCONFIRMED,
    Allocation,
    Host,
    Instance,
    allocation_of,
    amount_of,
)
from watcher_preemptible.model.request import Demand, Footprint, Request


# Copies of a fit share these, so none is ever changed. A frozen one is much slower to build.
@dataclass(slots=True)
class HostFit:
    layout: Layout
    free: tuple[int, ...]
    alone: int
    """The units that fit without the pools."""
    pooled: int
    """The units that would also fit, if the pools had room for them."""

    @property
    def units(self) -> int:
        return self.alone + self.pooled


class RequestFit:
    """Counts in units: one server, or all of them when they must share a host.

    ``take``, ``spare`` and ``place`` change it, so they are for its maker or a copy from ``after``.
    """

    def __init__(self, usage: Usage, request: Request) -> None:
        self._needs = request.demand.needs
        self.test = request.fit_test
        # The ids that the test is to take as gone. Copies share it, so it is replaced whole.
        self._gone = frozenset(each.id for each in usage.departed) if self.test else frozenset()
        self.unit = request.count if request.same_host else 1
        self.need = request.count // self.unit
        self.amounts = tuple(amount * self.unit for amount in request.demand.resources.values())
        self.classes = tuple(request.demand.resources)
        self.limit = min(self.need, (request.max_per_host or request.count) // self.unit)
        self._layouts: dict[Arrangement, Layout] = {}
        self._own_slots = tuple((OWN_HOST, name) for name in self.classes)
        self._alone = 0
        self._pooled: dict[Layout, int] = {}
        self.hosts: dict[str, HostFit] = {}
        self.pools: dict[Slot, int] = {}
        # Among hosts that have no other providers and are large enough, only traits differ.
        by_traits: dict[frozenset[str], Layout | None] = {}
        for name in usage.hosts if request.hosts is None else sorted(request.hosts):
            if not (host := usage.hosts.get(name)):
                continue
            if name in usage.providers_of:
                layout = self._layout_of(host, usage, request.demand)
            elif not all(map(large_enough, repeat(host), self._needs)):
                continue
            elif (layout := by_traits.get(host.traits)) is None:
                layout = by_traits[host.traits] = self._layout_of(host, usage, request.demand)
            if layout:
                self._add_host(host, layout, usage)
        pooled = (layout for layout in self._layouts.values() if any(layout.pools))
        self._pooled_layouts = sorted(pooled, key=lambda layout: sum(map(len, layout.pools)))

    @property
    def fits(self) -> int:
        return self._alone + sum(self._pool_grants().values()) if self.pools else self._alone

    @property
    def met(self) -> bool:
        return self.fits >= self.need

    @property
    def short_of_pools(self) -> bool:
        """Whether a shared pool could be what keeps the request from fitting."""
        amounts = dict(zip(self.classes, self.amounts, strict=True))
        return any(free < self.need * amounts[name] for (_pool, name), free in self.pools.items())

    def totals(self, allocation: Allocation) -> list[int]:
        """Return what an allocation holds of each class that the request needs."""
        return [amount_of(allocation, name) for name in self.classes]

    def size(self, instance: Instance) -> float:
        """Return its shares of one unit, added up over the classes."""
        held = zip(self.totals(instance.allocation), self.amounts, strict=True)
        return sum(amount / needed for amount, needed in held)

    def footprint(self, instance: Instance) -> Footprint | None:
        return self.test.footprint(str(instance.host), instance.id) if self.test else None

    def room_without(self, name: str, going: Iterable[Instance]) -> int:
        """Return for how many units Placement has room on a host, once those have left it."""
        host = self.hosts[name]
        return sum(host.layout.fits(host.layout.freed(host.free, going)))

    def units_without(self, name: str, going: Sequence[Instance]) -> int:
        """Return how many of those units also pass the test of fit."""
        room = self.room_without(name, going)
        return self._passing(name, room, going) if self.test else room

    def untested(self) -> "RequestFit":
        """Return a copy for which room in Placement is enough."""
        other = self.after(())
        other.test = None
        for name, host in self.hosts.items():
            other._set_free(name, host.layout, host.free)
        return other

    def after(self, victims: Iterable[Instance]) -> "RequestFit":
        """Return a copy in which the victims are gone."""
        other = copy(self)
        other.hosts, other.pools, other._pooled = {**self.hosts}, {**self.pools}, {**self._pooled}
        other.take(victims)
        return other

    def take(self, instances: Iterable[Instance]) -> None:
        if self.test:
            instances = list(instances)
            self._gone |= {each.id for each in instances}
        self._change(instances, add)

    def spare(self, instances: Iterable[Instance]) -> None:
        if self.test:
            instances = list(instances)
            self._gone -= {each.id for each in instances}
        self._change(instances, sub)

    def try_to_spare(self, taken: Sequence[Instance]) -> bool:
        """Spare them all if the request fits without them. Return whether it does."""
        self.spare(taken)
        if not (met := self.met):
            self.take(taken)
        return met

    def needs(self, taken: Instance) -> bool:
        """Say whether the request would no longer fit without this instance."""
        if self.pools or self.test or taken.status == UNCONFIRMED:
            self.spare((taken,))
            met = self.met
            self.take((taken,))
            return not met
        if not (host := self.hosts.get(taken.host or "")):
            return not self.met
        if (missing := self.need - self._alone + host.alone) <= 0:
            return False
        free = tuple(map(sub, host.free, host.layout.vector(taken.allocation)))
        return host.layout.fits(free)[0] < missing

    def by_host(self) -> dict[str, int]:
        """Return the hosts with room, and the units that fit on each."""
        grants = self._pool_grants()
        fits = {}
        for name, host in self.hosts.items():
            granted = host.pooled and min(host.pooled, grants[host.layout])
            if granted:
                grants[host.layout] -= granted
            if host.alone or granted:
                fits[name] = host.alone + granted
        return fits

    def place(self, name: str, usage: Usage) -> Allocation:
        """Put one unit on a host that has room, here and in ``usage``. Return what it holds."""
        host = self.hosts[name]
        layout, drawn = host.layout, Counter[Slot]()
        free = list((layout.packing and layout.packing.after(host.free, self.unit)) or host.free)
        for span, pools, amount in layout.unpacked * self.unit:
            if (position := next((p for p in span if free[p] >= amount), None)) is not None:
                free[position] -= amount
            else:
                pool = max(pools, key=self.pools.__getitem__)
                self.pools[pool] -= amount
                drawn[pool] += amount
        drawn += Counter(dict(zip(layout.slots, map(sub, host.free, free), strict=True)))
        for (provider, resource_class), amount in drawn.items():
            usage.occupy(provider or name, resource_class, amount)
        self._set_free(name, layout, tuple(free))
        return frozenset((*slot, amount) for slot, amount in drawn.items())

    def place_all(self, usage: Usage, preferred: Collection[str] = ()) -> Counter[str]:
        """Place as many of the request's units as fit, and return how many each host has got.

        The preferred hosts come first, and then the tightest, which leaves the large gaps whole.
        """

        def turn(name: str) -> tuple[bool, float]:
            host = self.hosts[name]
            times = map(truediv, host.layout.totals(host.free), host.layout.amounts)
            return name not in preferred, min(times)

        fits = self.by_host()
        places = (name for name in sorted(fits, key=turn) for _ in range(fits[name]))
        chosen = list(islice(places, self.need))
        for host in chosen:
            self.place(host, usage)
        return Counter(chosen)

    def _layout_of(self, host: Host, usage: Usage, demand: Demand) -> Layout | None:
        if not (arrangement := Arrangement.of(host, usage, demand)):
            return None
        if arrangement not in self._layouts:
            self._layouts[arrangement] = Layout(arrangement, demand, self.unit, self.limit)
            for provider, name in (pool for pools in arrangement.pools for pool in pools):
                self.pools[provider, name] = usage.free_on(usage.providers[provider], name)
        return self._layouts[arrangement]

    def _add_host(self, host: Host, layout: Layout, usage: Usage) -> None:
        if layout.slots == self._own_slots:
            free = tuple(map(usage.free_on, repeat(host), self.classes))
        else:
            free = tuple(
                usage.free_on(usage.providers[provider] if provider else host, resource_class)
                for provider, resource_class in layout.slots
            )
        self._set_free(host.name, layout, free)

    def _set_free(self, name: str, layout: Layout, free: tuple[int, ...]) -> None:
        alone, pooled = layout.fits(free)
        if self.test:
            passing = self._passing(name, alone + pooled)
            alone, pooled = min(alone, passing), max(0, passing - alone)
        was = self.hosts.get(name)
        self.hosts[name] = HostFit(layout, free, alone, pooled)
        self._alone += alone - (was.alone if was else 0)
        if self.pools:
            self._pooled[layout] = self._pooled.get(layout, 0) + pooled - (was.pooled if was else 0)

    def _passing(self, name: str, units: int, going: Sequence[Instance] = ()) -> int:
        assert self.test
        gone = self._gone.union(each.id for each in going)
        return units and self.test.accepts(name, gone, units * self.unit) // self.unit

    def _change(self, instances: Iterable[Instance], operator: Callable[[int, int], int]) -> None:
        free: dict[str, tuple[int, ...]] = {}
        for instance in instances:
            if host := self.hosts.get(name := instance.host or ""):
                vector = host.layout.vector(instance.allocation)
                free[name] = tuple(map(operator, free.get(name, host.free), vector))
            if instance.status == UNCONFIRMED:  # It also holds its old room, on another host.
                for name, room in instance.allocations().items():
                    if name != instance.host and (host := self.hosts.get(name)):
                        vector = host.layout.vector(allocation_of({name: room}, name))
                        free[name] = tuple(map(operator, free.get(name, host.free), vector))
            for provider, resource_class, amount in instance.allocation if self.pools else ():
                if (pool := (provider, resource_class)) in self.pools:
                    self.pools[pool] = operator(self.pools[pool], amount)
        for name, amounts in free.items():
            self._set_free(name, self.hosts[name].layout, amounts)

    def _pool_grants(self) -> dict[Layout, int]:
        """Share the pools out, first to the hosts that have the least choice."""
        left = dict(self.pools)
        grants = {}
        for layout in self._pooled_layouts:
            pooled = [pair for pair in zip(layout.pools, self.amounts, strict=True) if pair[0]]
            grants[layout] = granted = min(
                self._pooled.get(layout, 0),
                *(sum(max(0, left[pool]) // amount for pool in pools) for pools, amount in pooled),
            )
            for pools, amount in pooled:
                wanted = granted
                for pool in pools:
                    given = min(wanted, max(0, left[pool]) // amount)
                    left[pool] -= given * amount
                    wanted -= given
        return grants
