"""Makes a request's room one unit at a time, each on the host where it does the least harm."""

import heapq
import sys
from collections import Counter
from operator import attrgetter
from typing import NamedTuple

from watcher_preemptible.engine.gangs import members_of
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.fewest.one_host import OutOfWork
from watcher_preemptible.engine.selection.gangs.harm import Gangs, Harm
from watcher_preemptible.engine.selection.gangs.host_bounds import HostBounds
from watcher_preemptible.engine.selection.gangs.one_host import NO_HARM, GangsOnHost
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.model.cloud import UNCONFIRMED

# Once a host has a set, so many others are searched for one that only wastes less.
_PEERS = 24


class _Offer(NamedTuple):
    """A host in the queue: with a bound on its harm, or once it is searched with its best set."""

    harm: Harm
    host: str
    version: int
    """How often gangs had left the host by then. An offer of an earlier version is void."""
    places: tuple[int, ...] = ()


class UnitByUnit:
    """For one unit that is exact. For more, an early choice may spoil a better whole."""

    def __init__(self, gangs: Gangs, fit: RequestFit, budget: Budget) -> None:
        self._gangs, self._fit, self._budget = gangs, fit.after(()), budget
        self._bounds = HostBounds(gangs, fit)
        self._queue = [_Offer(harm, host, 0) for host, harm in self._bounds.least_harms().items()]
        heapq.heapify(self._queue)
        self._versions = Counter[str]()
        self._taken: set[int] = set()
        self._hit = Counter(gangs.hit)
        self._missing = fit.need - sum(host.units for host in fit.hosts.values())
        self._is_complete = True

    def run(self, known: Harm) -> tuple[list[int], bool]:
        """Return gangs that may make the room, and whether no set beats them and ``known``."""
        gangs, fit = self._gangs, self._fit
        frees_elsewhere = fit.short_of_pools or UNCONFIRMED in map(
            attrgetter("status"), gangs.members
        )
        is_exact = self._missing == 1 and gangs.targets.headroom.met and not frees_elsewhere
        to_beat = known if is_exact else Harm(sys.maxsize, 0, 0, 0, 0)
        peers = _PEERS if self._missing == 1 else 0
        while self._missing > 0 and (offer := self._best_offer(to_beat, peers)):
            self._take(offer.places)
        return sorted(self._taken), is_exact and self._is_complete

    def _best_offer(self, to_beat: Harm, peers_left: int) -> _Offer | None:
        """Search the hosts in the order of their bounds, until none can do better."""
        best: _Offer | None = None
        only_waste_differs = not self._gangs.work and len(self._gangs.level_scores) == 1
        while self._queue and self._queue[0].harm < to_beat:
            is_peer = best and only_waste_differs and self._queue[0].harm[:2] >= best.harm[:2]
            if is_peer and (peers_left := peers_left - 1) < 0:
                break
            offer = heapq.heappop(self._queue)
            if offer.version < self._versions[offer.host]:
                continue
            if better := offer if self._still_holds(offer) else self._search(offer, to_beat):
                if best:
                    heapq.heappush(self._queue, best)
                best, to_beat = better, better.harm
        return best

    def _still_holds(self, offer: _Offer) -> bool:
        """Another host's victim may since have made a second member of one of these."""
        groups = map(self._gangs.apart.get, offer.places)
        return bool(offer.places) and self._hit.keys().isdisjoint(groups)

    def _search(self, offer: _Offer, to_beat: Harm) -> _Offer | None:
        """Return a host's best set if it beats that harm. If not, that becomes its bound."""
        places = [each for each in self._bounds.places_on(offer.host) if each not in self._taken]
        search = None
        try:
            # One awkward host must leave work for the others.
            with self._budget.keeping(1 / 2):
                search = GangsOnHost(self._gangs, self._fit, offer.host, places, self._budget)
                search.run(to_beat, self._hit)
        except OutOfWork:
            self._is_complete = False
        if search and search.found:
            harm, chosen = search.found
            return _Offer(harm, offer.host, offer.version, tuple(chosen))
        heapq.heappush(self._queue, _Offer(to_beat, offer.host, offer.version))
        return None

    def _take(self, places: tuple[int, ...]) -> None:
        victims = members_of(self._gangs.all[place] for place in places)
        self._taken.update(places)
        self._hit.update(self._gangs.apart[each] for each in places if each in self._gangs.apart)
        hosts = self._fit.hosts
        units_before = {i.host: hosts[i.host].units for i in victims if i.host and i.host in hosts}
        self._fit.take(victims)
        # The next unit may now be cheap on any host that they have left.
        for name, units in units_before.items():
            self._missing -= hosts[name].units - units
            self._versions[name] += 1
            if hosts[name].units < self._fit.limit:
                heapq.heappush(self._queue, _Offer(NO_HARM, name, self._versions[name]))
