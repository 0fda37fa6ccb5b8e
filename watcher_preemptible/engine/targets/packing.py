"""How many servers fit on a host whose request groups compete for its providers."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# A search that takes more steps than these finds no room. Only many unlike groups get there.
MAX_STEPS = 20_000

Draw = tuple[tuple[int, int], ...]
"""What one group takes from one provider, as positions among the host's slots, and amounts."""


class Group(NamedTuple):
    draws: tuple[tuple[str, Draw], ...]
    """The providers that could serve it."""
    isolated: bool


class Packing:
    """Places all servers' groups at once, provider by provider.

    Isolation needs no look at single servers: if no provider serves more isolated groups than
    there are servers, they can be dealt out so that no server has two on one (König's theorem).
    """

    def __init__(self, groups: Sequence[Group]) -> None:
        alike = Counter(groups)
        self._per_server = tuple(alike.values())
        self._isolated = [group.isolated for group in alike]
        self._draws = [
            [dict(group.draws).get(provider) for group in alike]
            for provider in dict.fromkeys(name for group in alike for name, _draw in group.draws)
        ]
        self._counts: dict[tuple[tuple[int, ...], int], int] = {}

    def count(self, free: Sequence[int], most: int) -> int:
        if (key := (tuple(free), most)) not in self._counts:
            sizes = range(1, most + 1)
            self._counts[key] = bisect_left(sizes, True, key=lambda n: not self.after(free, n))
        return self._counts[key]

    def after(self, free: Sequence[int], servers: int) -> tuple[int, ...] | None:
        """Return what is free once that many servers are placed, if they can be."""
        failed: set[tuple[int, tuple[int, ...]]] = set()
        room = [
            [self._most(kind, draw, free, servers) for kind, draw in enumerate(draws)]
            for draws in self._draws
        ]
        steps = 0

        def place(
            first: int, left: tuple[int, ...], free: tuple[int, ...]
        ) -> tuple[int, ...] | None:
            nonlocal steps
            if not any(left):
                return free
            if (first, left) in failed or any(
                wanted > sum(each[kind] for each in room[first:])
                for kind, wanted in enumerate(left)
            ):
                return None
            for rest, after in self._fillings(self._draws[first], left, free, servers):
                if (steps := steps + 1) > MAX_STEPS:
                    break
                if found := place(first + 1, rest, after):
                    return found
            failed.add((first, left))
            return None

        return place(0, tuple(each * servers for each in self._per_server), tuple(free))

    def _most(self, kind: int, draw: Draw | None, free: Sequence[int], isolated: int) -> int:
        if not draw:
            return 0
        most = max(0, min(free[position] // amount for position, amount in draw))
        return min(most, isolated) if self._isolated[kind] else most

    def _fillings(
        self,
        draws: Sequence[Draw | None],
        left: tuple[int, ...],
        free: tuple[int, ...],
        isolated: int,
        kind: int = 0,
    ) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
        """Yield the groups that remain and what is free, for each way to fill one provider."""
        if kind == len(left):
            yield left, free
            return
        most = min(left[kind], self._most(kind, draws[kind], free, isolated))
        # Taking fewer can only help a later kind that this provider serves too.
        for count in range(most, -1, -1) if any(draws[kind + 1 :]) else [most]:
            after = list(free)
            for position, amount in draws[kind] or ():
                after[position] -= count * amount
            rest = (*left[:kind], left[kind] - count, *left[kind + 1 :])
            still = isolated - count * self._isolated[kind]
            yield from self._fillings(draws, rest, tuple(after), still, kind + 1)
