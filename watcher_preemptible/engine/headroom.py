"""The percentage targets, and how far from them a set of victims leaves the cloud."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from operator import add, ge, sub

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
    """Tracks the classes that are short. ``need``, ``freed`` and vectors have one entry each."""

    def __init__(self, stock: Stock, percentages: Mapping[str, Fraction]) -> None:
        self._stock = stock
        self._percentages = percentages
        self._totals = {name: stock.totals(name) for name in percentages}
        missing = {
            name: _missing(name, percentages[name], *self._totals[name]) for name in percentages
        }
        self.classes = tuple(name for name, amount in missing.items() if amount)
        self.need: tuple[Amount, ...] = tuple(missing[name] for name in self.classes)
        self.freed: tuple[Amount, ...] = (0,) * len(self.classes)
        self._by_flavor = CPU_TIME in self.classes
        self._vectors: dict[Hashable, tuple[Amount, ...]] = {}

    @property
    def met(self) -> bool:
        return all(map(ge, self.freed, self.need))

    def vector(self, instance: Instance) -> tuple[Amount, ...]:
        """Return what an instance on a counted host frees of each short class."""
        key = (instance.allocation, instance.flavor) if self._by_flavor else instance.allocation
        if (vector := self._vectors.get(key)) is None:
            vector = tuple(_held(self._stock, instance, name) for name in self.classes)
            self._vectors[key] = vector
        return vector

    def take(self, instance: Instance) -> None:
        self.freed = tuple(map(add, self.freed, self.vector(instance)))

    def spare(self, instance: Instance) -> None:
        self.freed = tuple(map(sub, self.freed, self.vector(instance)))

    def settle(self) -> None:
        """Lower each target that is out of reach to what has been reached."""
        self.need = tuple(map(min, self.need, self.freed))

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
