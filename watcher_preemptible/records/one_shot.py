"""Runs forced one-shot audits and their plans. Calls raise keystoneauth's errors."""

import contextlib
import hashlib
import json
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from keystoneauth1 import exceptions

from watcher_preemptible.clients import Clients, Json
from watcher_preemptible.engine.times import to_text
from watcher_preemptible.records.api import ApiRecords, action_record
from watcher_preemptible.records.model import GOAL, PREEMPTION_STRATEGY

_ENDED = ("SUCCEEDED", "FAILED", "CANCELLED", "SUPERSEDED", "DELETED")
_STRATEGY = {"goal": GOAL, "strategy": PREEMPTION_STRATEGY}


@dataclass(frozen=True)
class Answer:
    """With no plan, no fault and within reach, the room exists or is on its way."""

    message: str
    """Not for tenants: it can name other tenants' servers."""
    plan_id: str | None = None
    victims: Mapping[str, str] = field(default_factory=dict)
    """The host of each, by id."""
    failed: bool = False

    def __str__(self) -> str:
        if self.plan_id:
            return f"plan {self.plan_id} makes room on {', '.join(self.hosts)}"
        return self.message or "there is room, or it is on its way"

    @property
    def hosts(self) -> list[str]:
        return sorted(set(self.victims.values()))

    @property
    def out_of_reach(self) -> bool:
        return "No room can be made" in self.message or "The limit holds back" in self.message


class OneShots:
    """The audits for one purpose, one after another."""

    def __init__(self, clients: Clients, template: str | None = None) -> None:
        self._watcher = clients.watcher
        self._call = clients.watcher.call
        self._records = ApiRecords(clients)
        self._template = template
        self._plan_id: str | None = None
        self.audit_id: str | None = None

    def ask(self, name: str, parameters: Mapping[str, Any]) -> None:
        body = {
            "name": f"{name}-{uuid.uuid4().hex[:8]}",
            "audit_type": "ONESHOT",
            "force": True,
            "parameters": parameters,
            **({"audit_template_uuid": self._scoping_template()} if self._template else _STRATEGY),
        }
        self.audit_id = self._call("POST", "/audits", body)["uuid"]

    def answer(self) -> Answer | None:
        """Return the latest audit's answer, once it has one."""
        audit = self._call("GET", f"/audits/{self.audit_id}")
        if audit["state"] not in _ENDED:
            return None
        message = audit.get("status_message") or ""
        if audit["state"] != "SUCCEEDED" or message.startswith("Nothing preempted:"):
            return Answer(message or f"it is {audit['state']}", failed=True)
        actions = map(action_record, self._watcher.each("actions", audit_uuid=self.audit_id))
        planned = [each for each in actions if each.action and each.state == "PENDING"]
        if not planned:
            return Answer(message)
        self._plan_id = planned[0].plan_id
        victims = {each.server_id: each.inputs["host"] for each in planned}
        return Answer(message, self._plan_id, victims)

    def start(self, plan_id: str) -> None:
        self._call("POST", f"/action_plans/{plan_id}/start")

    def state_at_end(self, plan_id: str) -> str | None:
        state = self._call("GET", f"/action_plans/{plan_id}")["state"]
        return state if state in _ENDED else None

    def preempted(self, plan_id: str) -> bool:
        return any(each.action and each.done_at for each in self._records.actions_of(plan_id))

    def expire(self) -> None:
        """Let a request expire now, which takes it out of the queue and spares its victims."""
        if self.audit_id:
            now = to_text(time.time())
            self._replace(f"/audits/{self.audit_id}", "/parameters/request_expires_at", now)

    def cancel_plan(self, even_running: bool = False) -> None:
        """Cancel the latest plan, unless it is too late for that."""
        if self._plan_id:
            state = self._call("GET", path := f"/action_plans/{self._plan_id}")["state"]
            if state in ("RECOMMENDED", "PENDING"):
                self._replace(path, "/state", "CANCELLED")
            elif state == "ONGOING" and even_running:
                self._replace(path, "/state", "CANCELLING")

    def find_template(self, name: str) -> Json:
        return self._call("GET", f"/audit_templates/{quote(name, safe='')}")

    def _replace(self, record: str, path: str, value: str) -> None:
        self._call("PATCH", record, [{"op": "replace", "path": path, "value": value}])

    def _scoping_template(self) -> str:
        """Return a template with the operator's scope, and nothing else.

        Watcher takes a scope only from a template, and adds that template's default parameters,
        whose targets must not make a boot preempt more.
        """
        template = self.find_template(str(self._template))
        if template["strategy_name"] == PREEMPTION_STRATEGY and not template.get(
            "default_parameters"
        ):
            return template["uuid"]
        digest = hashlib.sha256(json.dumps(template["scope"], sort_keys=True).encode()).hexdigest()
        name = f"preemptible-boot-scope-{digest[:12]}"
        with contextlib.suppress(exceptions.NotFound):
            return self.find_template(name)["uuid"]
        with contextlib.suppress(exceptions.Conflict):
            copy = {"name": name, "scope": template["scope"], **_STRATEGY}
            self._call("POST", "/audit_templates", copy)
        return self.find_template(name)["uuid"]
