"""What recent actions mean for the next decision."""

from collections.abc import Iterable
from dataclasses import dataclass

from watcher_preemptible.engine.flavor import DELETE
from watcher_preemptible.records.model import RESUME_TYPE, ActionRecord

HOUR = 3600


@dataclass(frozen=True)
class Activity:
    records: list[ActionRecord]
    now: float
    delete_timeout: int
    shelve_timeout: int

    def claims(self, plan_id: str | None = None) -> list[ActionRecord]:
        """Return the actions whose victims count as leaving, to a running plan or to a new one.

        A running plan yields to those that started before it, and to whatever cannot be
        taken back: a notice that another plan gave, and an action that is under way.
        """
        last_sign: dict[str, float] = {}
        for record in self.records:
            sign = max(record.updated, record.preempt_at or 0)
            last_sign[record.plan_id] = max(sign, last_sign.get(record.plan_id, 0))
        # The actions of an applier that died and never came back stay unfinished for ever.
        live = [
            record
            for record in self._preemptions()
            if record.unfinished
            and (record.started_at or record.state == "ONGOING")
            and self.now <= last_sign[record.plan_id] + self._timeout(record)
        ]
        if plan_id is None:
            return live
        own_start = max(
            (r.started_at or 0 for r in self.records if r.plan_id == plan_id), default=0
        )
        return [
            record
            for record in live
            if record.state == "ONGOING"
            or (record.plan_id != plan_id and record.preempt_at)
            or (record.started_at, record.plan_id) < (own_start, plan_id)
        ]

    def failed(self, action_type: str | None = None) -> set[str]:
        """Return the servers whose preemption, or action of that type, failed in the last hour."""
        return {
            record.server_id
            for record in self.records
            if (record.type == action_type if action_type else record.action)
            and record.state == "FAILED"
            and record.updated >= self.now - HOUR
        }

    def resumed(self) -> dict[str, float]:
        """Return when we last unshelved each server."""
        done = [
            (r.done_at, r.server_id) for r in self.records if r.type == RESUME_TYPE and r.done_at
        ]
        return {server_id: moment for moment, server_id in sorted(done)}

    def count_last_hour(self, claims: Iterable[ActionRecord]) -> int:
        """Count the last hour's preemptions, and those that are about to happen."""
        done = {r.id for r in self._preemptions() if (r.done_at or 0) >= self.now - HOUR}
        return len(done.union(record.id for record in claims))

    def _preemptions(self) -> list[ActionRecord]:
        return [record for record in self.records if record.action]

    def _timeout(self, record: ActionRecord) -> int:
        return self.delete_timeout if record.action == DELETE else self.shelve_timeout
