"""Whether a reservation can be met, if nothing changes until its victims have to be warned."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

from watcher_preemptible.common.text import counted, plain, tally
from watcher_preemptible.engine.candidates import Reason
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.decision import Decision
from watcher_preemptible.engine.reserving.aged import aged
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.occurrence import Occurrence
from watcher_preemptible.policy.in_force import TermsInForce
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.reservations import ResolvedReservation

_HOUR = 3600
_NO_HINDRANCE = (Reason.NOT_NEEDED, Reason.LEAVING, Reason.HOST_NOT_COUNTED, Reason.HOST_OF_OTHERS)


@dataclass(frozen=True)
class Forecast:
    """``cloud`` is today's, and ``parameters`` ask for the servers that have yet to come."""

    reservation: ResolvedReservation
    occurrence: Occurrence
    cloud: Cloud
    parameters: Parameters

    @cached_property
    def decision(self) -> Decision:
        """Who would go, among the servers that will be old enough by then."""
        return decide(self._cloud_then, self.parameters)

    @cached_property
    def plan_at(self) -> float:
        """The latest time at which a cycle can begin, for the room to be ready at the start."""
        decision, terms_on = self.decision, TermsInForce(self.cloud, self.parameters).on
        # A server whose move fails is preempted, and must then still get its notice.
        leaving = [*(v.instance for v in decision.victims), *(m.instance for m in decision.moves)]
        on_their_terms = [(each.flavor, terms_on(each.host)) for each in leaving]
        lead = self.reservation.lead_seconds(on_their_terms, with_moves=bool(decision.moves))
        return self.occurrence.start - lead

    def due_now(self) -> Decision | None:
        """Return what a cycle is to do now, if it is time for anybody to go."""
        if not self.decision.displaced_ids or self.cloud.taken_at < self.plan_at:
            return None
        # Only a flavor that has since been changed or deleted makes its time come that early.
        is_early = self._cloud_then is not self.cloud
        return decide(self.cloud, self.parameters) if is_early else self.decision

    @cached_property
    def missing(self) -> int:
        """For how many of its servers no room can be made."""

        def is_too_many(count: int) -> bool:
            fewer = replace(self.parameters, request_count=count, victim_selection="preference")
            return not decide(self._cloud_then, fewer).satisfied

        wanted = self.parameters.request_count
        if self.decision.satisfied:
            return 0
        return wanted - bisect_left(range(1, wanted), True, key=is_too_many)

    @property
    def start(self) -> str:
        """On the clocks of its own zone."""
        return self.reservation.parameters.schedule.local(self.occurrence.start)

    def shortfall(self) -> str | None:
        """Say what is missing, and what keeps the spot servers that might help."""
        if not self.missing:
            return None
        flavor, each = self.occurrence.flavor, self.occurrence.request.demand.resources
        amounts = ", ".join(f"{self.missing * amount} {name}" for name, amount in each.items())
        passed_over = self.decision.passed_over.items()
        counts = {why.value: len(some) for why, some in passed_over if why not in _NO_HINDRANCE}
        return (
            f"Cannot be met at {self.start}: there is no room for {self.missing} of "
            f"{counted(self.parameters.request_count, 'server')} of {plain(flavor.name, 60)} "
            f"({amounts})." + (f" Passed over: {tally(counts)}." if counts else "")
        )

    def summary(self) -> str:
        """Say in a sentence or two how it stands."""
        if shortfall := self.shortfall():
            return shortfall
        if not self.decision.displaced_ids:
            return f"No server has to give way for the start at {self.start}."
        count, when = len(self.decision.displaced_ids), max(self.plan_at, self.cloud.taken_at)
        begins = self.reservation.parameters.schedule.local(when)
        servers = counted(count, "server")
        return f"For the start at {self.start}, {servers} would give way from {begins}."

    @cached_property
    def _cloud_then(self) -> Cloud:
        cloud = aged(self.cloud, wait := self.occurrence.clearing_from - self.cloud.taken_at)
        if wait < _HOUR:
            return cloud
        # Hosts with one policy share one value, and must go on doing so.
        unused = {
            key: replace(each, hourly_limits=tuple(replace(h, used=0) for h in each.hourly_limits))
            for key, each in {id(each): each for each in cloud.policies.values()}.items()
        }
        policies = {host: unused[id(each)] for host, each in cloud.policies.items()}
        return replace(cloud, policies=policies)
