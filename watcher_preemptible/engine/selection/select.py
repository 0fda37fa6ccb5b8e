"""Chooses victims among ordered candidates."""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from watcher_preemptible.engine.candidates import without
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.fewest.search import fewest
from watcher_preemptible.engine.selection.fewest.set_search import SetSearch
from watcher_preemptible.engine.selection.preference import by_preference, needed_among
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.model.cloud import SOFT_DELETED_LEVEL, Instance

_level = attrgetter("level")


class Method(NamedTuple):
    name: str
    """A value of ``victim_selection``."""
    budget: Budget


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

    Preference comes first in either method. It finds what is within reach, and its last victim
    is on the lowest priority level that suffices.
    """
    if due:
        candidates = without(candidates, due)
        targets = targets.after(targets.headroom.usage.counted_parts(due))
    if targets.met:
        return Selection([*due], proven=True)
    tested = targets.fit if targets.fit and targets.fit.test else None
    if tested:
        # The best set for Placement is the best of all, if it passes. Mostly it does.
        untested = select(candidates, Targets(targets.headroom, tested.untested()), method)
        if tested.after(untested.victims).met:
            return Selection([*due, *untested.victims], untested.proven)
    victims, reach, fit = by_preference(candidates, targets)
    if method.name == "fewest" and victims:
        allowed = candidates[: bisect_right(candidates, victims[-1].level, key=_level)]
        if 0 < (end := bisect_right(allowed, SOFT_DELETED_LEVEL, key=_level)) < len(allowed):
            # Nobody misses a soft-deleted server, so only the others are to be few.
            rest = select(allowed[end:], reach, method, allowed[:end])
            return Selection(
                [*due, *needed_among(rest.victims, reach.after(rest.victims))], rest.proven
            )
        if len(allowed) > len(victims):
            victims, proven = (
                SetSearch(allowed, reach).improve(victims)
                if tested and reach.fit
                else fewest(allowed, reach, victims, method.budget)
            )
            return Selection([*due, *victims], proven)
    return Selection([*due, *victims], proven=True, fit=fit)
