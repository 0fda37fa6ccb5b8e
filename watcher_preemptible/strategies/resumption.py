"""The ``workload_resumption`` strategy."""

from watcher_preemptible.policy import schema
from watcher_preemptible.records.audits import RESUMPTION_STRATEGY, AuditRecord
from watcher_preemptible.strategies.base import Strategy
from watcher_preemptible.workflow.context import Context
from watcher_preemptible.workflow.plan import Proposal, propose_resumption


class WorkloadResumption(Strategy):
    """Unshelves the servers that preemption shelved, longest waiting first.

    A server comes back only if it fits on a host, and every percentage still holds with the
    margin added. One that its owner shelved, or that reached its maximum age, stays shelved.
    """

    NAME = RESUMPTION_STRATEGY
    DISPLAY_NAME = "Workload Resumption"
    SCHEMA = schema.RESUMPTION

    def propose(self, context: Context, audit: AuditRecord) -> Proposal:
        return propose_resumption(context, audit)
