"""A request as a target: how many of its servers fit, as victims are taken and spared."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from operator import add, floordiv, sub

from watcher_preemptible.engine.cloud import (
    OWN_HOST,
    Allocation,
    Host,
    Instance,
    Provider,
    amount_of,
)
from watcher_preemptible.engine.demand import Demand, Request
from watcher_preemptible.engine.sources import large_enough, sources_on
from watcher_preemptible.engine.stock import Stock

Slot = tuple[str, str]
"""A provider and a resource class."""

_ENDLESS = 2**62


@dataclass(eq=False)
class Layout:
    """Where a host keeps what the request needs. Hosts that are built alike share one."""

    slots: tuple[Slot, ...]
    """The host's own and its children's inventories that can serve."""
    spans: tuple[range, ...]
    """For each need, its positions in ``slots``."""
    pools: tuple[tuple[Slot, ...], ...]
    """For each need, the shared inventories that can serve."""
    amounts: tuple[int, ...]
    """For each need, what one unit takes."""
    unit: int
    limit: int
    """The most units that one host may take."""
    waiting_on_pools: int = 0
    """Units that would also fit on these hosts, if the pools had room for them."""
    _vectors: dict[Allocation, tuple[int, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.plain = not any(self.pools) and len(self.slots) == len(self.amounts)
        self.slot_amounts = [
            amount for span, amount in zip(self.spans, self.amounts, strict=True) for _ in span
        ]

    def vector(self, allocation: Allocation) -> tuple[int, ...]:
        """Return what an allocation holds in each slot."""
        if (vector := self._vectors.get(allocation)) is None:
            held = {(provider, name): amount for provider, name, amount in allocation}
            vector = self._vectors[allocation] = tuple(held.get(slot, 0) for slot in self.slots)
        return vector

    def sums(self, vector: Sequence[int]) -> Sequence[int]:
        """Add up the slots of each need."""
        return vector if self.plain else [sum(vector[p] for p in span) for span in self.spans]

    def totals(self, free: Sequence[int]) -> Sequence[int]:
        """Return the most that each need could draw on, if pools were endless."""
        if self.plain:
            return free
        sums = self.sums([max(0, amount) for amount in free])
        return [_ENDLESS if pools else n for n, pools in zip(sums, self.pools, strict=True)]

    def fits(self, free: Sequence[int]) -> tuple[int, int]:
        """Return how many units fit without the pools, and how many more would with them."""
        if self.plain:
            return max(0, min(self.limit, *map(floordiv, free, self.amounts))), 0
        counts = [
            sum(max(0, free[position]) * self.unit // amount for position in span) // self.unit
            for span, amount in zip(self.spans, self.amounts, strict=True)
        ]
        alone = min(self.limit, *counts)
        unpooled = [n for n, pools in zip(counts, self.pools, strict=True) if not pools]
        return alone, min([self.limit, *unpooled]) - alone


@dataclass(slots=True)
class HostRoom:
    layout: Layout
    free: tuple[int, ...]
    alone: int = 0
    pooled: int = 0


class Room:
    """Counts in units: one server, or all of them when they must share a host."""

    def __init__(self, stock: Stock, request: Request) -> None:
        self._needs = request.demand.needs
        self.unit = request.count if request.same_host else 1
        self.need = request.count // self.unit
        self.amounts = tuple(need.amount * self.unit for need in self._needs)
        self.classes = tuple(need.resource_class for need in self._needs)
        self.limit = min(self.need, (request.max_per_host or request.count) // self.unit)
        self._layouts: dict[object, Layout] = {}
        self._own_slots = tuple((OWN_HOST, name) for name in self.classes)
        self._alone = 0
        self.hosts: dict[str, HostRoom] = {}
        self.pools: dict[Slot, int] = {}
        # Among hosts that have no other providers and are large enough, only traits differ.
        by_traits: dict[frozenset[str], Layout | None] = {}
        for name in stock.hosts if request.hosts is None else sorted(request.hosts):
            if not (host := stock.hosts.get(name)):
                continue
            if name in stock.providers_of:
                layout = self._layout_of(host, stock, request.demand)
            elif not all(map(large_enough, repeat(host), self._needs)):
                continue
            elif (layout := by_traits.get(host.traits)) is None:
                layout = by_traits[host.traits] = self._layout_of(host, stock, request.demand)
            if layout:
                self._add_host(host, layout, stock)
        self._pooled_layouts = sorted(
            (layout for layout in self._layouts.values() if any(layout.pools)),
            key=lambda layout: sum(map(len, layout.pools)),
        )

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

    def take(self, instances: Iterable[Instance]) -> None:
        self._change(instances, add)

    def spare(self, instances: Iterable[Instance]) -> None:
        self._change(instances, sub)

    def needs(self, taken: Instance) -> bool:
        """Say whether the request would no longer fit without this instance."""
        if not self.need:
            return False
        room = self.hosts.get(taken.host or "")
        if not self.pools and self._alone - (room.alone if room else 0) >= self.need:
            return False
        self.spare((taken,))
        met = self.met
        self.take((taken,))
        return not met

    def give_up(self) -> None:
        """Stop asking for a request that is out of reach: part of its room is no use."""
        self.need = 0

    def by_host(self) -> dict[str, int]:
        """Return the hosts with room, and the units that fit on each."""
        grants = self._pool_grants()
        fits = {}
        for name, room in self.hosts.items():
            granted = room.pooled and min(room.pooled, grants[room.layout])
            if granted:
                grants[room.layout] -= granted
            if room.alone or granted:
                fits[name] = room.alone + granted
        return fits

    def place(self, name: str, stock: Stock) -> Allocation:
        """Put one unit on a host that has room, here and in the stock. Return what it holds."""
        held: Counter[Slot] = Counter()
        room = self.hosts[name]
        free = list(room.free)
        needs = zip(room.layout.spans, room.layout.pools, self._needs, strict=True)
        for span, pools, need in [*needs] * self.unit:
            amount = need.amount
            if (position := next((p for p in span if free[p] >= amount), None)) is not None:
                free[position] -= amount
                provider, resource_class = room.layout.slots[position]
            else:
                provider, resource_class = max(pools, key=self.pools.__getitem__)
                self.pools[provider, resource_class] -= amount
            stock.occupy(provider or name, resource_class, amount)
            held[provider, resource_class] += amount
        self._set_free(room, tuple(free))
        return frozenset((*slot, amount) for slot, amount in held.items())

    def _layout_of(self, host: Host, stock: Stock, demand: Demand) -> Layout | None:
        if not (sources := sources_on(host, stock, demand)):
            return None
        slots: list[Slot] = []
        spans, pools = [], []
        for name, providers in zip(self.classes, sources, strict=True):
            start, shared = len(slots), []
            for provider in providers:
                if isinstance(provider, Provider) and len(provider.hosts) > 1:
                    shared.append((provider.name, name))
                    self.pools[provider.name, name] = stock.free_on(provider, name)
                else:
                    slots.append((OWN_HOST if provider is host else provider.name, name))
            spans.append(range(start, len(slots)))
            pools.append(tuple(shared))
        key = (tuple(slots), tuple(pools))
        if key not in self._layouts:
            self._layouts[key] = Layout(
                key[0], tuple(spans), key[1], self.amounts, self.unit, self.limit
            )
        return self._layouts[key]

    def _add_host(self, host: Host, layout: Layout, stock: Stock) -> None:
        if layout.slots == self._own_slots:
            free = tuple(map(stock.free_on, repeat(host), self.classes))
        else:
            free = tuple(
                stock.free_on(stock.providers[provider] if provider else host, resource_class)
                for provider, resource_class in layout.slots
            )
        self.hosts[host.name] = room = HostRoom(layout, ())
        self._set_free(room, free)

    def _set_free(self, room: HostRoom, free: tuple[int, ...]) -> None:
        alone, pooled = room.layout.fits(free)
        self._alone += alone - room.alone
        room.layout.waiting_on_pools += pooled - room.pooled
        room.free, room.alone, room.pooled = free, alone, pooled

    def _change(self, instances: Iterable[Instance], operator: Callable[[int, int], int]) -> None:
        for instance in instances:
            if room := self.hosts.get(instance.host or ""):
                vector = room.layout.vector(instance.allocation)
                self._set_free(room, tuple(map(operator, room.free, vector)))
            for provider, name, amount in instance.allocation if self.pools else ():
                if (pool := (provider, name)) in self.pools:
                    self.pools[pool] = operator(self.pools[pool], amount)

    def _pool_grants(self) -> dict[Layout, int]:
        """Share the pools out, first to the hosts that have the least choice."""
        left = dict(self.pools)
        grants = {}
        for layout in self._pooled_layouts:
            pooled = [pair for pair in zip(layout.pools, self.amounts, strict=True) if pair[0]]
            grants[layout] = granted = min(
                layout.waiting_on_pools,
                *(sum(max(0, left[pool]) // amount for pool in pools) for pools, amount in pooled),
            )
            for pools, amount in pooled:
                wanted = granted
                for pool in pools:
                    given = min(wanted, max(0, left[pool]) // amount)
                    left[pool] -= given * amount
                    wanted -= given
        return grants
