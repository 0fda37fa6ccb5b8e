"""The exact search on one host: the gangs that make room for one more unit with the least harm."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from operator import add, sub, truediv

from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.fewest.one_host import OutOfWork
from watcher_preemptible.engine.selection.gangs.harm import Gangs, Harm
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.model.cloud import Instance

_STEP_WORK = 8
_GANG_WORK = 15
# One question to Nova's filters.
_TEST_WORK = 1000
# The search calls itself for each gang that it takes.
_MOST_GANGS = 400

NO_HARM = Harm(0, 0, 0, 0, 0)


@dataclass(slots=True)
class _Kind:
    """Gangs that differ only in what they would lose, the least first."""

    vector: tuple[int, ...]
    """What one frees in each of the host's slots."""
    victims: int
    levels: int
    kept_apart_in: str | None
    places: list[int]
    taken: int = 0


@dataclass(slots=True)
class _AtBest:
    """What a kind and all later ones can do for each class."""

    freed: Sequence[float]
    freed_per_victim: Sequence[float]
    loss_per_amount: Sequence[float]


class GangsOnHost:
    """Branch and bound over the kinds of gang. A gang costs all its members, wherever they are."""

    def __init__(
        self, gangs: Gangs, fit: RequestFit, host: str, places: Sequence[int], budget: Budget
    ) -> None:
        if len(places) > _MOST_GANGS or not budget.spend(_GANG_WORK * len(places)):
            raise OutOfWork
        self._gangs, self._fit, self._name, self._budget = gangs, fit, host, budget
        self._host = fit.hosts[host]
        self._wanted = [(self._host.units + 1) * amount for amount in fit.amounts]
        self._members = {p: [i for i in gangs.all[p] if i.host == host] for p in places}
        self._kinds = self._by_kind(places)
        self._at_best = self._bounds()
        self._to_beat = NO_HARM
        self._hit: list[str] = []
        self.found: tuple[Harm, list[int]] | None = None
        """The best set so far, also once the work has run out."""

    def run(self, to_beat: Harm, hit: Counter[str]) -> None:
        """Look for a set with less harm than that. Raises :class:`OutOfWork`.

        ``hit`` has how many members each group that is kept apart has lost already.
        """
        self._to_beat = to_beat
        groups = {kind.kept_apart_in for kind in self._kinds}
        self._hit = [group for group in groups if group for _ in range(hit[group])]
        self._branch(0, self._host.free, [], NO_HARM)

    def _branch(self, first: int, free: tuple[int, ...], chosen: list[int], harm: Harm) -> None:
        """Add one more gang to those that are chosen, of that kind or a later one."""
        lacking = list(map(sub, self._wanted, self._host.layout.totals(free)))
        if chosen and max(lacking) <= 0 and self._gains(free, chosen):
            self.found, self._to_beat = (harm, chosen), harm
            return
        for index in range(first, len(self._kinds)):
            if not self._budget.spend(_STEP_WORK):
                raise OutOfWork
            if not self._could_improve(harm, lacking, self._at_best[index]):
                return
            kind = self._kinds[index]
            if kind.taken == len(kind.places):
                continue
            place, group = kind.places[kind.taken], kind.kept_apart_in
            more = Harm(
                harm.second_members + (self._hit.count(group) if group else 0),
                harm.victims + kind.victims,
                harm.levels + kind.levels,
                round(harm.loss + self._gangs.losses[place], 6),
                harm.places + place,
            )
            if more < self._to_beat:
                kind.taken, hit_before = kind.taken + 1, self._hit
                self._hit = [*hit_before, group] if group else hit_before
                self._branch(index, tuple(map(add, free, kind.vector)), [*chosen, place], more)
                kind.taken, self._hit = kind.taken - 1, hit_before

    def _could_improve(self, harm: Harm, lacking: Sequence[float], at_best: _AtBest) -> bool:
        victims, loss = 1, 0.0
        for position, amount in enumerate(lacking):
            if amount > at_best.freed[position]:
                return False
            if amount > 0:
                victims = max(
                    victims, math.ceil(amount / at_best.freed_per_victim[position] - 1e-9)
                )
                loss = max(loss, amount * at_best.loss_per_amount[position] - 1e-6)
        least = harm.second_members, harm.victims + victims, harm.levels + victims, harm.loss + loss
        return least <= self._to_beat[:4]

    def _gains(self, free: tuple[int, ...], chosen: list[int]) -> bool:
        if sum(self._host.layout.fits(free)) <= self._host.units:
            return False
        if not self._fit.test:
            return True
        if not self._budget.spend(_TEST_WORK):
            raise OutOfWork
        going = [each for place in chosen for each in self._members[place]]
        return self._fit.units_without(self._name, going) > self._host.units

    def _by_kind(self, places: Sequence[int]) -> list[_Kind]:
        """Return the kinds, those that free the most for each victim first."""
        gangs, layout = self._gangs, self._host.layout
        alike: dict[tuple[tuple[int, ...], int, int, str | None, Hashable], list[int]]
        alike = defaultdict(list)
        for place in sorted(places, key=gangs.losses.__getitem__):
            members = self._members[place]
            vector = layout.freed((0,) * len(layout.slots), members)
            size, score = len(gangs.all[place]), gangs.level_score(place)
            alike[vector, size, score, gangs.apart.get(place), self._footprints(members)].append(
                place
            )
        kinds = [_Kind(*key[:4], places=some) for key, some in alike.items()]

        def freed_per_victim(kind: _Kind) -> float:
            return float(sum(map(truediv, layout.sums(kind.vector), self._wanted)) / kind.victims)

        return sorted(kinds, key=freed_per_victim, reverse=True)

    def _footprints(self, members: Sequence[Instance]) -> Hashable:
        return tuple(map(self._fit.footprint, members)) if self._fit.test else None

    def _bounds(self) -> list[_AtBest]:
        classes = len(self._wanted)
        later, bounds = _AtBest([0] * classes, [0] * classes, [math.inf] * classes), []
        for kind in reversed(self._kinds):
            sums, loss = self._host.layout.sums(kind.vector), self._gangs.losses[kind.places[0]]
            later = _AtBest(
                list(map(add, later.freed, [n * len(kind.places) for n in sums])),
                list(map(max, later.freed_per_victim, [n / kind.victims for n in sums])),
                list(map(min, later.loss_per_amount, [loss / n if n else math.inf for n in sums])),
            )
            bounds.append(later)
        return bounds[::-1]
