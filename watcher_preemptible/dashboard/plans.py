"""The plans that wait, run or have failed, and the one that an approval is meant for."""

from dataclasses import dataclass
from http import HTTPStatus

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import API_ERRORS, Json, reading, status_of
from watcher_preemptible.common.clock import REAL_CLOCK
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.dashboard.audits import AuditView
from watcher_preemptible.engine.verify import verify_each
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.audits import (
    PREEMPTION_STRATEGY,
    REQUEST_STRATEGY,
    RESERVATION_STRATEGY,
)
from watcher_preemptible.records.model import ActionRecord, routes_of
from watcher_preemptible.records.plans import changed_at, open_plans
from watcher_preemptible.workflow.request import Spared, asked_by, still_reserved

# Watcher supersedes a plan after a day, unless it is told otherwise.
_LONGEST_WAIT = 7 * 24 * 3600
# A cycle cancels the last plan a moment before it has saved the next.
_SAVING_SECONDS = 3
# A scheduler or a drain starts its own plan.
_APPROVABLE = PREEMPTION_STRATEGY, RESERVATION_STRATEGY


@dataclass(frozen=True)
class PlanView:
    row: Json
    audit: AuditView
    actions: list[ActionRecord]

    @classmethod
    def read(cls, clients: Clients, row: Json) -> "PlanView":
        with reading("Watcher"):
            audit = clients.watcher.call("GET", f"/audits/{row['audit_uuid']}", archived=True)
        return cls(row, AuditView.of(audit), ApiRecords(clients).actions_of(row["uuid"]))

    @property
    def unfinished(self) -> list[ActionRecord]:
        """An operator may have skipped some of its actions."""
        return [each for each in self.actions if each.displaces and each.unfinished]

    def spared_now(self, reader: LiveReader) -> dict[str, str]:
        """Return the victims that would be spared if it started now, each with the reason."""
        record, ids = self.audit.record, {each.server_id for each in self.unfinished}
        if not ids:
            return {}
        try:
            parameters = asked_by(record, self.unfinished[0], REAL_CLOCK.now())
            cloud = reader.read(Scope.parse(record.scope), parameters, victims=ids)
            if parameters.occurrence:
                parameters = still_reserved(reader, parameters)
        except Spared as why:
            return dict.fromkeys(ids, str(why))
        routes = routes_of(self.unfinished)
        gone = dict.fromkeys(ids.difference(each.id for each in cloud.instances), "it is gone")
        return verify_each(cloud, parameters, ids - routes.keys(), routes) | gone


@dataclass(frozen=True)
class OpenPlans:
    waiting: list[PlanView]
    running: list[PlanView]
    failed: list[PlanView]

    @classmethod
    def read(cls, clients: Clients, now: float, since: float) -> "OpenPlans":
        with reading("Watcher"):
            rows = list(open_plans(clients.watcher, since))

        def ours(states: str, *strategies: str) -> list[PlanView]:
            return [
                PlanView.read(clients, row)
                for row in rows
                if row["state"] in states.split() and row["strategy_name"] in strategies
                if row["audit_uuid"] and changed_at(row) > now - _LONGEST_WAIT
            ]

        # A called-off audit's plan would spare all.
        waiting = ours("RECOMMENDED", *_APPROVABLE)
        return cls(
            [each for each in waiting if not each.audit.record.called_off],
            ours("PENDING ONGOING", *_APPROVABLE, REQUEST_STRATEGY),
            ours("FAILED", *_APPROVABLE, REQUEST_STRATEGY),
        )


def running_plans(clients: Clients, now: float) -> list[Json]:
    """Return those of any strategy. They hold back every audit that is not forced."""
    with reading("Watcher"):
        return [row for row in open_plans(clients.watcher, now) if row["state"] == "ONGOING"]


def running(clients: Clients, plan_id: object) -> PlanView:
    """Return that plan, if it is ours and can still be stopped."""
    row = _read_row(clients, plan_id, *_APPROVABLE, REQUEST_STRATEGY)
    if row["state"] not in ("PENDING", "ONGOING"):
        raise PreemptibleError(f"it is {row['state']}, and does not run")
    return PlanView.read(clients, row)


def awaiting_approval(clients: Clients, plan_id: object) -> PlanView:
    """Return that plan, or the one by which a later cycle has replaced it with the same victims."""
    row = _read_row(clients, plan_id, *_APPROVABLE)
    plan = PlanView.read(clients, row)
    if why := plan.audit.record.called_off:
        raise PreemptibleError(f"its audit was {why}")
    if row["state"] == "RECOMMENDED":
        return plan
    # A cycle cancels only the plan, and an operator its actions too.
    if row["state"] == "CANCELLED" and plan.audit.record.continuous and plan.unfinished:
        if successor := REAL_CLOCK.wait_until(lambda: _successor(clients, plan), _SAVING_SECONDS):
            return successor
        raise PreemptibleError("a later cycle has replaced it, and plans other victims or none")
    raise PreemptibleError(f"it is {row['state']}, and no longer awaits approval")


def start_approved(clients: Clients, plan_id: object) -> None:
    """Start that plan, or the one by which a later cycle has replaced it with the same victims."""

    def start() -> None:
        plan = awaiting_approval(clients, plan_id)
        clients.watcher.call("POST", f"/action_plans/{plan.row['uuid']}/start")

    try:
        start()
    except API_ERRORS as error:
        if status_of(error) != HTTPStatus.BAD_REQUEST:
            raise
        # Race: a cycle has replaced the plan since we read it, so Watcher has refused the start.
        start()


def _read_row(clients: Clients, plan_id: object, *strategies: str) -> Json:
    with reading("Watcher"):
        row = clients.watcher.call("GET", f"/action_plans/{plan_id}")
    if row["strategy_name"] not in strategies:
        raise PreemptibleError("it is not a plan of preemptions")
    if not row["audit_uuid"]:
        raise PreemptibleError("its audit was archived")
    return row


def _successor(clients: Clients, plan: PlanView) -> PlanView | None:
    def victims(each: PlanView) -> set[tuple[str, str]]:
        return {(record.server_id, record.type) for record in each.unfinished}

    query: Json = {
        "audit_uuid": plan.audit.record.id,
        "sort_key": "id",
        "sort_dir": "desc",
        "limit": 1,
    }
    with reading("Watcher"):
        (row,) = clients.watcher.call("GET", "/action_plans/detail", **query)["action_plans"]
    latest = PlanView.read(clients, row) if row["state"] == "RECOMMENDED" else None
    return latest if latest and victims(latest) == victims(plan) else None
