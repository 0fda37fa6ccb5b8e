"""Chooses victims among ordered candidates."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from watcher_preemptible.engine.cloud import Instance
from watcher_preemptible.engine.fewest.search import fewest
from watcher_preemptible.engine.targets import Targets
from watcher_preemptible.engine.walk import walk

_priority = attrgetter("flavor.terms.priority")


@dataclass(frozen=True)
class Selection:
    victims: list[Instance]
    proven: bool = True
    """False when the search for the fewest ran out of work."""


def select(candidates: Sequence[Instance], targets: Targets, method: str) -> Selection:
    """Choose victims, in the candidates' order, and leave them taken in ``targets``.

    The walk comes first in either method. It lowers the targets that are out of reach, and its
    last victim is on the lowest priority level that suffices.
    """
    victims = walk(candidates, targets)
    if method != "fewest" or not victims:
        return Selection(victims)
    targets.spare(victims)
    allowed = candidates[: bisect_right(candidates, _priority(victims[-1]), key=_priority)]
    victims, proven = fewest(allowed, Targets(targets.headroom, targets.room), victims)
    targets.take(victims)
    return Selection(victims, proven)
