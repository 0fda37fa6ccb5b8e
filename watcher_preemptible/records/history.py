"""Who was preempted. It reads actions, never plans, so empty plans cost it nothing."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from watcher_preemptible.engine.times import to_seconds
from watcher_preemptible.records.model import ActionRecord, Records

# Covers clocks that differ, and records that are saved while a list is being read.
_OVERLAP = 300


@dataclass(frozen=True)
class Preemption:
    """One victim. An action that was written by hand may name nothing but its server."""

    action_id: str
    outcome: str
    at: float | None
    """When Nova took the order, if it did."""
    ran_seconds: int | None
    action: str
    server_id: str
    name: str | None
    project_id: str | None
    flavor: str | None
    host: str | None
    zone: str | None
    cause: str | None
    reason: str | None
    request_servers: tuple[str, ...]
    request_flavor: str | None
    plan_id: str | None
    audit_id: str | None
    message: str | None

    @classmethod
    def of(cls, record: ActionRecord) -> "Preemption":
        given, at = record.inputs.get, record.done_at
        created = given("instance_created_at")
        return cls(
            action_id=record.id,
            outcome=_outcome(record),
            at=at,
            ran_seconds=max(0, int(at - to_seconds(created))) if at and created else None,
            action=str(record.action),
            server_id=record.server_id,
            name=given("resource_name"),
            project_id=given("project_id"),
            flavor=given("flavor"),
            host=given("host"),
            zone=given("zone"),
            cause=given("cause"),
            reason=given("reason"),
            request_servers=tuple(given("request_servers") or ()),
            request_flavor=given("request_flavor"),
            plan_id=given("plan_id"),
            audit_id=given("audit_id"),
            message=record.message,
        )


def victims(records: Iterable[ActionRecord]) -> list[Preemption]:
    """Return the victims that the actions name, whatever became of them, earliest first."""
    found = {record.id: Preemption.of(record) for record in records if record.action}
    return sorted(found.values(), key=lambda each: each.at or math.inf)


def preempted(records: Iterable[ActionRecord], since: float = 0) -> list[Preemption]:
    """Return the preemptions that really happened, earliest first."""
    return [each for each in victims(records) if each.at and each.at >= since]


class RecentActions:
    """The preemption actions of a sliding window. Each read asks only for what has changed."""

    def __init__(self, records: Records, seconds: float) -> None:
        self._records = records
        self._seconds = seconds
        self._known: dict[str, ActionRecord] = {}
        self._read_at = 0.0

    def read(self, now: float) -> list[ActionRecord]:
        start = now - self._seconds
        changed = self._records.actions_since(max(start, self._read_at - _OVERLAP))
        latest = self._known | {record.id: record for record in changed if record.action}
        self._known = {key: record for key, record in latest.items() if record.updated >= start}
        self._read_at = now
        return list(self._known.values())


def _outcome(record: ActionRecord) -> str:
    if record.done_at:
        return "preempted"
    if record.state == "SKIPPED" or "spared" in record.inputs:
        return "spared"
    if not record.unfinished:
        return record.state.lower()
    if record.state == "ONGOING":
        return "under way"
    return "under notice" if record.preempt_at else "planned"
