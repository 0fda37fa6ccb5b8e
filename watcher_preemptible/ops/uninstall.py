"""Removes our audits, plans and templates from Watcher, which cannot show them without us."""

import contextlib
from dataclasses import dataclass
from functools import partial

from keystoneauth1.exceptions import BadRequest

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import API_ERRORS, NOT_FOUND, Json, describe, reading
from watcher_preemptible.common.clock import REAL_CLOCK
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.text import counted
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.audits import GOAL, OUR_STRATEGIES
from watcher_preemptible.records.runner import cancel_plan
from watcher_preemptible.workflow.pause import pause

_PLAN_SECONDS = 120
_PASSES = 4
_AGAIN = "Preemption stays paused. Run this command again"
_RUNNING = ("PENDING", "ONGOING", "CANCELLING")


@dataclass(frozen=True)
class Belongings:
    """Watcher's answer for each thing of ours."""

    audits: list[Json]
    plans: list[Json]
    templates: list[Json]

    @classmethod
    def read(cls, clients: Clients) -> "Belongings":
        watcher = clients.watcher
        with reading("Watcher"):
            # By strategy, so that the plans of an archived audit are found too.
            plans = [
                p for name in OUR_STRATEGIES for p in watcher.each("action_plans", strategy=name)
            ]
            audits, templates = (
                list(watcher.each(k, goal=GOAL)) for k in ("audits", "audit_templates")
            )
        return cls(audits, plans, templates)

    def __bool__(self) -> bool:
        return bool(self.audits or self.plans or self.templates)

    def __str__(self) -> str:
        audits, plans = counted(len(self.audits), "audit"), counted(len(self.plans), "plan")
        return f"{audits}, {plans} and {counted(len(self.templates), 'template')}"


def uninstall(reader: LiveReader, by: str) -> None:
    """Archive them all. It can be run again after any failure."""
    clients = reader.clients
    # 1. Withdraw every notice while its records are still there. No later cycle would.
    pause(reader, REAL_CLOCK, by, "uninstall")
    try:
        # Race: a cycle that is under way can save its plan, and set its audit going again.
        for _ in range(_PASSES):
            if not ((found := Belongings.read(clients)).audits or found.plans):
                # 4. The templates go last, since the pause is one of them.
                clients.concurrently(partial(_archive, clients, "audit_templates"), found.templates)
                return
            # 2. Watcher archives no audit or plan that can still run.
            _stop(clients, found)
            # 3. The plans before their audits, without which Watcher cannot show them.
            clients.concurrently(partial(_archive, clients, "action_plans"), found.plans)
            clients.concurrently(partial(_archive, clients, "audits"), found.audits)
    except API_ERRORS as error:
        raise PreemptibleError(f"Watcher failed: {describe(error)}. {_AGAIN}") from None
    raise PreemptibleError(f"new audits keep coming; stop nova-scheduler-preemptible. {_AGAIN}")


def _stop(clients: Clients, found: Belongings) -> None:
    watcher = clients.watcher
    for audit in found.audits:
        if audit["state"] in ("PENDING", "ONGOING"):
            cancel = [{"op": "replace", "path": "/state", "value": "CANCELLED"}]
            with contextlib.suppress(BadRequest):  # It has just ended by itself.
                watcher.call("PATCH", f"/audits/{audit['uuid']}", cancel)
    plan_ids = [plan["uuid"] for plan in found.plans if plan["state"] in _RUNNING]
    for plan_id in plan_ids:
        cancel_plan(watcher, plan_id)

    def running() -> list[str]:
        states = {key: watcher.call("GET", f"/action_plans/{key}")["state"] for key in plan_ids}
        return [key for key, state in states.items() if state in _RUNNING]

    # Under the pause, only those go on whose order Nova already has.
    if not REAL_CLOCK.wait_until(lambda: not running(), _PLAN_SECONDS):
        raise PreemptibleError(f"these plans have not ended: {', '.join(running())}. {_AGAIN}")


def _archive(clients: Clients, kind: str, row: Json) -> None:
    # The decision engine clears old ones away too. One that runs again is left to the next pass.
    with contextlib.suppress(BadRequest, *NOT_FOUND):
        clients.watcher.call("DELETE", f"/{kind}/{row['uuid']}")
