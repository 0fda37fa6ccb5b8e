"""Runs forced one-shot audits and their plans. Calls raise keystoneauth's errors."""

import contextlib
import functools
import hashlib
import json
import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from keystoneauth1 import exceptions

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.watcher import WatcherApi
from watcher_preemptible.common.times import to_text
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.audits import GOAL, PREEMPTION_STRATEGY, REQUEST_STRATEGY, request
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.records.verdict import Kind, Verdict

_ENDED = ("SUCCEEDED", "FAILED", "CANCELLED", "SUPERSEDED", "DELETED")
_STRATEGY = {"goal": GOAL, "strategy": PREEMPTION_STRATEGY}


class AuditClient:
    """The audits for one purpose, one after another."""

    def __init__(self, clients: Clients, template: str | None = None) -> None:
        self._watcher, self._records = clients.watcher, ApiRecords(clients)
        self._call = clients.watcher.call
        self._template = template
        self._plan_id = self._parameters_path = ""
        self.audit_id: str | None = None

    @functools.cached_property
    def scope(self) -> list[Any]:
        """The template's, if there is one."""
        return list((self._template and self.find_template(self._template)["scope"]) or ())

    def ask(self, name: str, parameters: Mapping[str, Any]) -> None:
        """Ask on these parameters' terms alone."""
        fields = {"audit_template_uuid": self._scoping_template()} if self._template else _STRATEGY
        self._create(name, parameters, fields)
        self._parameters_path = "/parameters"

    def ask_pools(
        self,
        name: str,
        parameters: Mapping[str, Any],
        overrides: Collection[str] = (),
        exclusions: Sequence[Any] = (),
        binding: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> None:
        """Ask on the terms of each host's pool, but for those that ``overrides`` names.

        ``binding`` is what else the answer must keep to, and ``more`` what only helps to find it.
        """
        scope = [*self.scope, *exclusions]
        wrapped = request(parameters, overrides, scope=scope, binding=binding or {}, **more)
        try:
            self._create(name, wrapped, {"goal": GOAL, "strategy": REQUEST_STRATEGY})
            self._parameters_path = "/parameters/request/parameters"
        except (exceptions.BadRequest, exceptions.NotFound):
            # An engine of the first release lacks that strategy, and would ignore what binds here.
            if exclusions or binding or self._records.pools(time.time()) or self._records.pause():
                raise
            self.ask(name, parameters)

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
            path = f"{self._parameters_path}/request_expires_at"
            _replace(self._watcher, f"/audits/{self.audit_id}", path, to_text(now))

    def cancel_plan(self, even_running: bool = False) -> None:
        if self._plan_id:
            cancel_plan(self._watcher, self._plan_id, even_running)

    def find_template(self, name: str) -> Json:
        return self._call("GET", f"/audit_templates/{quote(name, safe='')}")

    def _create(self, name: str, parameters: Mapping[str, Any], fields: Mapping[str, str]) -> None:
        body = {"name": f"{name}-{uuid.uuid4().hex[:8]}", "audit_type": "ONESHOT", "force": True}
        audit = self._call("POST", "/audits", {**body, **fields, "parameters": parameters})
        self.audit_id = audit["uuid"]

    def _scoping_template(self) -> str:
        """Return a template with the operator's scope, and nothing else.

        Watcher takes a scope only from a template, and adds that template's default parameters,
        whose targets must not make a boot preempt more.
        """
        template = self.find_template(str(self._template))
        if template["strategy_name"] == PREEMPTION_STRATEGY and not template.get(
            "default_parameters"
        ):
            return str(template["uuid"])
        digest = hashlib.sha256(json.dumps(template["scope"], sort_keys=True).encode()).hexdigest()
        name = f"preemptible-boot-scope-{digest[:12]}"
        with contextlib.suppress(exceptions.NotFound):
            return str(self.find_template(name)["uuid"])
        with contextlib.suppress(exceptions.Conflict):
            copy = {"name": name, "scope": template["scope"], **_STRATEGY}
            self._call("POST", "/audit_templates", copy)
        return str(self.find_template(name)["uuid"])


def cancel_plan(watcher: WatcherApi, plan_id: str, even_running: bool = False) -> None:
    """Cancel a plan, unless it is too late for that."""
    state = watcher.call("GET", path := f"/action_plans/{plan_id}")["state"]
    if state in ("RECOMMENDED", "PENDING"):
        _replace(watcher, path, "/state", "CANCELLED")
    elif state == "ONGOING" and even_running:
        _replace(watcher, path, "/state", "CANCELLING")


def _replace(watcher: WatcherApi, record: str, path: str, value: str) -> None:
    watcher.call("PATCH", record, [{"op": "replace", "path": path, "value": value}])
