"""The room that a request, and the servers that it moves, must leave to reservations."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache

from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.engine.moving.reserved import reserved_from_moves
from watcher_preemptible.engine.reserving.turns import candidates_in
from watcher_preemptible.engine.taken import with_room_taken
from watcher_preemptible.engine.targets.admission import Admission
from watcher_preemptible.engine.targets.kept_room import Newcomers
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.occurrence import Occurrence, still_to_come
from watcher_preemptible.model.request import AmountsByHost, Demand
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.reservations import created_among

# Only spot servers are kept out according to their flavor.
_ON_DEMAND = Flavor("", vcpus=0, ram=0, disk=0)


class ReservedRoom:
    """Only the estimate has all hosts, so it says where the room lies for the fresh reads too.

    ``with_room`` gives the hosts that could take one of the request's servers as they are.
    """

    def __init__(
        self,
        occurrences: Sequence[Occurrence],
        estimate: Cloud,
        servers: Collection[Server],
        asked: Parameters,
        with_room: Callable[[], Collection[str]],
    ) -> None:
        #: What counts as used on each host, as of the latest read.
        self.taken: dict[str, dict[str, int]] = {}
        #: The hosts on which the request would take room that a reservation has yet to make.
        self.closed_hosts = frozenset[str]()
        self._estimate = estimate
        self._from_request: AmountsByHost = {}
        self._from_moves: AmountsByHost = {}
        if occurrences:
            left = still_to_come(occurrences, created_among(servers))
            self._place(
                Admission((), list(map(_summed, left)), estimate.taken_at), asked, with_room
            )

    def _place(
        self, admission: Admission, asked: Parameters, with_room: Callable[[], Collection[str]]
    ) -> None:
        estimate, project_id = self._estimate, asked.request_project
        leaving = (each for each in estimate.instances if each.is_going)
        as_it_is = Usage(estimate, count_silent=True)
        usage = as_it_is.after(leaving)

        def keeps_it_out(occurrence: Occurrence) -> bool:
            return occurrence.keeps_out(_ON_DEMAND, project_id, admission.now)

        if any(map(keeps_it_out, admission.occurrences)):
            offered = with_room() if asked.request_count > 1 else None
            newcomers = Newcomers(asked.request_resources, asked.request_count, offered=offered)
            # Room that is ready is not traded for room that is only to come.
            rooms = admission.rooms_of(as_it_is, keeps_it_out)
            if all(each.is_whole for each in rooms if each.can_be_met):
                usage = as_it_is
            self._from_request = admission.reserved(
                usage, keeps_it_out, newcomers, even_in_vain=False
            )
            # The rest of its room may come from any spot server in time, or from a candidate now.
            candidates = cache(lambda: candidates_in(estimate))
            just_now = replace(admission, without_spot=lambda some: some.after(candidates()))
            for each in (admission, just_now):
                self.closed_hosts |= each.needed_whole(usage, _ON_DEMAND, project_id, newcomers)
            if asked.request_count == 1:
                # It may land on room that would fit elsewhere, so no move may count on that place.
                displaced = (
                    _with_room_for(each, asked) if keeps_it_out(each) else each
                    for each in admission.occurrences
                )
                admission = replace(admission, occurrences=list(displaced))
        self._from_moves = {
            host: Counter(amounts) - Counter(self._from_request.get(host, {}))
            for host, amounts in reserved_from_moves(estimate, admission, usage).items()
        }

    def taken_from(self, cloud: Cloud) -> Cloud:
        """Return the estimate, or a fresh read, with the reserved room in use."""
        if not (self._from_request or self._from_moves):
            return cloud
        estimated = {host.name: host.inventories for host in self._estimate.hosts}
        hosts = [each for each in cloud.hosts if each.in_scope and each.name in self._from_request]
        for host in hosts:
            # Race: what has landed there since the mirror was read is likely the reservation's
            # own. To count that as use and as reserved would take a needless victim.
            known = estimated[host.name]
            landed = {n: i.used - known[n].used for n, i in host.inventories.items() if n in known}
            self.taken[host.name] = dict(Counter(self._from_request[host.name]) - +Counter(landed))
        cloud = with_room_taken(cloud, [(host.name, self.taken[host.name]) for host in hosts])
        return replace(cloud, reserved=self._from_moves)


def _with_room_for(occurrence: Occurrence, asked: Parameters) -> Occurrence:
    """Return one with as many more servers as the request's one could keep from their host."""
    request, taken = occurrence.request, asked.request_resources
    most = max(
        math.ceil(taken.get(name, 0) / n) for name, n in request.demand.resources.items() if n
    )
    return occurrence.for_count(request.count + min(request.count, most))


def _summed(occurrence: Occurrence) -> Occurrence:
    """The estimate has one provider for a host's whole tree, with the traits of them all."""
    demand = occurrence.request.demand
    summed = Demand.of_resources(
        demand.resources, [*demand.traits.names(), *demand.required_anywhere]
    )
    return replace(occurrence, request=replace(occurrence.request, demand=summed))
