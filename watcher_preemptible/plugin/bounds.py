"""Conditions that keep a query of Watcher's tables from reading the records of every year.

Watcher indexes only the ids of its rows and of their parents, so each time is turned into ids.
"""

import math
import threading
import time
from datetime import datetime, timezone
from typing import Any

import sqlalchemy as sa
from watcher.db.sqlalchemy import models

from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.records.plans import UNFINISHED_STATES
from watcher_preemptible.workflow.context import CLEANUP_SECONDS

ACTIONS, PLANS, AUDITS = (
    models.Action.__table__,
    models.ActionPlan.__table__,
    models.Audit.__table__,
)
# Ids grow with the time of creation, but for clocks that differ and for slow transactions.
_DISORDER_SECONDS = 600
_REFRESH_SECONDS = 600
# Cycles clean up after a plan that has ended, and so change its actions, for that long.
_UNTIDY_SECONDS = CLEANUP_SECONDS + 2 * _REFRESH_SECONDS
# With more plans than these, reading the whole table is as quick.
_MOST_PLANS_NAMED = 10_000


def stored_time(moment: float) -> datetime:
    # MariaDB keeps whole seconds.
    return datetime.fromtimestamp(max(0, int(moment)), timezone.utc).replace(tzinfo=None)


def created_since(connection: sa.Connection, table: sa.Table, moment: float) -> list[Any]:
    """Return conditions for the rows that were created since then. They lie at the table's end."""
    last_older = _of_last_row_before(connection, table.c.id, moment)
    is_new = table.c.created_at >= stored_time(moment)
    return [is_new] if last_older is None else [is_new, table.c.id > last_older]


class ChangingPlans:
    """Knows which plans' actions can have changed since a time. Only its first use reads them all.

    An action changes while its plan is unfinished, however old that is, and for a day afterwards.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._refreshed_at = -math.inf
        #: Every plan with a higher id counts as changing.
        self._last_known: int | None = None
        #: When each known plan's actions last changed. For an unfinished plan, that is never past.
        self._changed_at: dict[int, float] = {}
        self._changing: list[int] = []

    def changed_since(self, connection: sa.Connection, plan_id: Any, moment: float) -> Any:
        """Return a condition on a column of plan ids, which each plan that has changed meets."""
        with self._lock:
            if abs(time.time() - self._refreshed_at) >= _REFRESH_SECONDS:
                self._refresh(connection)
            if moment >= self._refreshed_at - _UNTIDY_SECONDS:
                return self._among(plan_id, self._changing)
            return self._among(plan_id, self._ids_since(moment))

    def _refresh(self, connection: sa.Connection) -> None:
        now, of_plan = time.time(), ACTIONS.c.action_plan_id
        last_known = _of_last_row_before(connection, of_plan, now)
        # The plans come first: one that ends between the two queries then still counts as open.
        is_open = PLANS.c.state.in_(UNFINISHED_STATES), self._among(PLANS.c.id, self._changing)
        unfinished = connection.scalars(sa.select(PLANS.c.id).where(*is_open)).all()
        last_change = sa.func.max(sa.func.coalesce(ACTIONS.c.updated_at, ACTIONS.c.created_at))
        changes = sa.select(of_plan, last_change).where(self._among(of_plan, self._changing))
        found = {key: to_seconds(at) for key, at in connection.execute(changes.group_by(of_plan))}

        for key in self._changing:  # It may have been purged.
            del self._changed_at[key]
        self._changed_at |= found | dict.fromkeys(unfinished, math.inf)
        self._last_known, self._refreshed_at = last_known, now
        self._changing = self._ids_since(now - _UNTIDY_SECONDS)

    def _ids_since(self, moment: float) -> list[int]:
        return [key for key, at in self._changed_at.items() if at >= int(moment)]

    def _among(self, plan_id: Any, known: list[int]) -> Any:
        if self._last_known is None or len(known) > _MOST_PLANS_NAMED:
            return sa.true()
        return plan_id.in_(known) | (plan_id > self._last_known)


def _of_last_row_before(connection: sa.Connection, column: Any, moment: float) -> int | None:
    """Return a column of the last row that was certainly created before that time."""
    table = column.table
    older = sa.select(column).where(table.c.created_at < stored_time(moment - _DISORDER_SECONDS))
    return connection.scalar(older.order_by(table.c.id.desc()).limit(1))
