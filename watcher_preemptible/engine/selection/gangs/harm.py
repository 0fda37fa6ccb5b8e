"""What taking each gang would cost, and the order in which the costs of sets are compared."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from watcher_preemptible.engine.gangs import Gang, count_second_members, level_of, members_of
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.model.cloud import Instance


class Harm(NamedTuple):
    """Of a set of gangs. Lower is better, and the fields are in the order in which they matter."""

    second_members: int
    """On the highest level that is needed."""
    victims: int
    levels: int
    """A score in which one victim outweighs any number on lower levels."""
    loss: float
    """The lost work, or else the waste."""
    places: int
    """The sum of the gangs' places in the order."""


class Gangs:
    """The gangs to choose from, in order. The searches name each by its place.

    ``work`` tells what a server would lose, if the least of that is wanted. The groups that are
    ``hit`` have lost a member to this plan already.
    """

    def __init__(
        self,
        gangs: Sequence[Gang],
        targets: Targets,
        hit: Collection[str],
        work: Callable[[Instance], float] | None = None,
    ) -> None:
        self.all, self.targets, self.hit, self.work = gangs, targets, hit, work

    @cached_property
    def members(self) -> list[Instance]:
        return members_of(self.all)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.fromiter(map(len, self.all), np.int64)

    @cached_property
    def wastes(self) -> np.ndarray:
        """Each gang's shares of all that is wanted, added up."""
        kinds = list(map(self.targets.headroom.kind, self.members))
        one_of_each = dict(zip(kinds, self.members, strict=True))
        waste_of = {kind: self._waste(each) for kind, each in one_of_each.items()}
        return self._sums(map(waste_of.__getitem__, kinds))

    @cached_property
    def losses(self) -> list[float]:
        return list(
            (self._sums(map(self.work, self.members)) if self.work else self.wastes).tolist()
        )

    @cached_property
    def apart(self) -> dict[int, str]:
        """By place, the group in which a server of the highest level is kept apart."""
        start = bisect_left(self.all, level_of(self.all[-1]), key=level_of)
        groups = map(attrgetter("kept_apart_in"), map(itemgetter(0), self.all[start:]))
        return {place: group for place, group in enumerate(groups, start) if group}

    @cached_property
    def level_scores(self) -> dict[int, int]:
        """What a victim of each level adds to ``Harm.levels``."""
        kinds = map(attrgetter("flavor", "on_own_host", "status"), self.members)
        one_of_each = dict(zip(kinds, self.members, strict=True))
        levels = sorted({each.level for each in one_of_each.values()})
        return {level: (len(self.members) + 1) ** rank for rank, level in enumerate(levels)}

    def level_score(self, place: int) -> int:
        if len(self.level_scores) == 1:
            return len(self.all[place])
        return sum(self.level_scores[each.level] for each in self.all[place])

    def places_of(self, victims: Iterable[Instance]) -> list[int]:
        """Return the gangs that have a member among those."""
        wanted = set(map(id, victims))
        is_wanted = self._sums(map(wanted.__contains__, map(id, self.members)))
        return list(np.flatnonzero(is_wanted).tolist())

    def harm(self, places: Collection[int]) -> Harm:
        kept_apart = [self.all[place][0] for place in places if place in self.apart]
        return Harm(
            count_second_members(kept_apart, self.hit),
            sum(len(self.all[place]) for place in places),
            sum(map(self.level_score, places)),
            round(sum(self.losses[place] for place in places), 6),
            sum(places),
        )

    def _sums(self, by_member: Iterable[float]) -> np.ndarray:
        """Add up the members' values, gang by gang."""
        return np.add.reduceat(np.fromiter(by_member, float), np.cumsum(self.sizes) - self.sizes)

    def _waste(self, instance: Instance) -> float:
        headroom, fit = self.targets
        shares = zip(headroom.vector(instance), headroom.missing, strict=True)
        waste = float(sum(freed / missing for freed, missing in shares if missing > 0))
        return waste + (fit.size(instance) if fit else 0)
