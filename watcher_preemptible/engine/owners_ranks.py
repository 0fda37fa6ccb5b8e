"""Trades an owner's victims for others of its servers that it would rather lose.

That happens once everything else is chosen, and only where every other victim and move is still
needed. So a rank changes nothing for another project.
"""

import math
from collections import defaultdict
from collections.abc import Hashable
from operator import attrgetter

from watcher_preemptible.engine.candidates import in_order_of, notice_owed, without
from watcher_preemptible.engine.gangs import (
    Gang,
    count_second_members,
    gangs_of,
    groups_hit_by,
    members_of,
)
from watcher_preemptible.engine.moving.plan import needed_moves
from watcher_preemptible.engine.selection.cap import VictimLimits
from watcher_preemptible.engine.selection.gangs.walk import needed_gangs, walk
from watcher_preemptible.engine.selection.problem import Choice, Problem
from watcher_preemptible.engine.selection.select import Selection
from watcher_preemptible.model.cloud import Instance
from watcher_preemptible.policy.in_force import TermsInForce

# How many sets of lower ranks are tried for each of an owner's flavors.
_TRIES = 8


def by_owners_ranks(problem: Problem, choice: Choice) -> Choice:
    """Return the choice with each owner's lowest ranks, as far as those serve as well."""
    selection = choice.selection
    if not (selection.victims and any(map(attrgetter("rank"), choice.candidates))):
        return choice
    trade = _Trade(problem, choice)
    for peers in trade.peers():
        trade.improve(peers)
    held_back = without(list(selection.over_the_cap), trade.victims)
    if selection.over_the_cap:  # A limit holds back as many as before.
        spared = without(selection.victims, trade.victims)
        held_back = [*held_back, *spared][: len(selection.over_the_cap)]
    victims = in_order_of(choice.candidates, trade.victims)
    return choice._replace(selection=Selection(victims, selection.proven, held_back))


def rank_of(gang: Gang) -> float:
    """A gang is as dear to its owner as its dearest member."""
    return max(each.rank for each in gang)


class _Trade:
    def __init__(self, problem: Problem, choice: Choice) -> None:
        self.victims, self._choice = choice.selection.victims, choice
        self._limits = VictimLimits(problem.cloud, problem.parameters)
        self._terms_on = TermsInForce(problem.cloud, problem.parameters).on
        self._reach = choice.targets.reached_by(self.victims)
        self._counted_parts = choice.targets.headroom.usage.counted_parts

    def peers(self) -> list[list[Gang]]:
        """Return the sets of gangs that may stand in for each other, where their ranks differ."""
        ranking = {each.project_id for each in self._choice.candidates if each.rank}
        ranking &= {each.project_id for each in self.victims} - {None}
        ids = {each.id for each in self.victims}
        alike: dict[Hashable, list[Gang]] = defaultdict(list)
        for gang in gangs_of(self._choice.candidates):
            if gang[0].project_id not in ranking or len({each.project_id for each in gang}) > 1:
                continue
            is_due = any(each.id in self._choice.causes for each in gang)
            is_split = len({each.id in ids for each in gang}) > 1
            if not (is_due or is_split):
                alike[tuple(sorted(map(self._likeness, gang)))].append(gang)
        return [some for some in alike.values() if len(set(map(rank_of, some))) > 1]

    def improve(self, peers: list[Gang]) -> None:
        """Choose anew among those, the lowest ranks first, while all other victims stay."""
        ids = {each.id for each in self.victims}
        taken = [gang for gang in peers if gang[0].id in ids]
        highest = max(map(rank_of, taken), default=-math.inf)
        lower = [gang for gang in peers if gang[0].id not in ids and rank_of(gang) < highest]
        if not lower:
            return
        others = without(self.victims, members_of(taken))
        left, hit = self._reach.after(self._counted_parts(others)), groups_hit_by(others)
        for _try in range(_TRIES):
            # The sort is stable, so among equal ranks the present victims stay.
            proposed, _reach = walk(sorted([*taken, *lower], key=rank_of), left, hit)
            if not (newcomers := [gang for gang in proposed if gang[0].id not in ids]):
                return
            if self._is_as_good(victims := [*others, *members_of(proposed)]):
                self.victims = victims
                return
            lower = [gang for gang in lower if gang is not newcomers[-1]]

    def _likeness(self, instance: Instance) -> tuple[str | None, str, int, int]:
        # A longer notice would keep the other victims, and a boot, waiting.
        notice = notice_owed(instance, self._terms_on(instance.host))
        return instance.project_id, instance.flavor.name, instance.level, notice

    def _is_as_good(self, victims: list[Instance]) -> bool:
        """Return whether they are no more, are allowed, and leave nobody needless."""
        if len(victims) > len(self.victims) or not self._limits.allow(victims):
            return False
        if count_second_members(victims) > count_second_members(self.victims):
            return False
        gangs, due = gangs_of(victims), self._choice.causes
        fixed = members_of(gang for gang in gangs if any(each.id in due for each in gang))
        free = [gang for gang in gangs if not any(each.id in due for each in gang)]
        if len(needed_gangs(free, self._reach.after(self._counted_parts(fixed)))) < len(free):
            return False
        moves, fit = self._choice.moves, self._choice.targets.fit
        return not (moves and fit) or len(needed_moves(moves, fit.after(victims))) == len(moves)
