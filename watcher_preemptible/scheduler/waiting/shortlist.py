"""The few hosts about which Watcher is asked, widened while one outside could do better."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from itertools import islice

from watcher_preemptible.engine.prospects import IMPOSSIBLE, Cost, Outlook, Prospects
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.schema import MAX_REQUEST_HOSTS

GROWTH = 8
# So few hosts can all be put through the filters, at no cost to speak of.
_FEW = 16


class Shortlist:
    """``cloud`` is an estimate. ``passing`` asks Nova's filters, and is called for few hosts."""

    def __init__(
        self,
        cloud: Cloud,
        parameters: Parameters,
        usable: Collection[str],
        with_room: Collection[str],
        passing: Callable[[Collection[str]], Collection[str]],
    ) -> None:
        self._parameters, self._with_room, self._passing = parameters, with_room, passing
        self._prospects = prospects = Prospects(cloud, parameters, with_room)
        # Less those that Nova's filters have refused.
        self._usable = set(usable)
        self._passed: set[str] = set()

        best = self._best_that_passes(self._usable - prospects.fuller)
        #: Where victims will probably go.
        self.expected = best.victim_hosts
        self.hosts = set(best.hosts)
        # The estimate cannot judge these. Only Watcher knows if a silent one was lately up.
        silent = {host.name for host in cloud.hosts if host.silent}
        counting = {host.name for host in cloud.hosts if host.up and host.enabled}
        unsure = prospects.emptier & (silent | counting) | prospects.being_left & silent
        self._add(sorted(unsure), MAX_REQUEST_HOSTS)
        if prospects.fuller:
            self._add([h for h in self._contenders(best.cost) if h in prospects.fuller], GROWTH)
        if best.cost == IMPOSSIBLE:  # Watcher can tell why, from the hosts with most spot servers.
            spot = Counter(each.host for each in cloud.instances)
            self._add(sorted(self._usable & counting, key=lambda h: (-spot[h], h)), GROWTH)

    @property
    def usable(self) -> Collection[str]:
        return self._usable

    def include(self, hosts: Collection[str]) -> bool:
        """Add those hosts, if Nova's filters pass them all."""
        self._filter(hosts)
        if passed := self._passed.issuperset(hosts):
            self._add(hosts, len(hosts))
            self.expected = frozenset(hosts) or self.expected
        return passed

    def learn(self, cloud: Cloud) -> None:
        """Go on with a better estimate."""
        self._prospects = Prospects(cloud, self._parameters, self._with_room)

    def known_to_pass(self) -> list[str]:
        if len(self._usable) <= _FEW:
            self._filter(self._usable)
        return sorted(self._passed)

    def prepare_proof(self) -> None:
        """Rank the hosts now, for a caller that would only be waiting."""
        self._contenders(IMPOSSIBLE)

    def proves(self, victim_ids: Collection[str] | None) -> bool:
        """Return whether no host outside could improve on those victims, or on a refusal."""
        prospects, cost = self._prospects, self._cost(victim_ids)
        if not (contenders := self._contenders(cost)):
            return True
        if prospects.request.count > 1 and not prospects.by_count and cost != IMPOSSIBLE:
            return False  # Going equally far down the order does not mean equally many.
        best = prospects.outlook(self._rivalling(contenders))
        return best.proven and best.cost >= cost

    def widen(self, victim_ids: Collection[str] | None) -> bool:
        """Add hosts that could do better. Return whether there were any, within the limit."""
        size, cost = len(self.hosts), self._cost(victim_ids)
        while len(self.hosts) == size < MAX_REQUEST_HOSTS and not self.proves(victim_ids):
            contenders = self._contenders(cost)
            best = self._best_that_passes(self._rivalling(contenders) - self._prospects.fuller)
            self._add([*sorted(best.hosts), *contenders], max(len(best.hosts), GROWTH * size))
        return len(self.hosts) > size

    def _cost(self, victim_ids: Collection[str] | None) -> Cost:
        return IMPOSSIBLE if victim_ids is None else self._prospects.cost_of(victim_ids)

    def _contenders(self, cost: Cost) -> list[str]:
        """Return the hosts outside that could be part of something better, the best first."""
        prospects = self._prospects
        if self._spreads and prospects.by_count and cost.extent:
            cost = Cost(cost.level, IMPOSSIBLE.extent)  # One host's victims can serve many.
        outside = self._usable - self.hosts
        return [h for h, least in prospects.ranking.items() if least < cost and h in outside]

    def _rivalling(self, contenders: Iterable[str]) -> set[str]:
        return {*contenders, *(self.hosts if self._spreads else ())}

    @property
    def _spreads(self) -> bool:
        request = self._prospects.request
        return request.count > 1 and not request.same_host

    def _best_that_passes(self, hosts: set[str]) -> Outlook:
        more = 0
        while not (best := self._prospects.outlook(hosts & self._usable)).hosts <= self._passed:
            # After a refusal, the next best are tried along with it, in ever larger batches.
            unknown = (hosts & self._usable) - self._passed
            following = (h for h in self._prospects.ranking if h in unknown) if more else ()
            self._filter([*best.hosts, *islice(following, more)])
            more = GROWTH * (more or 1)
        return best if len(best.hosts) <= MAX_REQUEST_HOSTS else Outlook(IMPOSSIBLE)

    def _add(self, hosts: Iterable[str], count: int) -> None:
        """Add that many, the first that pass."""
        goal = min(len(self.hosts) + count, MAX_REQUEST_HOSTS)
        queue = [h for h in dict.fromkeys(hosts) if h in self._usable and h not in self.hosts]
        while queue and len(self.hosts) < goal:
            batch, queue = queue[:count], queue[count:]
            self._filter(batch)
            self.hosts.update([h for h in batch if h in self._passed][: goal - len(self.hosts)])
            count *= GROWTH

    def _filter(self, hosts: Iterable[str]) -> None:
        if unknown := set(hosts) - self._passed:
            self._passed.update(self._passing(unknown))
            self._usable -= unknown - self._passed
