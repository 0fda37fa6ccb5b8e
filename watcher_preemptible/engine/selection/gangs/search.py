"""Tries methods in turn, until a set of gangs is proven to do the least harm."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from watcher_preemptible.engine.gangs import Gang, groups_hit_by, members_of
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.fewest.search import fewest
from watcher_preemptible.engine.selection.fewest.set_search import SetSearch
from watcher_preemptible.engine.selection.gangs.harm import Gangs
from watcher_preemptible.engine.selection.gangs.program import MOST_KINDS, GangProgram
from watcher_preemptible.engine.selection.gangs.unit_by_unit import UnitByUnit
from watcher_preemptible.engine.selection.gangs.walk import needed_gangs, walk
from watcher_preemptible.engine.selection.preference import by_preference
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.model.cloud import Instance

# Groups are rare while they leave this share of the candidates unentangled.
_RARE_GROUPS = 0.9


class _Attempt(NamedTuple):
    places: Sequence[int]
    """Its gangs. They may not meet every target."""
    bound: int = 0
    """No set that meets the targets has fewer victims."""
    is_optimal: bool = False
    """No set has fewer second members, or as few and fewer victims."""


class GangSearch:
    def __init__(self, gangs: Gangs, known: Sequence[Instance], budget: Budget) -> None:
        self._gangs, self._targets, self._budget = gangs, gangs.targets, budget
        self._best = gangs.places_of(known)
        self._harm = gangs.harm(self._best)

    def run(self) -> tuple[list[Gang], bool]:
        """Improve on the known set, which meets the targets. Also say if the result is proven."""
        bound, proven = 1, False
        for attempt in self._attempts():
            # No method is trusted: they relax the targets, and the solver computes in floats.
            is_sound = self._consider(attempt.places)
            bound = max(bound, attempt.bound)
            proven = not self._harm.second_members and self._harm.victims <= bound
            if is_sound and attempt.is_optimal:
                proven = True
                break
            # The search for the least work starts from a set that is small enough already.
            if proven and not self._gangs.work:
                break
        return [self._gangs.all[place] for place in self._best], proven

    def _attempts(self) -> Iterator[_Attempt]:
        """Yield the cheaper ones first. On a large cloud, one may meet the bound of another."""
        gangs, (headroom, fit) = self._gangs, self._targets
        lacks_one_unit = bool(fit and headroom.met and fit.need - fit.fits == 1)
        if lacks_one_unit:
            yield self._unit_by_unit()
        if gangs.work:  # Only the program weighs work exactly.
            yield self._by_program(range(len(gangs.all)), keeps_apart=True)
        yield from self._relaxations()
        if not gangs.work:
            yield self._by_program(range(len(gangs.all)), keeps_apart=True)
        if fit and not lacks_one_unit:
            yield _Attempt(self._topped_up(self._unit_by_unit().places))
        if not headroom.met:
            yield _Attempt(self._topped_up([]))
        if fit and self._harm.second_members:
            walked, _reach = walk(gangs.all, self._targets, gangs.hit)
            yield _Attempt(gangs.places_of(members_of(walked)))

    def _relaxations(self) -> Iterator[_Attempt]:
        """Yield what the searches find that know nothing of groups."""
        gangs, unentangled = self._gangs, self._unentangled()
        if not self._targets.fit and self._members_are_alike():
            yield self._relaxed(unentangled)
            return
        # Among many groups, a request's fewest victims are hardly ever whole gangs.
        candidates = len(gangs.members)
        are_many = candidates > MOST_KINDS and len(unentangled) < _RARE_GROUPS * candidates
        if self._targets.fit and are_many:
            return
        # Groups only add victims, so this gives a bound.
        yield self._relaxed(range(len(gangs.all)))
        if len(unentangled) < len(gangs.all):
            yield _Attempt(self._relaxed(unentangled).places)

    def _consider(self, places: Sequence[int]) -> bool:
        """Keep those gangs, less the needless, if that is better. Return whether they suffice."""
        gangs, targets = self._gangs, self._targets
        taken = [gangs.all[place] for place in sorted(places)]
        gone = targets.headroom.usage.counted_parts(members_of(taken))
        if not (taken and targets.after(gone).met):
            return False
        needed = gangs.places_of(members_of(needed_gangs(taken, targets)))
        if (harm := gangs.harm(needed)) < self._harm:
            self._best, self._harm = needed, harm
        return True

    def _unit_by_unit(self) -> _Attempt:
        assert self._targets.fit
        with self._budget.keeping(1 / 2):
            search = UnitByUnit(self._gangs, self._targets.fit, self._budget)
            places, is_exact = search.run(self._harm)
        return _Attempt(places or self._best, is_optimal=is_exact)

    def _by_program(self, places: Sequence[int], keeps_apart: bool) -> _Attempt:
        if self._targets.fit and self._targets.fit.test:  # It cannot ask Nova.
            return _Attempt([])
        if keeps_apart and len(set(self._gangs.apart.values())) > MOST_KINDS:
            return _Attempt([])
        # To do without a second member may take any number of others.
        enough = len(places) if self._harm.second_members else self._harm.victims
        program = GangProgram(self._gangs, places, enough, keeps_apart)
        taken, solution = program.solve(self._budget)
        is_whole_problem = keeps_apart or not self._gangs.apart
        return _Attempt(taken, solution.bound, solution.is_optimal and is_whole_problem)

    def _relaxed(self, places: Sequence[int]) -> _Attempt:
        """Search among those gangs as if none were kept apart. For a request, split them too."""
        gangs, targets = self._gangs, self._targets
        if not targets.fit and any(len(gangs.all[place]) > 1 for place in places):
            return self._by_program(places, keeps_apart=False)
        candidates = targets.headroom.usage.on_hosts(members_of(gangs.all[p] for p in places))
        if gangs.work:  # Of those that are alike, the searches take the first.
            candidates.sort(key=gangs.work)
        if len(gangs.level_scores) > 1:
            candidates.sort(key=attrgetter("level"))
        known = by_preference(candidates, targets)[0]
        if not targets.after(known).met:
            return _Attempt([])
        losses = list(map(gangs.work, candidates)) if gangs.work else []
        with self._budget.keeping(1 / 2):
            victims, proven = (
                SetSearch(candidates, targets).improve(known)
                if targets.fit and targets.fit.test
                else fewest(candidates, targets, known, self._budget, losses)
            )
        return _Attempt(gangs.places_of(victims), len(victims) if proven else 0)

    def _unentangled(self) -> list[int]:
        """Return gangs among which ``_relaxed`` cannot err: of a group kept apart, its largest."""
        gangs = self._gangs
        is_kept = gangs.sizes == 1 if self._targets.fit else gangs.sizes > 0
        members = np.fromiter(gangs.apart, np.int64)
        is_kept[members] = False
        smallest_first = members[np.lexsort((-members, gangs.wastes[members]))].tolist()
        largest = dict(zip(map(gangs.apart.get, smallest_first), smallest_first, strict=True))
        is_kept[[place for group, place in largest.items() if group not in gangs.hit]] = True
        return list(np.flatnonzero(is_kept).tolist())

    def _members_are_alike(self) -> bool:
        """Return whether, in each group that is kept apart, any member frees the same."""
        gangs = self._gangs
        members = (gangs.all[place][0] for place in gangs.apart)
        kinds = zip(gangs.apart.values(), map(self._targets.headroom.kind, members), strict=True)
        return len(set(kinds)) == len(set(gangs.apart.values()))

    def _topped_up(self, places: Sequence[int]) -> list[int]:
        """Add to those gangs what the targets still need, the largest servers first."""
        gangs, targets = self._gangs, self._targets
        taken = members_of(gangs.all[place] for place in places)
        headroom, fit = targets.after(targets.headroom.usage.counted_parts(taken))
        left = Targets(headroom, None if fit and fit.met else fit)
        if left.met:
            return list(places)
        largest_first = np.argsort(-gangs.wastes / gangs.sizes, kind="stable")
        others = largest_first[~np.isin(largest_first, places)].tolist()
        hit = groups_hit_by(taken).union(gangs.hit)
        more, _reach = walk([gangs.all[place] for place in others], left, hit)
        return [*places, *gangs.places_of(members_of(more))]
