"""Runs forced one-shot audits and their plans. Calls raise keystoneauth's errors."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.watcher import WatcherApi
from watcher_preemptible.common.times import to_text
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.records.audits import GOAL, REQUEST_STRATEGY, request
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.records.verdict import Kind, Verdict

_ENDED = ("SUCCEEDED", "FAILED", "CANCELLED", "SUPERSEDED", "DELETED")


class AuditClient:
    """The audits for one boot or drain, one after another."""

    def __init__(self, clients: Clients, initiator: Initiator) -> None:
        self._watcher, self._call = clients.watcher, clients.watcher.call
        self._initiator = initiator
        self._plan_id = ""
        self.audit_id: str | None = None

    def create(
        self, name: str, parameters: Mapping[str, Any], scope: Sequence[Any] = (), **more: Any
    ) -> None:
        """Create the next audit. ``more`` has the other parts of a ``workload_request``."""
        body = {
            "name": f"{name}-{uuid.uuid4().hex[:8]}",
            "audit_type": "ONESHOT",
            "force": True,
            "goal": GOAL,
            "strategy": REQUEST_STRATEGY,
            "parameters": request(parameters, self._initiator, scope=list(scope), **more),
        }
        self.audit_id = self._call("POST", "/audits", body)["uuid"]

    def verdict(self) -> Verdict | None:
        """Return the latest audit's answer, once it has one."""
        audit = self._call("GET", f"/audits/{self.audit_id}")
        if audit["state"] not in _ENDED:
            return None
        message = audit.get("status_message")
        if audit["state"] != "SUCCEEDED":
            return Verdict(Kind.FAULT, message or f"it is {audit['state']}")
        planned = [each for each in self.actions() if each.displaces and each.state == "PENDING"]
        self._plan_id = planned[0].plan_id if planned else self._plan_id
        victims = {each.server_id: str(each.inputs.host) for each in planned if each.action}
        moves = {
            r.server_id: (str(r.inputs.host), str(r.inputs.destination))
            for r in planned
            if r.is_move
        }
        return Verdict.decode(message, self._plan_id, victims, moves)

    def actions(self) -> list[ActionRecord]:
        """Return the actions of the latest audit."""
        return list(
            map(ActionRecord.parse, self._watcher.each("actions", audit_uuid=self.audit_id))
        )

    def start(self, plan_id: str) -> None:
        self._call("POST", f"/action_plans/{plan_id}/start")

    def state_at_end(self, plan_id: str) -> str | None:
        state: str = self._call("GET", f"/action_plans/{plan_id}")["state"]
        return state if state in _ENDED else None

    def expire(self, now: float) -> None:
        """Let a request expire now, which takes it out of the queue and spares its victims."""
        if self.audit_id:
            path = "/parameters/request/parameters/request_expires_at"
            _replace(self._watcher, f"/audits/{self.audit_id}", path, to_text(now))

    def cancel_plan(self, even_running: bool = False) -> None:
        if self._plan_id:
            cancel_plan(self._watcher, self._plan_id, even_running)


def cancel_plan(watcher: WatcherApi, plan_id: str, even_running: bool = False) -> None:
    """Cancel a plan, unless it is too late for that."""
    state = watcher.call("GET", path := f"/action_plans/{plan_id}")["state"]
    if state in ("RECOMMENDED", "PENDING"):
        _replace(watcher, path, "/state", "CANCELLED")
    elif state == "ONGOING" and even_running:
        _replace(watcher, path, "/state", "CANCELLING")


def _replace(watcher: WatcherApi, record: str, path: str, value: str) -> None:
    watcher.call("PATCH", record, [{"op": "replace", "path": path, "value": value}])
