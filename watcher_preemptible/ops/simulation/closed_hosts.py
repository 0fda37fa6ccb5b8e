"""Asks the scheduler's own code which hosts a simulated server must leave alone."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache, partial

from watcher_preemptible.engine.taken import with_room_taken
from watcher_preemptible.engine.targets.admission import Admission, headroom_of
from watcher_preemptible.engine.targets.kept_room import Newcomers
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.host_owners import hosts_of_others
from watcher_preemptible.model.request import AmountsByHost, Request
from watcher_preemptible.ops.simulation.datacenter import Datacenter
from watcher_preemptible.ops.simulation.reservations import Reservations
from watcher_preemptible.ops.simulation.timeline import Timeline
from watcher_preemptible.ops.simulation.workload import Job
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.scheduler.preemption.reserved import ReservedRoom


class ClosedHosts:
    """A job that has no project is of one that owns and reserves nothing."""

    def __init__(
        self, policy: Policy, datacenter: Datacenter, timeline: Timeline, reservations: Reservations
    ) -> None:
        self._datacenter, self._timeline, self._reservations = datacenter, timeline, reservations
        self._pools = headroom_of(policy)
        self._of_others = cache(partial(hosts_of_others, owners=policy.owners))

    def by_owners(self, job: Job) -> frozenset[str]:
        """Return the hosts of other projects, for an on-demand job."""
        return self._of_others(job.project or "")

    def admission(self) -> Admission:
        awaiting = self._reservations.awaiting()
        return Admission(self._pools, awaiting, self._timeline.now, self._datacenter.without_spot)

    def as_kept(self, job: Job) -> set[str]:
        """Return the hosts on which its next server would take a pool's or a reservation's room."""
        usage, project = self._datacenter.usage, job.project or ""
        kept = self.admission().kept_from(usage, job.flavor, project, self._one_of(job))
        return set[str]().union(*(each.hosts for each in kept))

    def reserved_from(
        self, job: Job, cloud: Cloud, rivals: Iterable[tuple[Job, Mapping[str, int]]]
    ) -> ReservedRoom:
        """Return what a dry run for an on-demand job must leave to the reservations.

        ``rivals`` wait too, each with its nominated hosts. No reservation can count on that room.
        """
        demand = self._datacenter.demand_of(job.flavor)
        landings = [
            (host, self._one_of(rival).each)
            for rival, hosts in rivals
            for host in Counter(hosts).elements()
        ]
        estimate = with_room_taken(cloud, landings)
        asked = Parameters(
            request_resources=demand.resources,
            request_count=job.count,
            request_project=job.project or "",
        )

        def with_room() -> set[str]:
            fit = RequestFit(self._datacenter.usage, Request(demand))
            return fit.by_host().keys() - self.by_owners(job)

        return ReservedRoom(self._reservations.awaiting(), estimate, (), asked, with_room)

    def ready_among(self, nominated: Iterable[str], job: Job, reserved: AmountsByHost) -> set[str]:
        """Return the hosts of a dry run that have room for its next server, beside the reserved."""
        most = self._one_of(job).fitting_beside(reserved, self._datacenter.usage)
        return {host for host in nominated if most.get(host) != 0}

    def _one_of(self, job: Job) -> Newcomers:
        return Newcomers(self._datacenter.demand_of(job.flavor).resources)
