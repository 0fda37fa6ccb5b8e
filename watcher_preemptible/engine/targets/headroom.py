"""The percentage targets, and how far from them a set of victims leaves the cloud."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from fractions import Fraction
from operator import attrgetter, sub

from watcher_preemptible.engine.targets.usage import Amount, Usage
from watcher_preemptible.model.cloud import Instance
from watcher_preemptible.model.cpu_time import CPU_TIME

Vector = tuple[Amount, ...]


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
        missing = self.target * self.capacity / 100 - self.free_after
        if missing <= 0 or not self.capacity:
            return 0
        return missing if self.resource_class == CPU_TIME else math.ceil(missing)

    def percentage(self, free: Amount) -> float:
        return float(free * 100 / self.capacity) if self.capacity else 100.0


class Headroom:
    """The classes that are short; it never changes. Vectors have one entry for each.

    It takes instances to be on counted hosts: see :meth:`Usage.counted_parts`.
    """

    def __init__(self, usage: Usage, percentages: Mapping[str, Fraction]) -> None:
        self.usage = usage
        self._totals = [(name, share, *usage.totals(name)) for name, share in percentages.items()]
        self.kind = attrgetter("allocation", *(["flavor"] if CPU_TIME in percentages else []))
        """Gives equal values for instances that free the same."""
        short = {each.resource_class: n for each in self.shares(()) if (n := each.shortfall)}
        self.classes = tuple(short)
        self.missing: Vector = tuple(short.values())
        """What is still to be freed. It is negative once more than enough is taken."""
        self._vectors: dict[Hashable, Vector] = {}

    @property
    def met(self) -> bool:
        return max(self.missing, default=0) <= 0

    def vector(self, instance: Instance) -> Vector:
        """Return what an instance frees of each short class."""
        if (vector := self._vectors.get(kind := self.kind(instance))) is None:
            vector = self._vectors[kind] = self.total([instance])
        return vector

    def total(self, instances: Iterable[Instance]) -> Vector:
        """Return the sum of the instances' vectors."""
        return tuple(map(self._freed(instances).__getitem__, self.classes)) if self.classes else ()

    def asking(self, missing: Iterable[Amount]) -> "Headroom":
        """Return a target of other amounts in the same classes."""
        other = copy(self)
        other.missing = tuple(missing)
        return other

    def after(self, victims: Iterable[Instance]) -> "Headroom":
        return self.asking(map(sub, self.missing, self.total(victims)))

    def shares(self, victims: Iterable[Instance]) -> tuple[Share, ...]:
        freed = self._freed(victims if self._totals else ())
        return tuple(
            Share(name, share, capacity, free, free + freed[name])
            for name, share, capacity, free in self._totals
        )

    def _freed(self, instances: Iterable[Instance]) -> dict[str, Amount]:
        freed: dict[str, Amount] = defaultdict(int)
        # Adding up many instances by kind is much quicker than adding them one at a time.
        for kind, count in Counter(map(self.kind, instances)).items():
            if isinstance(kind, tuple):
                kind, flavor = kind
                freed[CPU_TIME] += flavor.cpu_time * count
            for provider, name, amount in kind:
                if not provider or self.usage.counts(provider):
                    freed[name] += amount * count
        return freed
