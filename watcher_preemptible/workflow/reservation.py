"""One cycle of a reservation."""

from collections.abc import Callable

from watcher_preemptible.common.aside import computed_aside
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.engine.forecast import Forecast
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.flavor import MAX_NOTICE_SECONDS
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.forecast import has_its_room, read_forecast
from watcher_preemptible.records import status
from watcher_preemptible.records.audits import AuditRecord
from watcher_preemptible.records.planned import actions_for
from watcher_preemptible.workflow.context import Context
from watcher_preemptible.workflow.plan import Proposal

# A server may be owed a longer notice than any of today's flavors gives.
_LOOK_AHEAD_SECONDS = MAX_NOTICE_SECONDS


def propose_reservation(
    context: Context, audit: AuditRecord, read: Callable[[Parameters], Cloud] | None = None
) -> Proposal:
    """``read`` stands in for the context's reader, once instances are needed."""
    if not audit.continuous:
        raise InvalidParameters("a reservation is a continuous audit; give it an interval")
    policy = context.reader.policy()
    reservation = policy.resolved(audit.as_reservation())
    now, pause = context.clock.now(), context.store.pause()
    if pause:
        return Proposal(status.of_pause(pause), status.of_pause(pause))

    proposals = []
    for occurrence in reservation.occurrences(now):
        start = reservation.parameters.schedule.local(occurrence.start)
        if now < occurrence.clearing_from - _LOOK_AHEAD_SECONDS:
            proposals.append(
                Proposal(f"Nothing to preempt. The reservation next starts at {start}.")
            )
        elif has_its_room(context.reader, policy, occurrence, now):
            proposals.append(Proposal(f"Nothing to preempt. No room is missing for {start}."))
        elif forecast := read_forecast(context.reader, reservation, occurrence, read):
            proposals.append(_proposal(forecast))
            if proposals[-1].actions:  # The next cycle turns to the other occurrence.
                return proposals[-1]
    proposals.append(Proposal("Nothing to preempt. The reservation needs no more room."))
    return next((each for each in proposals if each.message), proposals[0])


def _proposal(forecast: Forecast) -> Proposal:
    decision, summary = computed_aside(lambda: (forecast.due_now(), forecast.summary()))
    if not decision:
        return Proposal(f"Nothing to preempt now. {summary}", forecast.shortfall())
    actions = actions_for(decision, forecast.cloud, forecast.parameters)
    return Proposal(decision.summary(), status.of_decision(decision), actions, decision.indicators)
