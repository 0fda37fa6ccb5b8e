"""The ``workload_preemption`` strategy."""

from watcher_preemptible.policy import schema
from watcher_preemptible.records.audits import PREEMPTION_STRATEGY, AuditRecord
from watcher_preemptible.strategies.base import Strategy, loaded_collector
from watcher_preemptible.workflow.context import Context
from watcher_preemptible.workflow.plan import Proposal, propose_preemption


class WorkloadPreemption(Strategy):
    """Deletes or shelves just enough spot servers to meet the audit's targets.

    It needs no metrics and no notifications. When the cloud cannot be read whole, or the
    parameters are invalid, it preempts nothing and says why in the audit's status message.
    """

    NAME = PREEMPTION_STRATEGY
    DISPLAY_NAME = "Workload Preemption"
    SCHEMA = schema.PREEMPTION

    def propose(self, context: Context, audit: AuditRecord) -> Proposal:
        return propose_preemption(
            context,
            audit,
            lambda parameters: loaded_collector().build(audit.scope, parameters).cloud,
        )
