"""Chooses victims among ordered candidates."""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import NamedTuple

from watcher_preemptible.engine.candidates import in_order_of, without
from watcher_preemptible.engine.gangs import gangs_of, groups_hit_by, members_of, with_their_gangs
from watcher_preemptible.engine.lost_work import LostWork
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.fewest.search import fewest
from watcher_preemptible.engine.selection.fewest.set_search import SetSearch
from watcher_preemptible.engine.selection.gangs.choose import (
    apart_on_lower_levels,
    fewest_gangs,
    with_least_lost_work,
    without_avoidable_second_members,
)
from watcher_preemptible.engine.selection.gangs.walk import needed_gangs, walk, walk_in_order
from watcher_preemptible.engine.selection.preference import by_preference, needed_among
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.model.cloud import SOFT_DELETED_LEVEL, Instance

_level = attrgetter("level")


class Method(NamedTuple):
    name: str
    """A value of ``victim_selection``."""
    budget: Budget
    has_groups: bool = False
    """Whether any candidate is in a server group that its flavor has a rule for."""
    lost_work: LostWork | None = None
    """Given if ``fewest`` is to lose the least work on any host."""


class Selection(NamedTuple):
    victims: list[Instance]
    proven: bool
    """False when the search for the fewest ran out of work."""
    over_the_cap: Sequence[Instance] = ()
    fit: RequestFit | None = None
    """The request once the victims are gone, if that was worked out on the way."""


def select(
    candidates: list[Instance], targets: Targets, method: Method, due: Sequence[Instance] = ()
) -> Selection:
    """Return ``due``, then the victims that the targets still need, in the candidates' order.

    Those that go together with the due follow them at once.
    """
    if due:
        due = with_their_gangs(due, candidates) if method.has_groups else due
        candidates = without(candidates, due)
        targets = targets.after(targets.headroom.usage.counted_parts(due))
    if targets.met:
        return Selection([*due], proven=True)
    more = _select(candidates, targets, method, groups_hit_by(due) if method.has_groups else ())
    return more._replace(victims=[*due, *more.victims])


def still_needed(taken: list[Instance], targets: Targets, method: Method) -> list[Instance]:
    """Return those of them that the targets need. A gang is needed or spared whole."""
    if not method.has_groups:
        return needed_among(taken, targets.after(targets.headroom.usage.counted_parts(taken)))
    return in_order_of(taken, members_of(needed_gangs(gangs_of(taken), targets)))


def _select(
    candidates: list[Instance], targets: Targets, method: Method, hit: Collection[str]
) -> Selection:
    """Preference comes first in either method.

    It finds what is within reach, and its last victim is on the lowest level that suffices.
    """
    if targets.fit and targets.fit.test:
        # The best set for Placement is the best of all, if it passes. Mostly it does.
        for_placement = Targets(targets.headroom, targets.fit.untested())
        untested = (
            Selection([], proven=True)
            if for_placement.met
            else _select(candidates, for_placement, method, hit)
        )
        if targets.fit.after(untested.victims).met:
            return Selection(untested.victims, untested.proven)

    if method.has_groups:
        gangs = gangs_of(candidates)
        if method.name == "fewest":
            taken, reach = walk_in_order(gangs, targets)
        else:
            taken, reach = walk(gangs, targets, hit)
            taken = without_avoidable_second_members(gangs, reach, taken, hit, method.budget)
        walked = Selection(in_order_of(candidates, members_of(taken)), proven=True)
    else:
        victims, reach, fit = by_preference(candidates, targets)
        walked = Selection(victims, proven=True, fit=fit)
    if method.name != "fewest" or not walked.victims:
        return walked

    allowed = candidates[: bisect_right(candidates, walked.victims[-1].level, key=_level)]
    if method.has_groups and len(allowed) < len(candidates):
        # A gang is of its highest member's level.
        allowed = without(allowed, with_their_gangs(candidates[len(allowed) :], allowed))
    if 0 < (end := bisect_right(allowed, SOFT_DELETED_LEVEL, key=_level)) < len(allowed):
        # Nobody misses a soft-deleted server, so only the others are to be few.
        rest = Selection([], proven=True)
        if not (left := reach.after(allowed[:end])).met:
            rest = _select(allowed[end:], left, method, hit)
        return Selection(still_needed(allowed[:end] + rest.victims, reach, method), rest.proven)
    if len(allowed) == len(walked.victims):
        return walked
    return _fewest(allowed, reach, walked.victims, method, hit)


def _fewest(
    allowed: list[Instance],
    reach: Targets,
    known: list[Instance],
    method: Method,
    hit: Collection[str],
) -> Selection:
    """Improve on a set that meets the targets, with any candidate of its levels."""
    if method.has_groups:
        victims, proven = fewest_gangs(allowed, reach, known, hit, method.budget)
    elif reach.fit and reach.fit.test:
        victims, proven = SetSearch(allowed, reach).improve(known)
    else:
        victims, proven = fewest(allowed, reach, known, method.budget)
    if method.lost_work:
        victims = with_least_lost_work(allowed, reach, victims, hit, method.lost_work)
    if method.has_groups and (kept_apart := apart_on_lower_levels(allowed, reach, victims, hit)):
        return Selection(kept_apart, proven and len(kept_apart) <= len(victims))
    return Selection(victims, proven)
