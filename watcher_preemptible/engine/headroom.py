"""The percentage targets, and how far from them a set of victims leaves the cloud."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate
from operator import add, attrgetter, itemgetter, sub

from watcher_preemptible.engine.cloud import Instance
from watcher_preemptible.engine.cpu_time import CPU_TIME
from watcher_preemptible.engine.stock import Amount, Stock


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
    """Tracks the classes that are short. ``missing`` and vectors have one entry each."""

    def __init__(self, stock: Stock, percentages: Mapping[str, Fraction]) -> None:
        self._stock = stock
        self._percentages = percentages
        self._totals = {name: stock.totals(name) for name in percentages}
        missing = {
            name: _missing(name, percentages[name], *self._totals[name]) for name in percentages
        }
        self.classes = tuple(name for name, amount in missing.items() if amount)
        self.missing: tuple[Amount, ...] = tuple(missing[name] for name in self.classes)
        """What is still to be freed. It is negative once more than enough is taken."""
        by_flavor = CPU_TIME in self.classes
        self._key = attrgetter("allocation", "flavor") if by_flavor else attrgetter("allocation")
        self._vectors: dict[Hashable, tuple[Amount, ...]] = {}

    @property
    def met(self) -> bool:
        return all(amount <= 0 for amount in self.missing)

    def keys(self, instances: Iterable[Instance]) -> Iterator[Hashable]:
        """Yield a value for each instance, which is equal for those that free the same."""
        return map(self._key, instances)

    def vector(self, instance: Instance) -> tuple[Amount, ...]:
        """Return what an instance on a counted host frees of each short class."""
        key = self._key(instance)
        if (vector := self._vectors.get(key)) is None:
            vector = tuple(_held(self._stock, instance, name) for name in self.classes)
            self._vectors[key] = vector
        return vector

    def take(self, instances: Sequence[Instance]) -> None:
        self.missing = tuple(map(sub, self.missing, self._sum(instances)))

    def spare(self, instances: Sequence[Instance]) -> None:
        self.missing = tuple(map(add, self.missing, self._sum(instances)))

    def needs(self, taken: Instance) -> bool:
        """Say whether a target would be missed without this instance."""
        return max(map(add, self.missing, self.vector(taken))) > 0

    def reach(self, candidates: Sequence[Instance]) -> int:
        """Return how many of the first candidates meet the targets.

        A target that is out of reach is lowered to what all of them would reach.
        """
        self.missing = tuple(map(min, self.missing, self._sum(candidates)))
        vectors = list(map(self._vectors.__getitem__, self.keys(candidates)))
        return max(
            bisect_left(list(accumulate(map(itemgetter(position), vectors), initial=0)), missing)
            for position, missing in enumerate(self.missing)
        )

    def _sum(self, instances: Sequence[Instance]) -> Sequence[Amount]:
        if len(instances) == 1:
            return self.vector(instances[0])
        keys = list(self.keys(instances))
        examples = dict(zip(keys, instances, strict=True))
        total: list[Amount] = [0] * len(self.classes)
        for key, count in Counter(keys).items():
            for position, amount in enumerate(self.vector(examples[key])):
                total[position] += amount * count
        return total

    def shares(self, stock_after: Stock) -> tuple[Share, ...]:
        return tuple(
            Share(name, self._percentages[name], capacity, free, stock_after.totals(name)[1])
            for name, (capacity, free) in self._totals.items()
        )


def _held(stock: Stock, instance: Instance, resource_class: str) -> Amount:
    if resource_class == CPU_TIME:
        return instance.flavor.cpu_time
    return sum(
        amount
        for provider, name, amount in instance.allocation
        if name == resource_class and (not provider or stock.counts(provider))
    )


def _missing(resource_class: str, target: Fraction, capacity: Amount, free: Amount) -> Amount:
    missing = target * capacity / 100 - free
    if missing <= 0 or not capacity:
        return 0
    return missing if resource_class == CPU_TIME else math.ceil(missing)
