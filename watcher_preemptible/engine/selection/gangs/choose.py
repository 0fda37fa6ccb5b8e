"""Improves on what the walk has taken. ``hit`` are the groups that have lost a member already."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from operator import attrgetter

from watcher_preemptible.engine.candidates import in_order_of, without
from watcher_preemptible.engine.gangs import (
    Gang,
    count_second_members,
    gangs_of,
    groups_hit_by,
    level_of,
    members_of,
)
from watcher_preemptible.engine.lost_work import LostWork
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.gangs.harm import Gangs
from watcher_preemptible.engine.selection.gangs.program import MOST_KINDS
from watcher_preemptible.engine.selection.gangs.search import GangSearch
from watcher_preemptible.engine.selection.gangs.walk import needed_gangs, walk
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.model.cloud import Instance

# The search for the least lost work may take one part in this many of a decision's, on top of it.
_LOST_WORK_SHARE = 2


def fewest_gangs(
    allowed: list[Instance],
    reach: Targets,
    known: list[Instance],
    hit: Collection[str],
    budget: Budget,
) -> tuple[list[Instance], bool]:
    """Return the set with the least harm, and whether that is proven."""
    taken, proven = GangSearch(Gangs(gangs_of(allowed), reach, hit), known, budget).run()
    return in_order_of(allowed, members_of(taken)), proven


def with_least_lost_work(
    allowed: list[Instance],
    reach: Targets,
    victims: list[Instance],
    hit: Collection[str],
    lost_work: LostWork,
) -> list[Instance]:
    """Return the set that loses the least work, of those that are as good in all else.

    Only pools that ask for it trade victims, so that any other keeps its own preference.
    """
    if not any(each.host in lost_work.hosts for each in victims):
        return victims
    ids = {each.id for each in victims}
    gangs = [
        gang
        for gang in gangs_of(allowed)
        if gang[0].id in ids or any(each.host in lost_work.hosts for each in gang)
    ]
    by_work = Gangs(gangs, reach, hit, lost_work.of)
    taken, _proven = GangSearch(by_work, victims, Budget(_LOST_WORK_SHARE)).run()
    return in_order_of(allowed, members_of(taken))


def without_avoidable_second_members(
    gangs: Sequence[Gang], reach: Targets, taken: list[Gang], hit: Collection[str], budget: Budget
) -> list[Gang]:
    """Return the walk's gangs, or those of another walk that has fewer second members.

    Which member of a group goes first can decide whether a second one is needed.
    """
    if not (seconds := count_second_members(members_of(taken), hit)):
        return taken
    allowed = gangs[: bisect_right(gangs, level_of(taken[-1]), key=level_of)]
    # Among many, a second walk has done all that a search could do in reasonable time.
    is_one_server = bool(reach.fit and reach.fit.need == 1)
    if len(allowed) == len(taken) or not (is_one_server or len(allowed) <= MOST_KINDS):
        return taken
    choices = Gangs(allowed, reach, hit)
    found, _proven = GangSearch(choices, members_of(taken), budget).run()
    others = choices.apart.keys() - set(choices.places_of(members_of(found)))
    again, _reach = walk([gang for n, gang in enumerate(allowed) if n not in others], reach, hit)
    return again if count_second_members(members_of(again), hit) < seconds else taken


def apart_on_lower_levels(
    allowed: list[Instance], reach: Targets, victims: list[Instance], hit: Collection[str]
) -> list[Instance] | None:
    """Return a set with fewer second members below the highest level, if a walk finds one.

    The search for the fewest counts none of those, or it would take more of a higher level.
    """
    top_level = victims[-1].level
    lower_victims = victims[: bisect_left(victims, top_level, key=attrgetter("level"))]
    if not count_second_members(lower_victims, hit):
        return None
    kept = [gang for gang in gangs_of(victims) if level_of(gang) == top_level]
    lower = [
        gang for gang in gangs_of(without(allowed, members_of(kept))) if level_of(gang) < top_level
    ]
    left = reach.after(reach.headroom.usage.counted_parts(members_of(kept)))
    others, _reach = walk(lower, left, {*hit, *groups_hit_by(members_of(kept))})
    found = in_order_of(allowed, members_of(needed_gangs([*others, *kept], reach)))
    return found if count_second_members(found, hit) < count_second_members(victims, hit) else None
