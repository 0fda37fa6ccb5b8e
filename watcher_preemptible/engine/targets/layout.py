"""Where a host keeps what a request needs, and how many of its servers fit in what is free."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import add, floordiv

from watcher_preemptible.engine.targets.packing import Group, Packing
from watcher_preemptible.engine.targets.providers import providers_for
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import OWN_HOST, Allocation, Host, Instance, Provider
from watcher_preemptible.model.request import Demand

Slot = tuple[str, str]
"""A provider and a resource class."""

_ENDLESS = 2**62


@dataclass(frozen=True)
class Arrangement:
    """Which inventories can serve a request on a host."""

    slots: tuple[Slot, ...]
    """The host's own and its children's."""
    pools: tuple[tuple[Slot, ...], ...]
    """For each class, the shared ones."""
    groups: tuple[Group, ...]
    """Those that cannot be counted class by class."""

    @classmethod
    def of(cls, host: Host, usage: Usage, demand: Demand) -> "Arrangement | None":
        if not (by_need := providers_for(host, usage, demand)):
            return None
        own: dict[str, dict[Slot, None]] = {name: {} for name in demand.resources}
        shared: dict[str, list[Slot]] = {name: [] for name in own}
        for need, providers in zip(demand.needs, by_need, strict=True):
            for each in providers:
                slot = OWN_HOST if each is host else each.name, need.resource_class
                if isinstance(each, Provider) and len(each.hosts) > 1:
                    shared[need.resource_class].append(slot)
                else:
                    own[need.resource_class][slot] = None
        slots = tuple(slot for some in own.values() for slot in some)

        packed = _packed_classes(demand, [name for name in shared if shared[name]])
        if any(shared[name] for name in packed):
            return None  # What several hosts' groups take from a pool cannot be told host by host.
        draws: dict[object, dict[str, list[tuple[int, int]]]] = defaultdict(dict)
        for need, providers in zip(demand.needs, by_need, strict=True):
            for each in providers if need.resource_class in packed else ():
                slot = OWN_HOST if each is host else each.name, need.resource_class
                drawn = draws[need.group or need].setdefault(slot[0], [])
                drawn.append((slots.index(slot), need.amount))
        groups = (
            Group(
                tuple((name, tuple(draw)) for name, draw in by_provider.items()),
                demand.isolate and isinstance(group, str),
            )
            for group, by_provider in draws.items()
        )
        return cls(slots, tuple(map(tuple, shared.values())), tuple(groups))


def _packed_classes(demand: Demand, pooled: Sequence[str]) -> set[str]:
    classes = [need.resource_class for need in demand.needs]
    groups = [need.group for need in demand.needs if need.group]
    return {
        name
        for name, need in zip(classes, demand.needs, strict=True)
        if classes.count(name) > 1
        or groups.count(need.group) > 1
        or (need.group and demand.isolate and name not in pooled)
    }


class Layout:
    """An arrangement, with what one unit takes of it. Hosts that are built alike share one."""

    def __init__(self, arrangement: Arrangement, demand: Demand, unit: int, limit: int) -> None:
        self.slots, self.pools = arrangement.slots, arrangement.pools
        self.unit = unit
        #: The most units that one host may take.
        self.limit = limit
        asked, classes = demand.resources, [name for _provider, name in self.slots]
        #: For each class, its positions in ``slots``.
        self.spans = [[p for p, held in enumerate(classes) if held == name] for name in asked]
        #: For each class, what one unit takes.
        self.amounts = [amount * unit for amount in asked.values()]
        #: For each class, the largest part of it that is never split over providers.
        self.pieces = [
            math.gcd(*(need.amount for need in demand.needs if need.resource_class == name))
            for name in asked
        ]
        self.slot_amounts = [asked[name] * unit for name in classes]
        self.packing = Packing(arrangement.groups) if arrangement.groups else None
        packed = {p for group in arrangement.groups for _, draw in group.draws for p, _ in draw}
        #: The positions, the pools and the amount of each class that the packing does not place.
        self.unpacked = [
            each
            for each in zip(self.spans, self.pools, self.pieces, strict=True)
            if packed.isdisjoint(each[0])
        ]
        self.plain = not (any(self.pools) or self.packing) and len(self.slots) == len(asked)
        self._vectors: dict[Allocation, tuple[int, ...]] = {}

    def vector(self, allocation: Allocation) -> tuple[int, ...]:
        """Return what an allocation holds in each slot."""
        if (vector := self._vectors.get(allocation)) is None:
            held = {(provider, name): amount for provider, name, amount in allocation}
            vector = self._vectors[allocation] = tuple(held.get(slot, 0) for slot in self.slots)
        return vector

    def freed(self, free: tuple[int, ...], going: Iterable[Instance]) -> tuple[int, ...]:
        """Return what is free in each slot once those have gone."""
        for each in going:
            free = tuple(map(add, free, self.vector(each.allocation)))
        return free

    def sums(self, vector: Sequence[int]) -> Sequence[int]:
        """Add up the slots of each class."""
        return vector if self.plain else [sum(vector[p] for p in span) for span in self.spans]

    def totals(self, free: Sequence[int]) -> Sequence[int]:
        """Return the most that each class could draw on, if pools were endless."""
        if self.plain:
            return free
        sums = self.sums([max(0, amount) for amount in free])
        return [_ENDLESS if pools else n for n, pools in zip(sums, self.pools, strict=True)]

    def fits(self, free: Sequence[int]) -> tuple[int, int]:
        """Return how many units fit without the pools, and how many more would with them."""
        if self.plain:
            return max(0, min(self.limit, *map(floordiv, free, self.amounts))), 0
        counts = [
            sum(max(0, free[position]) // piece for position in span) * piece // amount
            for span, amount, piece in zip(self.spans, self.amounts, self.pieces, strict=True)
        ]
        unpooled = [n for n, pools in zip(counts, self.pools, strict=True) if not pools]
        most = min([self.limit, *unpooled])
        if self.packing:
            most = self.packing.count(free, most * self.unit) // self.unit
        return (alone := min(most, *counts)), most - alone
