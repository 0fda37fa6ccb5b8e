"""Chooses victims among ordered candidates."""

from collections.abc import Sequence
from dataclasses import dataclass

from watcher_preemptible.engine.cloud import Instance
from watcher_preemptible.engine.targets import Targets


@dataclass(frozen=True)
class Selection:
    victims: list[Instance]
    proven: bool = True
    """False when the search for the fewest ran out of work."""


def select(candidates: Sequence[Instance], targets: Targets, method: str) -> Selection:
    """Choose victims, in the candidates' order, and leave them taken in ``targets``.

    Targets that are out of reach are settled first. Only the lowest priority levels that
    suffice are used, which the order already ensures for the walk.
    """
    return Selection(walk(candidates, targets), proven=method != "fewest")


def walk(candidates: Sequence[Instance], targets: Targets) -> list[Instance]:
    """Take candidates in order until the targets hold, then spare the needless, last first."""
    taken = []
    for instance in candidates:
        if targets.met:
            break
        targets.take((instance,))
        taken.append(instance)
    targets.settle()
    victims = []
    for instance in reversed(taken):
        targets.spare((instance,))
        if not targets.met:
            targets.take((instance,))
            victims.append(instance)
    return victims[::-1]
