"""Reads the records through Watcher's API."""

from collections.abc import Iterator
from itertools import takewhile

from keystoneauth1.exceptions import EndpointNotFound

from watcher_preemptible.clients import Clients, Json, reading
from watcher_preemptible.engine.times import to_seconds
from watcher_preemptible.records.model import PREEMPTION_STRATEGY, ActionRecord, AuditRecord, Stamp


class ApiRecords:
    """The API cannot filter by time, so lists are read newest first, and only as far as needed."""

    def __init__(self, clients: Clients) -> None:
        self._watcher = clients.watcher

    def actions_since(self, moment: float, stamp: Stamp = "updated_at") -> list[ActionRecord]:
        return [action_record(action) for action in self._since("actions", stamp, moment)]

    def audits_since(self, moment: float) -> list[AuditRecord]:
        audits = self._since("audits", "created_at", moment)
        ours = [audit for audit in audits if audit.get("strategy_name") == PREEMPTION_STRATEGY]
        return [audit_record(audit) for audit in reversed(ours)]

    def actions_of(self, plan_id: str) -> list[ActionRecord]:
        with reading("Watcher"):
            return list(map(action_record, self._watcher.each("actions", action_plan_uuid=plan_id)))

    def _since(self, kind: str, stamp: Stamp, moment: float) -> list[Json]:
        # Ids grow with the time of creation, and have an index.
        order = "id" if stamp == "created_at" else stamp
        newest: Iterator[Json] = self._watcher.each(kind, 50, sort_key=order, sort_dir="desc")
        with reading("Watcher"):
            try:
                return list(
                    takewhile(lambda row: row[stamp] and to_seconds(row[stamp]) >= moment, newest)
                )
            except EndpointNotFound:
                return []  # A cloud without Watcher can still be previewed.


def action_record(action: Json) -> ActionRecord:
    return ActionRecord(
        id=action["uuid"],
        type=action["action_type"],
        state=action["state"],
        inputs=action["input_parameters"] or {},
        created=to_seconds(action["created_at"]),
        updated=to_seconds(action["updated_at"] or action["created_at"]),
        message=action.get("status_message"),
    )


def audit_record(audit: Json) -> AuditRecord:
    return AuditRecord(
        id=audit["uuid"],
        state=audit["state"],
        parameters=audit["parameters"] or {},
        scope=audit["scope"] or [],
        created=to_seconds(audit["created_at"]),
    )
