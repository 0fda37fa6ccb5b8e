"""Reads the records through Watcher's API."""

import contextlib
from itertools import takewhile

from keystoneauth1.exceptions import EndpointNotFound

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json, reading
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.policy.pools import Pool
from watcher_preemptible.policy.reservations import Reservation
from watcher_preemptible.records.audits import (
    PREEMPTION_STRATEGY,
    REQUEST_STRATEGY,
    RESERVATION_STRATEGY,
    AuditRecord,
    pools_among,
    reservations_among,
)
from watcher_preemptible.records.changed_actions import changed_actions
from watcher_preemptible.records.model import ActionRecord, Stamp
from watcher_preemptible.records.pause import Pause, read_pause

_PREEMPTING = (PREEMPTION_STRATEGY, REQUEST_STRATEGY)


class ApiRecords:
    """The API cannot filter by time, so lists are read newest first, and only as far as needed."""

    def __init__(self, clients: Clients) -> None:
        self._watcher = clients.watcher
        #: Watcher takes milliseconds to show each row, and mostly few are wanted.
        self.first_page = 4

    def check(self) -> None:
        """Raise unless Watcher answers. The other methods pass over a missing one in silence."""
        with reading("Watcher"):
            self._watcher.call("GET", "/actions", limit=1)

    def actions_since(self, moment: float, stamp: Stamp = "updated_at") -> list[ActionRecord]:
        if stamp == "created_at":
            return list(map(ActionRecord.parse, self._created_since("actions", moment)))
        with reading("Watcher"), contextlib.suppress(EndpointNotFound):
            changed = changed_actions(self._watcher, moment, self.first_page)
            return list(map(ActionRecord.parse, changed))
        return []

    def audits_since(self, moment: float) -> list[AuditRecord]:
        audits = self._created_since("audits", moment)
        ours = [audit for audit in audits if audit.get("strategy_name") in _PREEMPTING]
        return [AuditRecord.parse(audit) for audit in reversed(ours)]

    def actions_of(self, plan_id: str) -> list[ActionRecord]:
        actions = self._watcher.each("actions", archived=True, action_plan_uuid=plan_id)
        with reading("Watcher"):
            return list(map(ActionRecord.parse, actions))

    def continuous(self, strategy: str = PREEMPTION_STRATEGY) -> list[AuditRecord]:
        with reading("Watcher"), contextlib.suppress(EndpointNotFound):
            standing = map(AuditRecord.parse, self._watcher.standing_audits(strategy=strategy))
            return [audit for audit in standing if audit.continuous]
        return []

    def pools(self, now: float) -> list[Pool]:
        return pools_among(self.continuous(), now)

    def reservations(self, now: float) -> list[Reservation]:
        return reservations_among(self.continuous(RESERVATION_STRATEGY), now)

    def pause(self) -> Pause | None:
        with reading("Watcher"), contextlib.suppress(EndpointNotFound):
            return read_pause(self._watcher)
        return None

    def _created_since(self, kind: str, moment: float) -> list[Json]:
        # Ids grow with the time of creation, and have an index.
        newest = self._watcher.each(
            kind, self.first_page, kind == "actions", sort_key="id", sort_dir="desc"
        )
        # A cloud without Watcher can still be previewed.
        with reading("Watcher"), contextlib.suppress(EndpointNotFound):
            return list(takewhile(lambda row: to_seconds(row["created_at"]) >= moment, newest))
        return []
