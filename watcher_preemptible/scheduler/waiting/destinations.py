"""The hosts that Watcher is to read besides the shortlist, since servers could move there."""

from collections.abc import Callable
from dataclasses import replace

from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.decision import Decision
from watcher_preemptible.engine.moving.destinations import Destinations
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.scheduler.waiting.shortlist import GROWTH, Shortlist

# Besides the hosts that the estimate would use, in case those are not as it thinks.
_SPARE_HOSTS = 2
# Each takes a decision on the whole estimate.
_MOST_ROUNDS = 4


class MoveProposal:
    """Adds to the shortlist the hosts from which the estimate would move servers.

    ``informed`` returns the estimate with Watcher's records, and is called only if there is a gap.
    """

    def __init__(
        self,
        cloud: Cloud,
        parameters: Parameters,
        shortlist: Shortlist,
        informed: Callable[[], Cloud],
    ) -> None:
        self.destinations: set[str] = set()
        self._shortlist, self._decision = shortlist, None
        movers = [each for each in cloud.instances if each.flavor.terms.movable]
        if movers and Destinations(cloud, Usage(cloud), movers, ()).any_room():
            self._cloud = informed()
            self._decision = self._decide(parameters)
            self._add(_SPARE_HOSTS * (1 + len(cloud.waiting)))

    def widen(self, victims: int | None) -> bool:
        """Add destinations, once, if Watcher needs more victims than the estimate, or refuses."""
        decision, self._decision = self._decision, None
        if not (decision and decision.moves):
            return False
        known = len(self.destinations)
        if victims is None or victims > len(decision.victims):
            self._add(GROWTH * _SPARE_HOSTS * (1 + len(self._cloud.waiting)))
        return len(self.destinations) > known

    def _decide(self, parameters: Parameters) -> Decision | None:
        for _ in range(_MOST_ROUNDS):
            hosts = tuple(self._shortlist.usable)
            decision = decide(self._cloud, replace(parameters, request_hosts=hosts))
            gaining = decision.request.hosts if decision.request and decision.moves else ()
            if self._shortlist.include(gaining):
                self.destinations.update(each.destination for each in decision.moves)
                return decision
        return None

    def _add(self, count: int) -> None:
        """Add that many of the roomiest for each kind of server that could leave the shortlist."""
        cloud, hosts = self._cloud, self._shortlist.hosts
        movers = [i for i in cloud.instances if i.flavor.terms.movable and i.host in hosts]
        places = Destinations(cloud, Usage(cloud), movers, ())
        for each in {(places.kind(each), each.host): each for each in movers}.values():
            self.destinations.update(places.roomiest(each, count))
