"""Watcher's recent actions, for a process that asks its API often."""

import math
from dataclasses import dataclass, field

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.clock import Clock
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.model import ActionRecord, Stamp

# Stamps are whole seconds, a row is saved a moment after its stamp, and clocks differ.
_USUAL_OVERLAP, _LONG_OVERLAP = 1, 15
_LONG_OVERLAP_EVERY = 60


@dataclass(frozen=True)
class _Known:
    since: float = math.inf
    by_id: dict[str, ActionRecord] = field(default_factory=dict)


class FollowedRecords(ApiRecords):
    """Asks only for the actions that have changed. It may be a moment behind, so it proposes."""

    def __init__(self, clients: Clients, clock: Clock) -> None:
        super().__init__(clients)
        self._clock, self._longest = clock, 0.0
        # Threads share it without a lock. Whichever writes last, it is whole as of its own read.
        self._known = _Known()
        self._long_overlap_due = clock.every(_LONG_OVERLAP_EVERY)

    def actions_since(self, moment: float, stamp: Stamp = "updated_at") -> list[ActionRecord]:
        if stamp != "updated_at":
            return super().actions_since(moment, stamp)
        now, known, start = self._clock.now(), self._known, moment
        if moment >= known.since:
            overlap = _LONG_OVERLAP if self._long_overlap_due() else _USUAL_OVERLAP
            newest = max((each.updated for each in known.by_id.values()), default=known.since)
            start = min(newest, now) - overlap
        changed = super().actions_since(start)
        self.first_page = min(len(changed) + 3, 20)  # The next read will find about as many.
        found = known.by_id | {each.id: each for each in changed}
        # It forgets what is older than anybody has asked for.
        self._longest = max(self._longest, now - moment + _LONG_OVERLAP)
        since = max(min(moment, known.since), now - self._longest)
        self._known = _Known(since, {key: r for key, r in found.items() if r.updated >= since})
        return [each for each in found.values() if each.updated >= moment]
