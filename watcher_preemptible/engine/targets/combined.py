"""The percentages and the request, which must hold together."""

from collections.abc import Sequence
from typing import NamedTuple

from watcher_preemptible.engine.targets.headroom import Headroom
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.model.cloud import Instance


class Targets(NamedTuple):
    headroom: Headroom
    fit: RequestFit | None

    @property
    def met(self) -> bool:
        return self.headroom.met and (not self.fit or self.fit.met)

    def after(self, victims: Sequence[Instance]) -> "Targets":
        """Return the targets as they stand once the victims are gone."""
        return Targets(self.headroom.after(victims), self.fit and self.fit.after(victims))

    def reached_by(self, victims: Sequence[Instance]) -> "Targets":
        """Return as much of the targets as those victims meet: a whole request, or none of it."""
        parts = self.headroom.usage.counted_parts(victims)
        freed = map(min, self.headroom.missing, self.headroom.total(parts))
        serves_request = self.fit and self.fit.after(parts).met
        return Targets(self.headroom.asking(freed), self.fit if serves_request else None)
