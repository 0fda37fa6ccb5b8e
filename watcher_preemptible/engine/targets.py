"""The percentages and the request, which must hold together."""

from collections.abc import Sequence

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

    def take(self, instances: Sequence[Instance]) -> None:
        for part in self._parts:
            part.take(instances)

    def spare(self, instances: Sequence[Instance]) -> None:
        for part in self._parts:
            part.spare(instances)

    def spare_needless(self, taken: Sequence[Instance]) -> list[Instance]:
        """Spare, last first, each one without which the targets still hold. Return the rest."""
        headroom, room = self.headroom, self.room
        victims = []
        # Sparing only uses slack up, so a kind that the percentages need once is always needed.
        needed_kinds = set()
        for instance in reversed(taken):
            if headroom and ((kind := headroom.kind(instance)) in needed_kinds):
                victims.append(instance)
            elif headroom and headroom.needs(instance):
                needed_kinds.add(kind)
                victims.append(instance)
            elif room and room.needs(instance):
                victims.append(instance)
            else:
                self.spare((instance,))
        return victims[::-1]
