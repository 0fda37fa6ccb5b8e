"""Reads Watcher's records from its database, and adds notes to our own actions."""

import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from oslo_concurrency import lockutils
from oslo_db.sqlalchemy import enginefacade
from watcher.common import context
from watcher.db import api
from watcher.db.sqlalchemy import models

from watcher_preemptible.common.text import narrow, plain
from watcher_preemptible.plugin.bounds import (
    ACTIONS,
    AUDITS,
    PLANS,
    ChangingPlans,
    created_since,
    stored_time,
)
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
from watcher_preemptible.records.inputs import with_notes
from watcher_preemptible.records.model import ActionRecord, Stamp
from watcher_preemptible.records.pause import MARKER, Pause

_MESSAGE_COLUMN = 255


class DatabaseStore:
    """The workflow's record store."""

    def __init__(self) -> None:
        self._db = api.get_instance()
        self._noting = threading.Lock()
        self._plans = ChangingPlans()

    def actions_since(self, moment: float, stamp: Stamp = "updated_at") -> list[ActionRecord]:
        with transaction() as connection:
            if stamp == "created_at":
                return _actions(connection, *created_since(connection, ACTIONS, moment))
            bound = self._plans.changed_since(connection, ACTIONS.c.action_plan_id, moment)
            return _actions(connection, bound, ACTIONS.c.updated_at >= stored_time(moment))

    def actions_of(self, plan_id: str) -> list[ActionRecord]:
        plan = sa.select(PLANS.c.id).where(PLANS.c.uuid == plan_id).scalar_subquery()
        with transaction() as connection:
            return _actions(connection, ACTIONS.c.action_plan_id == plan)

    def running_actions(self) -> list[ActionRecord]:
        with transaction() as connection:
            bound = self._plans.changed_since(connection, PLANS.c.id, time.time())
            is_running = PLANS.c.state == "ONGOING", PLANS.c.deleted_at.is_(None)
            ids = connection.scalars(sa.select(PLANS.c.id).where(bound, *is_running)).all()
            return _actions(connection, ACTIONS.c.action_plan_id.in_(ids))

    def action(self, action_id: str) -> ActionRecord:
        return ActionRecord.parse(
            vars(self._db.get_action_by_uuid(admin_context(show_deleted=True), action_id))
        )

    def audits_since(self, moment: float) -> list[AuditRecord]:
        with transaction() as connection:
            is_new = created_since(connection, AUDITS, moment)
            return _audits(connection, [PREEMPTION_STRATEGY, REQUEST_STRATEGY], *is_new)

    def pools(self, now: float) -> list[Pool]:
        return pools_among(_continuous(PREEMPTION_STRATEGY), now)

    def reservations(self, now: float) -> list[Reservation]:
        return reservations_among(_continuous(RESERVATION_STRATEGY), now)

    def pause(self) -> Pause | None:
        """It has only its first reason. Every action asks, and an audit's message is short."""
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


def transaction() -> AbstractContextManager[sa.Connection]:
    """Return one on Watcher's own connection. Its lists cannot be bounded by ids."""
    engine: sa.Engine = enginefacade.writer.get_engine()
    return engine.begin()


def strategy_ids(connection: sa.Connection, names: Sequence[str]) -> Sequence[int]:
    """Look them up apart: given the ids, the database sees that their index pays."""
    table = models.Strategy.__table__
    return connection.scalars(sa.select(table.c.id).where(table.c.name.in_(names))).all()


def _actions(connection: sa.Connection, *conditions: Any) -> list[ActionRecord]:
    # Sorted here, or the database might go through all rows in the order of their ids.
    rows = connection.execute(sa.select(ACTIONS).where(*conditions)).mappings()
    return [ActionRecord.parse(dict(row)) for row in sorted(rows, key=itemgetter("id"))]


def _audits(connection: sa.Connection, names: Sequence[str], *conditions: Any) -> list[AuditRecord]:
    is_ours = AUDITS.c.strategy_id.in_(strategy_ids(connection, names))
    query = sa.select(AUDITS).where(is_ours, AUDITS.c.deleted_at.is_(None), *conditions)
    rows = connection.execute(query).mappings()
    return [AuditRecord.parse(dict(row)) for row in sorted(rows, key=itemgetter("id"))]


def _continuous(strategy: str) -> list[AuditRecord]:
    with transaction() as connection:
        return _audits(connection, [strategy], AUDITS.c.audit_type == "CONTINUOUS")


def admin_context(show_deleted: bool = False) -> Any:
    return context.make_context(is_admin=True, show_deleted=show_deleted)


def storable(message: str, prefix_length: int = 0) -> str:
    """Return a message that fits Watcher's status column."""
    return plain(narrow(message), _MESSAGE_COLUMN - prefix_length)
