"""Reads Watcher's records from its database, and adds notes to our own actions."""

import threading
from datetime import datetime, timezone
from typing import Any

from watcher.common import context
from watcher.db import api

from watcher_preemptible.engine.text import plain
from watcher_preemptible.engine.times import to_seconds
from watcher_preemptible.records.model import PREEMPTION_STRATEGY, ActionRecord, AuditRecord, Stamp

_MESSAGE_COLUMN = 255
_noting = threading.Lock()


class DatabaseRecords:
    def actions_since(self, moment: float, stamp: Stamp = "updated_at") -> list[ActionRecord]:
        return _actions({f"{stamp}__gte": _stored_time(moment)})

    def audits_since(self, moment: float) -> list[AuditRecord]:
        filters = {"created_at__gte": _stored_time(moment), "strategy_name": PREEMPTION_STRATEGY}
        return list(
            map(_audit, api.get_instance().get_audit_list(admin_context(), filters, sort_key="id"))
        )


def admin_context(show_deleted: bool = False) -> Any:
    return context.make_context(is_admin=True, show_deleted=show_deleted)


def audit(audit_id: str) -> AuditRecord:
    """Return an audit as it is now, archived or not."""
    return _audit(api.get_instance().get_audit_by_uuid(admin_context(show_deleted=True), audit_id))


def action(action_id: str) -> ActionRecord:
    return _action(api.get_instance().get_action_by_uuid(admin_context(), action_id))


def actions_of(plan_id: str) -> list[ActionRecord]:
    return _actions({"action_plan_uuid": plan_id})


def actions_of_running_plans() -> list[ActionRecord]:
    plans = api.get_instance().get_action_plan_list(admin_context(), {"state": "ONGOING"})
    return _actions({"action_plan_id__in": [plan.id for plan in plans]})


def actions_without_success(since: float) -> list[ActionRecord]:
    return _actions({"updated_at__gte": _stored_time(since), "state__neq": "SUCCEEDED"})


def is_running(plan_id: str) -> bool:
    return bool(
        api.get_instance().get_action_plan_list(
            admin_context(), {"uuid": plan_id, "state": "ONGOING"}
        )
    )


def note(action_id: str, **notes: Any) -> None:
    """Add to an action's input parameters, which are its only free field. ``None`` removes."""
    with _noting:
        inputs = {**action(action_id).inputs, **notes}
        kept = {key: value for key, value in inputs.items() if value is not None}
        api.get_instance().update_action(action_id, {"input_parameters": kept})


def set_audit_message(audit_id: str, message: str | None) -> None:
    database = api.get_instance()
    if (
        database.get_audit_by_uuid(admin_context(show_deleted=True), audit_id).status_message
        != message
    ):
        database.update_audit(audit_id, {"status_message": message})


def storable(message: str, prefix_length: int = 0) -> str:
    """Return a message that fits Watcher's status column, which holds no four-byte character."""
    narrow = "".join(char if ord(char) < 0x10000 else "?" for char in message)
    return plain(narrow, _MESSAGE_COLUMN - prefix_length)


def _actions(filters: dict[str, Any]) -> list[ActionRecord]:
    return list(
        map(_action, api.get_instance().get_action_list(admin_context(), filters, sort_key="id"))
    )


def _action(row: Any) -> ActionRecord:
    return ActionRecord(
        id=row.uuid,
        type=row.action_type,
        state=row.state,
        inputs=row.input_parameters or {},
        created=to_seconds(row.created_at),
        updated=to_seconds(row.updated_at or row.created_at),
        message=getattr(row, "status_message", None),
    )


def _audit(row: Any) -> AuditRecord:
    return AuditRecord(
        row.uuid, row.state, row.parameters or {}, row.scope or [], to_seconds(row.created_at)
    )


def _stored_time(moment: float) -> datetime:
    # MariaDB keeps whole seconds.
    return datetime.fromtimestamp(max(0, int(moment)), timezone.utc).replace(tzinfo=None)
