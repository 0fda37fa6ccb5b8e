"""The percentages and the request, which must hold together."""

from collections.abc import Iterable

from watcher_preemptible.engine.cloud import Instance
from watcher_preemptible.engine.headroom import Headroom
from watcher_preemptible.engine.room import Room


class Targets:
    """Only the targets that are unmet at the start are tracked; taking cannot undo the rest."""

    def __init__(self, headroom: Headroom | None, room: Room | None) -> None:
        self.headroom = headroom if headroom and not headroom.met else None
        self.room = room if room and not room.met else None
        self._parts = [part for part in (self.headroom, self.room) if part]

    @property
    def met(self) -> bool:
        return all(part.met for part in self._parts)

    def take(self, instances: Iterable[Instance]) -> None:
        for instance in instances:
            for part in self._parts:
                part.take(instance)

    def spare(self, instances: Iterable[Instance]) -> None:
        for instance in instances:
            for part in self._parts:
                part.spare(instance)

    def settle(self) -> None:
        """Ask no more than what is taken now can give."""
        for part in self._parts:
            part.settle()
