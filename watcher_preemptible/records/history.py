"""Who was preempted. It reads actions, never plans, so empty plans cost it nothing."""

import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from watcher_preemptible.engine.decision import DRAIN, HEADROOM, LIFETIME, REQUEST
from watcher_preemptible.records.inputs import Phase
from watcher_preemptible.records.model import RESUME, ActionRecord

# Covers clocks that differ, and records that are saved while a list is being read.
_OVERLAP = 300

PREEMPTED = "preempted"
MOVED = "moved"
RESUMED = "resumed"
MANUAL = "manual"
CAUSES = (HEADROOM, REQUEST, LIFETIME, DRAIN, MANUAL)


@dataclass(frozen=True)
class PreemptionRow:
    """A victim, a move or a resumption. An action written by hand may name only its server."""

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
    preempt_at: float | None = None
    destination: str | None = None
    notice_seconds: int | None = None
    """The notice that a victim was given."""
    notice_ended_by: str | None = None
    """The ``EarlyEnd`` by which its tenant has cut that short."""
    reservation: str | None = None
    """The name of the reservation that it went for."""

    @classmethod
    def of(cls, record: ActionRecord) -> "PreemptionRow":
        inputs, at = record.inputs, record.done_at
        created = inputs.instance_created_at
        return cls(
            action_id=record.id,
            outcome=_outcome(record),
            at=at,
            ran_seconds=max(0, int(at - created)) if at and created else None,
            action=record.displaces or RESUME,
            server_id=record.server_id,
            name=inputs.resource_name,
            project_id=inputs.project_id,
            flavor=inputs.flavor,
            host=inputs.host,
            zone=inputs.zone,
            cause=inputs.cause,
            reason=inputs.reason,
            request_servers=tuple(inputs.request_servers or ()),
            request_flavor=inputs.request_flavor,
            plan_id=inputs.plan_id or None,
            audit_id=inputs.audit_id or None,
            message=record.message,
            preempt_at=inputs.preempt_at,
            destination=inputs.destination,
            notice_seconds=record.notice_given if record.action else None,
            notice_ended_by=record.notice_ended_by,
            reservation=inputs.reservation,
        )


def cause_of(stored: str | None) -> str:
    """Return one of ``CAUSES``. An action that was written by hand may have any, or none."""
    return stored if stored in CAUSES else MANUAL


def displaced(records: Iterable[ActionRecord]) -> list[PreemptionRow]:
    """Return the victims and moves of some actions, whatever became of them, earliest first."""
    found = {record.id: PreemptionRow.of(record) for record in records if record.displaces}
    return sorted(found.values(), key=lambda each: each.at or math.inf)


def victims(records: Iterable[ActionRecord]) -> list[PreemptionRow]:
    return displaced(record for record in records if record.action)


def preempted(records: Iterable[ActionRecord], since: float = 0) -> list[PreemptionRow]:
    """Return the victims whose order Nova took, earliest first. It may have failed at some."""
    return [each for each in victims(records) if each.at and each.at >= since]


class ActionSource(Protocol):
    def actions_since(self, moment: float, /) -> list[ActionRecord]: ...


class RecentActions:
    """Our actions of a sliding window. Each read asks only for what has changed."""

    def __init__(self, records: ActionSource, seconds: float) -> None:
        self._records = records
        self._seconds = seconds
        self._known: dict[str, ActionRecord] = {}
        self._read_at = 0.0
        self._lock = threading.Lock()

    def read(self, now: float) -> list[ActionRecord]:
        start = now - self._seconds
        changed = self._records.actions_since(max(start, self._read_at - _OVERLAP))
        with self._lock:  # Audits run side by side.
            latest = self._known | {
                record.id: record for record in changed if record.plan_id or record.displaces
            }
            self._known = {key: each for key, each in latest.items() if each.updated >= start}
            self._read_at = now
            return list(self._known.values())


def _outcome(record: ActionRecord) -> str:
    if not record.action and record.state == "SUCCEEDED":
        return MOVED if record.is_move else RESUMED
    if record.inputs.by_owner:  # Our own order may have failed for that very reason.
        return PREEMPTED
    # Its owner may have undone a shelve at once, which fails the action all the same.
    if (
        record.action
        and record.done_at
        and (record.state != "FAILED" or record.inputs.outcome == "SUCCEEDED")
    ):
        return PREEMPTED
    if record.state == "SKIPPED" or record.inputs.phase is Phase.SPARED:
        return "spared"
    if not record.unfinished:
        return record.state.lower()
    if record.state == "ONGOING" or record.inputs.phase in (Phase.STOPPED, Phase.COMMITTED):
        return "under way"
    return "under notice" if record.inputs.phase is Phase.UNDER_NOTICE else "planned"
