"""The percentage targets, and how far from them a set of victims leaves the cloud."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial
from operator import add, attrgetter, sub
from typing import Any

from watcher_preemptible.engine.cloud import Allocation, Instance
from watcher_preemptible.engine.cpu_time import CPU_TIME
from watcher_preemptible.engine.flavor import Flavor
from watcher_preemptible.engine.stock import Amount, Stock

Vector = tuple[Amount, ...]
# Adding up many instances by kind is much quicker than adding them one at a time.
_STRIDE = 512


@dataclass(frozen=True, slots=True)
class Share:
    """The free share of one resource class, before and after the victims go."""

    resource_class: str
    target: Fraction
    capacity: Amount
    free_before: Amount
    free_after: Amount

    @property
    def shortfall(self) -> Amount:
        return _missing(self.resource_class, self.target, self.capacity, self.free_after)

    def percentage(self, free: Amount) -> float:
        return float(free * 100 / self.capacity) if self.capacity else 100.0


class Headroom:
    """Tracks the classes that are short. ``missing`` and vectors have one entry each.

    It takes instances to be on counted hosts: see :meth:`Stock.counted_parts`.
    """

    def __init__(self, stock: Stock, percentages: Mapping[str, Fraction]) -> None:
        self._percentages = percentages
        self._totals = {name: stock.totals(name) for name in percentages}
        missing = {
            name: _missing(name, percentages[name], *self._totals[name]) for name in percentages
        }
        self.classes = tuple(name for name, amount in missing.items() if amount)
        self.missing: Vector = tuple(missing[name] for name in self.classes)
        """What is still to be freed. It is negative once more than enough is taken."""
        self.kind = attrgetter("allocation", *(["flavor"] if CPU_TIME in percentages else []))
        """Gives equal values for instances that free the same."""
        self._vector_of = cache(partial(_held, stock, self.classes))
        self._stock = stock

    @property
    def met(self) -> bool:
        return max(self.missing, default=0) <= 0

    def vector(self, instance: Instance) -> Vector:
        """Return what an instance frees of each short class."""
        return self._vector_of(self.kind(instance))

    def take(self, instances: Sequence[Instance]) -> None:
        self.missing = tuple(map(sub, self.missing, self._sum(instances)))

    def spare(self, instances: Sequence[Instance]) -> None:
        self.missing = tuple(map(add, self.missing, self._sum(instances)))

    def needs(self, taken: Instance) -> bool:
        """Say whether a target would be missed without this instance."""
        return max(map(add, self.missing, self.vector(taken))) > 0

    def take_enough(self, candidates: Sequence[Instance]) -> int:
        """Take the first candidates that meet the targets, and return how many those are.

        A target that is out of reach is lowered to what all of them reach.
        """
        end = 0
        while end < len(candidates) and not self.met:
            self.take(candidates[end : end + _STRIDE])
            end = min(len(candidates), end + _STRIDE)
        self.missing = tuple(min(0, amount) for amount in self.missing)
        while end and not self.needs(candidates[end - 1]):
            end -= 1
            self.spare((candidates[end],))
        return end

    def shares(self, victims: Iterable[Instance]) -> tuple[Share, ...]:
        names = tuple(self._totals)
        kinds = Counter(map(self.kind, victims)) if names else {}
        freed = _total(kinds, partial(_held, self._stock, names), len(names))
        return tuple(
            Share(name, self._percentages[name], capacity, free, free + more)
            for (name, (capacity, free)), more in zip(self._totals.items(), freed, strict=True)
        )

    def _sum(self, instances: Sequence[Instance]) -> Sequence[Amount]:
        if len(instances) == 1:
            return self.vector(instances[0])
        return _total(Counter(map(self.kind, instances)), self._vector_of, len(self.classes))


def _total(kinds: Mapping[Any, int], vector_of: Callable[[Any], Vector], size: int) -> list[Amount]:
    total: list[Amount] = [0] * size
    for kind, count in kinds.items():
        for position, amount in enumerate(vector_of(kind)):
            total[position] += amount * count
    return total


def _held(
    stock: Stock, classes: Iterable[str], kind: Allocation | tuple[Allocation, Flavor]
) -> Vector:
    held: dict[str, Amount] = defaultdict(int)
    if isinstance(kind, tuple):
        kind, flavor = kind
        held[CPU_TIME] = flavor.cpu_time
    for provider, name, amount in kind:
        if not provider or stock.counts(provider):
            held[name] += amount
    return tuple(held[name] for name in classes)


def _missing(resource_class: str, target: Fraction, capacity: Amount, free: Amount) -> Amount:
    missing = target * capacity / 100 - free
    if missing <= 0 or not capacity:
        return 0
    return missing if resource_class == CPU_TIME else math.ceil(missing)
