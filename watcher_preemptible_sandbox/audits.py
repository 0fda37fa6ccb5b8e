"""Drive Watcher through its API."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from watcher_preemptible_sandbox.client import Api, Record
from watcher_preemptible_sandbox.errors import SandboxError
from watcher_preemptible_sandbox.waiting import wait_for

GOAL = "workload_optimization"
STRATEGY = "workload_preemption"
_EVERY_LEAP_DAY = "0 0 29 2 *"
_ENDED = ("SUCCEEDED", "FAILED", "CANCELLED")


class Audits:
    """Templates, audits and plans are named by uuid. ``fields`` go into Watcher's request."""

    def __init__(self, api: Api) -> None:
        self.api = api

    def create_template(
        self,
        scope: Sequence[Record] = (),
        goal: str = GOAL,
        strategy: str = STRATEGY,
        **fields: Any,
    ) -> str:
        """``scope`` is the list that Watcher expects under ``compute``."""
        body = {
            "name": f"template-{uuid.uuid4().hex[:8]}",
            "goal": goal,
            "strategy": strategy,
            "scope": [{"compute": list(scope)}] if scope else [],
            **fields,
        }
        return str(self.api.post("/audit_templates", body)["uuid"])

    def create_audit(
        self,
        parameters: Mapping[str, Any],
        scope: Sequence[Record] = (),
        template: str | None = None,
        interval: int | str | None = None,
        **fields: Any,
    ) -> str:
        """An ``interval`` makes it continuous."""
        schedule = {"audit_type": "CONTINUOUS", "interval": str(interval)} if interval else {}
        body = {
            "name": f"audit-{uuid.uuid4().hex[:8]}",
            "audit_template_uuid": template or self.create_template(scope),
            "audit_type": "ONESHOT",
            "parameters": parameters,
            **schedule,
            **fields,
        }
        return str(self.api.post("/audits", body)["uuid"])

    def create_pool(self, name: str = "cloud", scope: Sequence[Record] = (), **terms: Any) -> str:
        """Make an acting pool that sets terms for boots, but hardly ever runs a cycle."""
        return self.create_audit(
            {"cpu_free_percentage": 0, **terms},
            scope,
            interval=_EVERY_LEAP_DAY,
            name=name,
            auto_trigger=True,
            force=True,
        )

    def create_reservation(
        self,
        name: str,
        scope: Sequence[Record] = (),
        interval: int = 2,
        acts: bool = True,
        **parameters: Any,
    ) -> str:
        template = self.create_template(scope, strategy="workload_reservation")
        return self.create_audit(
            parameters,
            template=template,
            interval=interval,
            name=name,
            auto_trigger=acts,
            force=True,
        )

    def audit(self, audit_id: str) -> Record:
        return dict(self.api.get(f"/audits/{audit_id}"))

    def update_audit(self, audit_id: str, **fields: Any) -> None:
        patch = [{"op": "replace", "path": f"/{k}", "value": v} for k, v in fields.items()]
        self.api.patch(f"/audits/{audit_id}", patch)

    def wait_for_audit(self, audit_id: str) -> Record:
        """Return a one-shot audit once it has ended, well or not."""
        return self._wait_for_end(f"/audits/{audit_id}")

    def plans(self, audit_id: str) -> list[Record]:
        """Oldest first."""
        query = {"audit_uuid": audit_id, "sort_key": "id"}
        return list(self.api.pages("/action_plans/detail", "action_plans", **query))

    def plan(self, plan_id: str) -> Record:
        return dict(self.api.get(f"/action_plans/{plan_id}"))

    def actions(self, plan_id: str) -> list[Record]:
        query = {"action_plan_uuid": plan_id, "sort_key": "id"}
        return list(self.api.pages("/actions/detail", "actions", **query))

    def start_plan(self, plan_id: str) -> None:
        self.api.post(f"/action_plans/{plan_id}/start")

    def wait_for_plan(self, plan_id: str) -> Record:
        return self._wait_for_end(f"/action_plans/{plan_id}")

    def run_plan(self, plan_id: str) -> Record:
        self.start_plan(plan_id)
        return self.wait_for_plan(plan_id)

    def recommend(self, parameters: Mapping[str, Any], **options: Any) -> Record:
        """Run a one-shot audit, with the options of ``create_audit``, and return its plan."""
        audit = self.wait_for_audit(self.create_audit(parameters, **options))
        for plan in self.plans(audit["uuid"]):
            return plan
        raise SandboxError(
            f"The audit is {audit['state']}, with no plan: {audit['status_message']}"
        )

    def _wait_for_end(self, path: str) -> Record:
        def ended() -> Record | None:
            record = self.api.get(path)
            return record if record["state"] in _ENDED else None

        return wait_for(ended, f"{path} to end", timeout=300)
