"""What both strategies do around their decision, so that no error ends a continuous audit."""

import abc
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from oslo_log import log
from watcher.decision_engine.model.collector import manager
from watcher.decision_engine.strategy.strategies import base

from watcher_preemptible import collector, planner
from watcher_preemptible.engine.errors import PreemptibleError
from watcher_preemptible.goal import INDICATORS
from watcher_preemptible.records.model import GOAL
from watcher_preemptible.runtime import database, releases, tidying

LOG = log.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    summary: str
    actions: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    """Each action's type and input parameters."""
    indicators: Mapping[str, int] = field(default_factory=lambda: dict.fromkeys(INDICATORS, 0))
    needs_attention: bool = False
    """Whether the summary belongs in the audit's status message too."""


@functools.cache
def _collector() -> collector.AllocationCollector:
    """Load it once: each load makes Watcher read its configuration files again."""
    return manager.CollectorManager().get_cluster_model_collector(collector.NAME)


class Strategy(base.BaseStrategy):
    NOTHING_DONE: str

    def __init__(self, config: Any, osc: Any = None) -> None:
        super().__init__(config, osc)
        self.planner = planner.NAME
        self.summary = ""

    @classmethod
    def get_goal_name(cls) -> str:
        return GOAL

    @classmethod
    def get_translatable_display_name(cls) -> str:
        return str(cls.get_display_name())

    @classmethod
    def get_config_opts(cls) -> list[Any]:
        return []

    @property
    def allocation_collector(self) -> collector.AllocationCollector:
        return _collector()

    @property
    def compute_model(self) -> collector.AllocationModel:
        return self.allocation_collector.build(self.audit_scope)

    @abc.abstractmethod
    def outcome(self, values: Mapping[str, Any]) -> Outcome:
        """Read the cloud and decide, with these parameters."""

    def pre_execute(self) -> None:
        try:
            tidying.tidy_after_dead_plans()
        except Exception:
            LOG.exception("Cannot tidy up after earlier plans")

    def do_execute(self, audit: Any = None) -> None:
        outcome = self._outcome_or_why_not(audit)
        for action_type, inputs in outcome.actions:
            self.solution.actions.append({"action_type": action_type, "input_parameters": inputs})
        self.solution.set_efficacy_indicators(**outcome.indicators)
        self.summary = outcome.summary
        if outcome.actions or outcome.needs_attention:
            LOG.log(log.WARNING if outcome.needs_attention else log.INFO, "%s", outcome.summary)
        if audit is not None and "status_message" in audit.fields:
            message = database.storable(outcome.summary) if outcome.needs_attention else None
            database.set_audit_message(audit.uuid, message)

    def post_execute(self) -> None:
        pass

    def _outcome_or_why_not(self, audit: Any) -> Outcome:
        try:
            if refusal := releases.refusal():
                raise PreemptibleError(refusal)
            # Watcher hands a continuous audit the parameters that it had when it began.
            return self.outcome(
                database.audit(audit.uuid).parameters if audit else self.input_parameters
            )
        except PreemptibleError as error:
            why = str(error)
        except Exception as error:
            LOG.exception("Cannot decide")
            why = f"unexpected {type(error).__name__}; see the decision engine's log"
        return Outcome(f"{self.NOTHING_DONE}: {why}", needs_attention=True)
