"""Turns a solution of our strategies into an action plan."""

from typing import Any

from oslo_utils import uuidutils
from watcher import objects
from watcher.decision_engine.planner import base

from watcher_preemptible.plugin.connection import CONF
from watcher_preemptible.plugin.database import storable
from watcher_preemptible.plugin.options import GROUP
from watcher_preemptible.workflow.links import linked
from watcher_preemptible.workflow.plan import carrying_on

NAME = "preemption"


class PreemptionPlanner(base.BasePlanner):
    """The plan's status message is the strategy's summary."""

    def schedule(self, context: Any, audit_id: int, solution: Any) -> Any:
        with carrying_on("save the plan", getattr(solution.strategy, "continuous", False)):
            return self._save(context, audit_id, solution)
        # Watcher launches whatever this returns, and a plan that was saved in part must not run.
        return objects.ActionPlan(context, uuid=uuidutils.generate_uuid())

    def _save(self, context: Any, audit_id: int, solution: Any) -> Any:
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

        moves_per_host = CONF[GROUP].max_moves_per_host
        for action in linked(solution.actions, plan.audit.uuid, plan.uuid, moves_per_host):
            objects.Action(context, action_plan_id=plan.id, state="PENDING", **action).create()
        return plan
