"""Turns a solution of our strategies into an action plan."""

from typing import Any

from oslo_utils import uuidutils
from watcher import objects
from watcher.decision_engine.planner import base

from watcher_preemptible.records.model import NOTICE_TYPE, RESUME_TYPE
from watcher_preemptible.runtime.database import storable

NAME = "preemption"


class PreemptionPlanner(base.BasePlanner):
    """Preemptions run side by side, after the plan's notice. Resumptions run one at a time.

    The plan's status message is the strategy's summary, and each action learns its own id, its
    plan's and its audit's, since Watcher shows an action nothing but its input parameters.
    """

    def schedule(self, context: Any, audit_id: int, solution: Any) -> Any:
        plan = objects.ActionPlan(
            context,
            uuid=uuidutils.generate_uuid(),
            audit_id=audit_id,
            strategy_id=objects.Strategy.get_by_name(context, solution.strategy.name).id,
            state="RECOMMENDED" if solution.actions else "SUCCEEDED",
            global_efficacy=solution.global_efficacy,
        )
        if "status_message" in plan.fields:
            plan.status_message = storable(solution.strategy.summary)
        plan.create()
        for indicator in solution.efficacy_indicators:
            objects.EfficacyIndicator(
                context, uuid=uuidutils.generate_uuid(), action_plan_id=plan.id, **indicator
            ).create()

        parents: list[str] = []
        for action in solution.actions:
            action_id = uuidutils.generate_uuid()
            ids = {"action_id": action_id, "plan_id": plan.uuid, "audit_id": plan.audit.uuid}
            objects.Action(
                context,
                uuid=action_id,
                action_plan_id=plan.id,
                action_type=action["action_type"],
                input_parameters={**action["input_parameters"], **ids},
                state="PENDING",
                parents=parents,
            ).create()
            if action["action_type"] in (NOTICE_TYPE, RESUME_TYPE):
                parents = [action_id]
        return plan
