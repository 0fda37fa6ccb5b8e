"""The exact search on one host: the most room that a given number of victims can make."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import add, floordiv

from watcher_preemptible.engine.targets.request_fit import HostFit

# More kinds of instance than this on one host are left to the solver.
MAX_SHAPES = 200


class OutOfWork(Exception):
    """The search has used up its steps."""


@dataclass(frozen=True, slots=True)
class Shape:
    """A host's candidates that hold the same of what the request needs, in preference order."""

    vector: tuple[int, ...]
    ranks: list[int]
    weights: list[float]


class HostSearch:
    """Branch and bound over how many to take of each shape.

    ``gain`` is exact. Its ``ranks`` are the lightest that were seen within ``lean_steps``.
    """

    def __init__(self, host: HostFit, shapes: Sequence[Shape], steps: int, lean_steps: int):
        if len(shapes) > MAX_SHAPES:
            raise OutOfWork
        self._host = host
        self._shapes = sorted(shapes, key=lambda shape: -shape.weights[0])
        self._lean_until = steps - lean_steps
        self._most_freed: dict[int, list[tuple[int, ...]]] = {}
        self._ceiling = 0
        self.steps = steps
        self.gain = 0
        self.weight = 0.0
        self.ranks: list[int] = []

    def run(self, victims: int, ceiling: int) -> None:
        """Search among sets of ``victims``. A gain above ``ceiling`` is worth no more."""
        self._ceiling = ceiling
        self._branch(0, victims, self._host.free, [], 0.0)

    def _branch(
        self, first: int, left: int, free: tuple[int, ...], ranks: list[int], weight: float
    ) -> None:
        for index in range(first, len(self._shapes)):
            self.steps -= 1
            if self.steps < 0:
                raise OutOfWork
            if not self._could_improve(self._bound(index, left, free), weight):
                return
            shape = self._shapes[index]
            for count in range(min(left, len(shape.ranks)), 0, -1):
                after = tuple(
                    [was + count * held for was, held in zip(free, shape.vector, strict=True)]
                )
                taken = ranks + shape.ranks[:count]
                heavier = weight + sum(shape.weights[:count])
                if count < left:
                    self._branch(index + 1, left - count, after, taken, heavier)
                    continue
                gain = self._gain(sum(self._host.layout.fits(after)))
                if self._could_improve(gain, heavier):
                    self.gain, self.weight, self.ranks = gain, heavier, taken

    def _could_improve(self, gain: int, weight: float) -> bool:
        if gain == self.gain:
            return weight < self.weight and self.steps > self._lean_until
        return gain > self.gain

    def _gain(self, fits: int) -> int:
        return min(self._ceiling, fits - self._host.alone - self._host.pooled)

    def _bound(self, first: int, left: int, free: tuple[int, ...]) -> int:
        """Return the gain if, in each class, the largest of the remaining candidates went."""
        layout = self._host.layout
        if first not in self._most_freed:
            held = [layout.sums(each.vector) for each in self._shapes[first:] for _ in each.ranks]
            columns = (sorted(column, reverse=True) for column in zip(*held, strict=True))
            self._most_freed[first] = list(zip(*map(accumulate, columns), strict=True))
        if left > len(self._most_freed[first]):
            return -1
        totals = map(add, layout.totals(free), self._most_freed[first][left - 1])
        return self._gain(min(layout.limit, *map(floordiv, totals, layout.amounts)))
