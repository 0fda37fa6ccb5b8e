"""Reads Watcher's records from its database, and adds notes to our own actions."""

import threading
from contextlib import AbstractContextManager
from datetime import datetime, timezone
from typing import Any

from oslo_concurrency import lockutils
from watcher.common import context
from watcher.db import api

from watcher_preemptible.common.text import narrow, plain
from watcher_preemptible.policy.pools import Pool
from watcher_preemptible.records.audits import (
    PREEMPTION_STRATEGY,
    REQUEST_STRATEGY,
    AuditRecord,
    pools_among,
)
from watcher_preemptible.records.inputs import with_notes
from watcher_preemptible.records.model import ActionRecord, Stamp
from watcher_preemptible.records.pause import MARKER, Pause

_MESSAGE_COLUMN = 255


class DatabaseStore:
    """The workflow's record store."""

    def __init__(self) -> None:
        self._db = api.get_instance()
        self._noting = threading.Lock()

    def actions_since(self, moment: float, stamp: Stamp = "updated_at") -> list[ActionRecord]:
        return self._actions({f"{stamp}__gte": _stored_time(moment)})

    def actions_of(self, plan_id: str) -> list[ActionRecord]:
        return self._actions({"action_plan_uuid": plan_id})

    def running_actions(self) -> list[ActionRecord]:
        plans = self._db.get_action_plan_list(admin_context(), {"state": "ONGOING"})
        return self._actions({"action_plan_id__in": [plan.id for plan in plans]})

    def action(self, action_id: str) -> ActionRecord:
        return ActionRecord.parse(
            vars(self._db.get_action_by_uuid(admin_context(show_deleted=True), action_id))
        )

    def audits_since(self, moment: float) -> list[AuditRecord]:
        strategies = [PREEMPTION_STRATEGY, REQUEST_STRATEGY]
        return self._audits(created_at__gte=_stored_time(moment), strategy_name__in=strategies)

    def pools(self, now: float) -> list[Pool]:
        audits = self._audits(audit_type="CONTINUOUS", strategy_name=PREEMPTION_STRATEGY)
        return pools_among(audits, now)

    def pause(self) -> Pause | None:
        markers = self._db.get_audit_template_list(admin_context(), {"name": MARKER})
        return Pause.parse(vars(markers[0])) if markers else None

    def audit(self, audit_id: str) -> AuditRecord:
        return AuditRecord.parse(
            vars(self._db.get_audit_by_uuid(admin_context(show_deleted=True), audit_id))
        )

    def is_running(self, plan_id: str) -> bool:
        filters = {"uuid": plan_id, "state": "ONGOING"}
        return bool(self._db.get_action_plan_list(admin_context(), filters))

    def note(self, action_id: str, **notes: Any) -> None:
        # The input parameters are one column, and an action's only free one. Its own thread and
        # a sibling's verification can both write it.
        with self._noting:
            row = self._db.get_action_by_uuid(admin_context(show_deleted=True), action_id)
            stored = row.input_parameters
            self._db.update_action(action_id, {"input_parameters": with_notes(stored, notes)})

    def set_audit_message(self, audit_id: str, message: str | None) -> None:
        message = message and storable(message)
        audit = self._db.get_audit_by_uuid(admin_context(show_deleted=True), audit_id)
        if getattr(audit, "status_message", message) != message:  # Watcher 14 has none.
            self._db.update_audit(audit_id, {"status_message": message})

    def lock(self, plan_id: str) -> AbstractContextManager[object]:
        return lockutils.lock(f"preemptible-plan-{plan_id}")

    def _actions(self, filters: dict[str, Any]) -> list[ActionRecord]:
        rows = self._db.get_action_list(admin_context(show_deleted=True), filters, sort_key="id")
        return [ActionRecord.parse(vars(row)) for row in rows]

    def _audits(self, **filters: Any) -> list[AuditRecord]:
        rows = self._db.get_audit_list(admin_context(), filters, sort_key="id")
        return [AuditRecord.parse(vars(row)) for row in rows]


def admin_context(show_deleted: bool = False) -> Any:
    return context.make_context(is_admin=True, show_deleted=show_deleted)


def storable(message: str, prefix_length: int = 0) -> str:
    """Return a message that fits Watcher's status column."""
    return plain(narrow(message), _MESSAGE_COLUMN - prefix_length)


def _stored_time(moment: float) -> datetime:
    # MariaDB keeps whole seconds.
    return datetime.fromtimestamp(max(0, int(moment)), timezone.utc).replace(tzinfo=None)
