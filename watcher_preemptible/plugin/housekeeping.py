"""Clears away what our strategies leave in Watcher's database, and nobody would miss."""

import threading
import time
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any

import sqlalchemy as sa
from watcher.db.sqlalchemy import models

from watcher_preemptible.plugin.bounds import ACTIONS, AUDITS, PLANS, stored_time
from watcher_preemptible.plugin.database import strategy_ids, transaction
from watcher_preemptible.records.audits import BOOT_PREFIX, OUR_STRATEGIES
from watcher_preemptible.records.model import ActionRecord

_KEPT_SECONDS = 86400
# A cycle waits for this. At one cycle a minute, a year's backlog takes an hour.
_ROWS_A_CYCLE = 10_000
_INDICATORS = models.EfficacyIndicator.__table__


class Housekeeping:
    """Goes through the plans and audits once, in the order of their ids, as they come of age."""

    def __init__(self) -> None:
        self._busy = threading.Lock()
        self._last_seen: dict[str, int] = {}

    def run(self) -> None:
        """Do the next part. Another engine may do the same meanwhile, which changes nothing."""
        if not self._busy.acquire(blocking=False):
            return
        try:
            with transaction() as connection:
                ours = strategy_ids(connection, OUR_STRATEGIES)
                plans = self._next_old(connection, PLANS)
                audits = self._next_old(connection, AUDITS, AUDITS.c.name)
                _remove_empty(connection, [each for each in plans if each.strategy_id in ours])
                _archive_vain(connection, [each for each in audits if each.strategy_id in ours])
            for table, rows in (PLANS, plans), (AUDITS, audits):
                self._last_seen |= {table.name: rows[-1].id} if rows else {}
        finally:
            self._busy.release()

    def _next_old(self, connection: sa.Connection, table: sa.Table, *more: Any) -> Sequence[Any]:
        """Return the next rows that are a day old. Mostly there are few, so try a few first."""
        columns = table.c.id, table.c.created_at, table.c.state, table.c.strategy_id, *more
        following = sa.select(*columns).order_by(table.c.id)
        if table.name in self._last_seen:
            following = following.where(table.c.id > self._last_seen[table.name])
        kept_since = stored_time(time.time() - _KEPT_SECONDS)
        for count in (10, _ROWS_A_CYCLE):
            rows = connection.execute(following.limit(count)).all()
            if len(old := list(takewhile(lambda row: row.created_at < kept_since, rows))) < count:
                break
        return old


def _remove_empty(connection: sa.Connection, plans: Sequence[Any]) -> None:
    """Delete them for good. At each cycle, Watcher itself reads its audit's archived plans too."""
    ended = {each.id for each in plans if each.state in ("SUCCEEDED", "DELETED")}
    of_plan = ACTIONS.c.action_plan_id
    if empty := ended and ended.difference(
        connection.scalars(sa.select(of_plan).where(of_plan.in_(ended)))
    ):
        connection.execute(sa.delete(_INDICATORS).where(_INDICATORS.c.action_plan_id.in_(empty)))
        connection.execute(sa.delete(PLANS).where(PLANS.c.id.in_(empty)))


def _archive_vain(connection: sa.Connection, audits: Sequence[Any]) -> None:
    """Archive the audits of boots that have ended without a victim or a move, with their plans."""
    vain = {
        each.id
        for each in audits
        if (each.name or "").startswith(BOOT_PREFIX)
        and each.state in ("SUCCEEDED", "FAILED", "CANCELLED")
    }
    if not vain:
        return
    theirs = sa.select(PLANS.c.id, PLANS.c.audit_id, PLANS.c.state).where(
        PLANS.c.audit_id.in_(vain)
    )
    plans = {each.id: each for each in connection.execute(theirs)}
    vain -= {plan.audit_id for plan in plans.values() if plan.state in ("PENDING", "ONGOING")}
    for row in connection.execute(sa.select(ACTIONS).where(ACTIONS.c.action_plan_id.in_(plans))):
        record = ActionRecord.parse(row._asdict())
        # A purge would take the record along, which a cycle needs to withdraw a notice.
        is_untidy = record.inputs.preempt_at and not record.inputs.tidied
        if record.displaces and (record.done_at or is_untidy):
            vain.discard(plans[row.action_plan_id].audit_id)
    plan_ids = [key for key, plan in plans.items() if plan.audit_id in vain]
    _archive(connection, AUDITS.c.id, vain, state="DELETED")
    _archive(connection, PLANS.c.id, plan_ids, state="DELETED")
    # These keep their state and their time, which the history still shows until a purge.
    _archive(connection, ACTIONS.c.action_plan_id, plan_ids, updated_at=ACTIONS.c.updated_at)
    _archive(connection, _INDICATORS.c.action_plan_id, plan_ids)


def _archive(connection: sa.Connection, key: Any, ids: Collection[int], **more: Any) -> None:
    table, now = key.table, stored_time(time.time())
    living = sa.update(table).where(key.in_(ids), table.c.deleted_at.is_(None))
    connection.execute(living.values(deleted=table.c.id, deleted_at=now, **more))
