"""Runs forced one-shot audits and their plans. Calls raise keystoneauth's errors."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from keystoneauth1.exceptions import BadRequest

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.watcher import WatcherApi
from watcher_preemptible.common.times import to_text
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.records import status
from watcher_preemptible.records.audits import GOAL, REQUEST_STRATEGY, request
from watcher_preemptible.records.model import ActionRecord

_ENDED = ("SUCCEEDED", "FAILED", "CANCELLED", "SUPERSEDED", "DELETED")


@dataclass(frozen=True)
class AuditOutcome:
    failed: bool
    message: str
    plan_id: str = ""
    """Empty if there is nothing to do."""
    displaced: frozenset[str] = frozenset()
    """The ids of the plan's victims, and of the servers that it moves."""


class AuditRunner:
    """The audits for one boot, drain or spare host, one after another."""

    def __init__(self, clients: Clients, initiator: Initiator) -> None:
        self._watcher, self._call = clients.watcher, clients.watcher.call
        self._initiator = initiator
        self._name = ""
        self.audit_id: str | None = None

    def create(
        self,
        name: str,
        parameters: Mapping[str, Any],
        scope: Sequence[Any] = (),
        auto_trigger: bool = False,
        **more: Any,
    ) -> None:
        """Create the next audit. ``more`` has the other parts of a ``workload_request``."""
        # By its name it can be reached even if Watcher's answer is lost.
        self._name, self.audit_id = f"{name}-{uuid.uuid4().hex[:8]}", None
        body = {
            "name": self._name,
            "audit_type": "ONESHOT",
            "force": True,
            "auto_trigger": auto_trigger,
            "goal": GOAL,
            "strategy": REQUEST_STRATEGY,
            "parameters": request(parameters, self._initiator, scope=list(scope), **more),
        }
        self.audit_id = self._call("POST", "/audits", body)["uuid"]

    def outcome(self) -> AuditOutcome | None:
        """Return what the latest audit has come to, once it has ended."""
        audit = self._call("GET", f"/audits/{self.audit_id}")
        if audit["state"] not in _ENDED:
            return None
        message = audit.get("status_message") or ""
        if audit["state"] != "SUCCEEDED" or status.is_fault(message):
            return AuditOutcome(True, message or f"it is {audit['state']}")
        planned = [each for each in self.actions() if each.displaces and each.state == "PENDING"]
        plan_id = planned[0].plan_id if planned else ""
        return AuditOutcome(False, message, plan_id, frozenset(r.server_id for r in planned))

    def actions(self) -> list[ActionRecord]:
        """Return the actions of the latest audit."""
        return list(
            map(ActionRecord.parse, self._watcher.each("actions", audit_uuid=self.audit_id))
        )

    def plan(self) -> Json | None:
        """Return the latest audit's plan, if it has one."""
        plans = self._watcher.each("action_plans", audit_uuid=self.audit_id)
        return next(iter(plans), None) if self.audit_id else None

    def start(self, plan_id: str) -> None:
        self._call("POST", f"/action_plans/{plan_id}/start")

    def state_at_end(self, plan_id: str) -> str | None:
        state: str = self._call("GET", f"/action_plans/{plan_id}")["state"]
        return state if state in _ENDED else None

    def set_lease(self, until: float, expires_at: float, now: float) -> Json:
        """Renew or end a boot's lease, and say when its wait ends. Return the audit."""
        values = {
            "lease_until": until,
            "last_heard": now,
            "parameters/request_expires_at": to_text(expires_at),
        }
        patch = [
            {"op": "replace", "path": f"/parameters/request/{key}", "value": value}
            for key, value in values.items()
        ]
        return self._call("PATCH", f"/audits/{self.audit_id or self._name}", patch)

    def cancel_plan(self, even_running: bool = False) -> None:
        if plan := self.plan():
            cancel_plan(self._watcher, plan["uuid"], even_running)


def cancel_plan(watcher: WatcherApi, plan_id: str, even_running: bool = False) -> None:
    """Cancel a plan, unless it is too late for that."""

    def cancel() -> None:
        state = watcher.call("GET", path := f"/action_plans/{plan_id}")["state"]
        if state in ("RECOMMENDED", "PENDING"):
            _set_state(watcher, path, "CANCELLED")
        elif state == "ONGOING" and even_running:
            _set_state(watcher, path, "CANCELLING")

    try:
        cancel()
    except BadRequest:
        # Race: the plan has started or ended since it was read, so Watcher has refused the change.
        cancel()


def _set_state(watcher: WatcherApi, path: str, state: str) -> None:
    watcher.call("PATCH", path, [{"op": "replace", "path": "/state", "value": state}])
