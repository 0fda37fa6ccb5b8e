"""Runs a cycle of the workflow as one of Watcher's strategies."""

import abc
import copy
import functools
from typing import Any

from oslo_log import log
from watcher.decision_engine.model.collector import manager
from watcher.decision_engine.strategy.strategies import base

from watcher_preemptible.plugin import collector, compat, connection, planner
from watcher_preemptible.plugin.goal import INDICATORS
from watcher_preemptible.plugin.housekeeping import Housekeeping
from watcher_preemptible.plugin.late_cycles import allow_late_cycles
from watcher_preemptible.policy.schema import Schema
from watcher_preemptible.readers.assembly import ReadSettings
from watcher_preemptible.records.audits import BOOT_PREFIX, GOAL, RESUMPTION_STRATEGY, AuditRecord
from watcher_preemptible.workflow.context import Context
from watcher_preemptible.workflow.plan import Proposal, carrying_on, run_cycle

LOG = log.getLogger(__name__)

_HOUSEKEEPING = Housekeeping()


@functools.cache
def loaded_collector() -> collector.AllocationCollector:
    """Load it once: each load makes Watcher read its configuration files again."""
    loaded: collector.AllocationCollector
    loaded = manager.CollectorManager().get_cluster_model_collector(collector.NAME)
    return loaded


class Strategy(base.BaseStrategy):
    NAME: str
    DISPLAY_NAME: str
    SCHEMA: Schema

    def __init__(self, config: Any, osc: Any = None) -> None:
        super().__init__(config, osc)
        self.planner = planner.NAME
        self.summary = ""
        self.continuous = False

    @classmethod
    def get_name(cls) -> str:
        return cls.NAME

    @classmethod
    def get_display_name(cls) -> str:
        return cls.DISPLAY_NAME

    get_translatable_display_name = get_display_name

    @classmethod
    def get_schema(cls) -> Schema:
        return copy.deepcopy(cls.SCHEMA)

    @classmethod
    def get_goal_name(cls) -> str:
        return GOAL

    @classmethod
    def get_config_opts(cls) -> list[Any]:
        return []

    @property
    def compute_model(self) -> collector.AllocationModel:
        return loaded_collector().build(self.audit_scope)

    @abc.abstractmethod
    def propose(self, context: Context, audit: AuditRecord) -> Proposal: ...

    def pre_execute(self) -> None:
        pass

    post_execute = pre_execute

    def do_execute(self, audit: Any = None) -> None:
        def propose(context: Context, current: AuditRecord) -> Proposal:
            compat.check_release()
            return self.propose(context, current)

        self.continuous = bool(audit and audit.audit_type == "CONTINUOUS")
        given = AuditRecord(
            audit.uuid if audit else "",
            "ONGOING",
            self.input_parameters,
            self.audit_scope,
            0,
            self.continuous,
        )
        proposal = run_cycle(connection.context(), given, propose, self.NAME == RESUMPTION_STRATEGY)
        if not (audit and (audit.name or "").startswith(BOOT_PREFIX)):  # A boot waits for this.
            with carrying_on("clear old plans and audits away"):
                _HOUSEKEEPING.run()
        if self.continuous:
            with carrying_on("keep late cycles from being dropped"):
                allow_late_cycles()
        for kind, inputs in proposal.actions:
            self.solution.actions.append({"action_type": kind, "input_parameters": inputs.stored()})
        self.solution.set_efficacy_indicators(
            **dict.fromkeys(INDICATORS, 0) | dict(proposal.indicators)
        )
        self.summary = proposal.summary
        if proposal.message and not ReadSettings.parse(proposal.message):
            LOG.warning("%s", proposal.message)
        elif proposal.actions:
            LOG.info("%s", proposal.summary)
