"""Watcher's recent actions, for a process that asks its API often."""

import math
from dataclasses import dataclass, field
from itertools import islice

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import reading
from watcher_preemptible.common.clock import Clock
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.model import ActionRecord, Stamp
from watcher_preemptible.records.plans import open_plans

# Stamps are whole seconds, a row is saved a moment after its stamp, and clocks differ.
_USUAL_OVERLAP, _LONG_OVERLAP = 1, 15
_LONG_OVERLAP_EVERY = 60
# Watcher takes about as long to show this many actions as to sort a year's.
_MOST_NEWEST = 20
# After its end, an action still gets notes while its notice is handed on or withdrawn.
_SETTLING_SECONDS = 60


@dataclass(frozen=True)
class _Known:
    since: float = math.inf
    by_id: dict[str, ActionRecord] = field(default_factory=dict)


@dataclass(frozen=True)
class _Unsettled:
    """The actions that can still change, among those that were created before a time."""

    before: float
    by_id: dict[str, ActionRecord]


class FollowedRecords(ApiRecords):
    """Asks only for the actions that have changed. It may be a moment behind, so it proposes.

    To list the latest changes, Watcher sorts every action that it has ever had. But mostly only
    the newest few can change at all, and those it finds by their ids.
    """

    def __init__(self, clients: Clients, clock: Clock) -> None:
        super().__init__(clients)
        self._clock, self._longest = clock, 0.0
        # Threads share both without a lock. Whichever writes last, it is whole as of its own read.
        self._known = _Known()
        self._unsettled: _Unsettled | None = None
        self._long_overlap_due = clock.every(_LONG_OVERLAP_EVERY)

    def find_unsettled(self) -> None:
        """Look through all plans for those that can still run. No boot should wait for this."""
        before, self._unsettled = self._clock.now() - _LONG_OVERLAP, None
        with reading("Watcher"):
            plans = list(islice(open_plans(self._watcher, math.inf), _MOST_NEWEST + 1))
        if self._known.since == math.inf or len(plans) > _MOST_NEWEST:
            return
        waiting = {each.id: each for plan in plans for each in self.actions_of(plan["uuid"])}
        lately = self.actions_since(before - _SETTLING_SECONDS)
        self._unsettled = _Unsettled(before, waiting | {each.id: each for each in lately})

    def actions_since(self, moment: float, stamp: Stamp = "updated_at") -> list[ActionRecord]:
        if stamp != "updated_at":
            return super().actions_since(moment, stamp)
        now, known = self._clock.now(), self._known
        if moment < known.since:
            changed = super().actions_since(moment)
        elif (newest_few := self._among_the_newest(now)) is not None:
            changed = newest_few
        else:
            overlap = _LONG_OVERLAP if self._long_overlap_due() else _USUAL_OVERLAP
            newest = max((each.updated for each in known.by_id.values()), default=known.since)
            changed = super().actions_since(min(newest, now) - overlap)
            self.first_page = min(len(changed) + 3, 20)  # The next read will find about as many.
        found = known.by_id | {each.id: each for each in changed}
        # It forgets what is older than anybody has asked for.
        self._longest = max(self._longest, now - moment + _LONG_OVERLAP)
        since = max(min(moment, known.since), now - self._longest)
        self._known = _Known(since, {key: r for key, r in found.items() if r.updated >= since})
        return [each for each in found.values() if each.updated >= moment]

    def _among_the_newest(self, now: float) -> list[ActionRecord] | None:
        """Return every action that can have changed, or ``None`` if that may be too many."""
        if not (unsettled := self._unsettled):
            return None
        since = min([unsettled.before, *(each.created for each in unsettled.by_id.values())])
        seen = (self._known.by_id | unsettled.by_id).values()
        if (count := sum(each.created >= since for each in seen)) > _MOST_NEWEST:
            return None
        self.first_page = count + 3
        newest = super().actions_since(int(since), "created_at")
        self._unsettled = _Unsettled(
            now - _LONG_OVERLAP, {each.id: each for each in newest if _can_change(each, now)}
        )
        return newest


def _can_change(record: ActionRecord, now: float) -> bool:
    if record.state in ("PENDING", "ONGOING", "CANCELLING"):
        return True
    is_tidy = record.inputs.tidied or record.state == "SUCCEEDED"
    return not is_tidy and record.updated >= now - _SETTLING_SECONDS
