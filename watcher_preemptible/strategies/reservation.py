"""The ``workload_reservation`` strategy."""

from watcher_preemptible.policy import schema
from watcher_preemptible.records.audits import RESERVATION_STRATEGY, AuditRecord
from watcher_preemptible.strategies.base import Strategy, loaded_collector
from watcher_preemptible.workflow.context import Context
from watcher_preemptible.workflow.plan import Proposal
from watcher_preemptible.workflow.reservation import propose_reservation


class WorkloadReservation(Strategy):
    """Has room for a number of on-demand servers ready at set times.

    Spot servers give way on their pools' terms, and as late as those allow. If the whole room
    cannot be made, nobody goes, and the audit's status message says what is missing.
    """

    NAME = RESERVATION_STRATEGY
    DISPLAY_NAME = "Workload Reservation"
    SCHEMA = schema.RESERVATION

    def propose(self, context: Context, audit: AuditRecord) -> Proposal:
        return propose_reservation(
            context,
            audit,
            lambda parameters: loaded_collector().build(audit.scope, parameters).cloud,
        )
