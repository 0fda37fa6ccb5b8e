"""Looks for the best victims without whom Nova's own filters accept a request.

One question to Nova takes milliseconds, so only sets that make room in Placement are tried, and
only one of each kind.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from watcher_preemptible.engine.candidates import Reason, filter_candidates, without
from watcher_preemptible.engine.order import in_order
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.cap import VictimLimits
from watcher_preemptible.engine.selection.fewest.search import harm
from watcher_preemptible.engine.selection.kinds import by_host, sets_of
from watcher_preemptible.engine.selection.reserve import reserve
from watcher_preemptible.engine.selection.select import Method, select
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.engine.targets.headroom import Headroom
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import SOFT_DELETED, Cloud, Instance
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.scheduler.waiting.request import HostTrial

# The limits on looking for a better set than the first that was found.
MAX_TRIES = 1000
MAX_SETS = 50_000

_Victims = list[Instance]


class Found(NamedTuple):
    victims: _Victims
    servers_by_host: Mapping[str, int]
    """Where the servers fit once the victims are gone, and those that are leaving."""
    proven: bool


class SetSearch:
    """``cloud`` is read as Watcher would. Among equal sets, one off the ``busy`` hosts wins."""

    def __init__(
        self,
        cloud: Cloud,
        parameters: Parameters,
        trials: Mapping[str, HostTrial],
        busy: Collection[str] = (),
    ) -> None:
        request = parameters.request(cloud.flavors)
        assert request
        self._trials, self._busy = trials, busy
        self._method = Method(parameters.victim_selection, Budget())
        self._limits = VictimLimits(cloud, parameters)
        candidates, dropped = filter_candidates(cloud.instances, cloud, parameters)
        candidates = in_order(candidates, parameters, cloud)
        self.leaving = dropped.get(Reason.LEAVING, [])
        usage = Usage(cloud, count_silent=True).after(self.leaving)
        held, usage = reserve(cloud.waiting, candidates, usage, self._method)
        self._fit = RequestFit(usage, request)
        self._targets = Targets(Headroom(usage, {}), self._fit)
        self._hosts = sorted(self._fit.hosts.keys() & trials.keys())
        self._candidates = without(candidates, held)
        self._ranks = {each.id: rank for rank, each in enumerate(self._candidates)}
        self._leaving_on = by_host(self.leaving)
        self._answers: dict[tuple[str, frozenset[str]], int] = {}

    def best(self) -> Found | None:
        candidates = self._candidates
        while (found := self._best_of(candidates)) and not self._limits.allow(found.victims):
            candidates = self._limits.narrowed(candidates, found.victims)
        return found

    def _best_of(self, candidates: _Victims) -> Found | None:
        useful = [each for each in candidates if each.host in self._hosts]
        if (victims := self._walk(useful, [], self._fit.need)) is None:
            return None
        proven = True
        if self._method.name == "fewest" and victims and victims[-1].status != SOFT_DELETED:
            # Nobody misses a soft-deleted server, so only the others are to be few.
            given = [each for each in useful if each.status == SOFT_DELETED]
            allowed = [i for i in without(useful, given) if i.level <= victims[-1].level]
            fewest, proven = self._fewest(allowed, given, without(victims, given))
            victims = [*(self._walk(given, fewest, self._fit.need) or ()), *fewest]
        # Shared providers were taken to be endless.
        victims = self._in_order(select(candidates, self._targets, self._method, victims).victims)
        if not self._fit.after(victims).met:
            return None
        return Found(victims, self._servers_by_host(victims), proven)

    def _walk(self, order: _Victims, given: _Victims, need: int) -> _Victims | None:
        """Take them in order until that many units fit, then spare the needless, last first."""
        gone = by_host(given)
        units = self._units_by_host(given)
        total, taken = sum(units.values()), []

        def change(host: str) -> None:
            nonlocal total
            total += (now := self._units(host, gone[host])) - units[host]
            units[host] = now

        for each in order:
            if total >= need:
                break
            taken.append(each)
            gone[str(each.host)].append(each)
            change(str(each.host))
        if total < need:
            return None
        for each in taken[::-1]:
            gone[host := str(each.host)].remove(each)
            change(host)
            if total >= need:
                taken.remove(each)
            else:
                gone[host].append(each)
                change(host)
        return taken

    def _fewest(self, allowed: _Victims, given: _Victims, best: _Victims) -> tuple[_Victims, bool]:
        """Try sets by size. Each host's best for a number of units is one option of a knapsack."""
        on_host, gone = by_host(allowed), by_host(given)
        reached = self._units_by_host(given)
        base, missing = dict(reached), self._fit.need - sum(reached.values())
        options: dict[str, list[tuple[int, _Victims]]] = defaultdict(list)
        last_try, sets_left = len(self._answers) + MAX_TRIES, MAX_SETS
        for size in range(1, len(best) + 1):
            if size > len(best):
                break
            every = (some for each in on_host.values() for some in self._sets(each, size))
            sets = list(islice(every, sets_left))
            sets_left -= len(sets)
            gaining = [s for s in sets if self._room(at := _host(s), s + gone[at]) > base[at]]
            for victims in sorted(gaining, key=self._cost):
                if len(self._answers) >= last_try:
                    break
                host = _host(victims)
                both = victims + gone[host]
                if self._room(host, both) > reached[host] < self._units(host, both):
                    reached[host] = self._units(host, both)
                    options[host].append((reached[host] - base[host], victims))
                    if missing == 1:  # No later set is better.
                        break
            best = min(best, self._cheapest(options, missing) or best, key=self._cost)
            if not sets_left or len(self._answers) >= last_try:
                return min(best, *self._node_by_node(on_host, given), key=self._cost), False
        return best, True

    def _node_by_node(self, on_host: Mapping[str, _Victims], given: _Victims) -> list[_Victims]:
        """Return what the largest servers of each NUMA node come to, within a limit of tries."""
        found, last_try = [], len(self._answers) + MAX_TRIES
        for host, candidates in on_host.items():
            nodes_of = {each.id: self._trials[host].nodes_of(each.id) for each in candidates}
            for nodes in sorted(set(nodes_of.values())):
                if len(self._answers) < last_try:
                    order = sorted(
                        candidates, key=lambda i: (nodes_of[i.id] != nodes, -self._fit.size(i))
                    )
                    found.append(self._in_order(self._walk(order, given, self._fit.need) or []))
        return list(filter(None, found))

    def _sets(self, candidates: _Victims, size: int) -> Iterator[_Victims]:
        """Yield a host's sets of that size. Of servers that are alike, the first in order go."""
        alike: dict[Hashable, _Victims] = defaultdict(list)
        for each in candidates:
            footprint = self._trials[str(each.host)].footprint(each.id)
            alike[each.allocation, each.level, footprint].append(each)
        return map(self._in_order, sets_of(list(alike.values()), size))

    def _cheapest(
        self, options: Mapping[str, list[tuple[int, _Victims]]], missing: int
    ) -> _Victims | None:
        by_gain: dict[int, _Victims] = {0: []}
        for own in options.values():
            for gained, chosen in list(by_gain.items()):
                for gain, victims in own:
                    total, both = min(missing, gained + gain), self._in_order(chosen + victims)
                    by_gain[total] = min(by_gain.get(total, both), both, key=self._cost)
        return by_gain.get(missing)

    def _cost(self, victims: _Victims) -> tuple[object, ...]:
        busy = any(each.host in self._busy for each in victims)
        waste = round(sum(map(self._fit.size, victims)), 9)
        return harm(victims), busy, waste, sum(self._ranks[each.id] for each in victims)

    def _in_order(self, victims: Sequence[Instance]) -> _Victims:
        return sorted(victims, key=lambda each: self._ranks[each.id])

    def _servers_by_host(self, victims: _Victims) -> dict[str, int]:
        units = self._units_by_host(victims)
        return {host: count * self._fit.unit for host, count in units.items() if count}

    def _units_by_host(self, victims: _Victims) -> dict[str, int]:
        gone = by_host(victims)
        return {host: self._units(host, gone[host]) for host in self._hosts}

    def _room(self, host: str, victims: _Victims) -> int:
        """Return how many units Placement would have room for."""
        fit = self._fit.hosts[host]
        return sum(fit.layout.fits(fit.layout.freed(fit.free, victims)))

    def _units(self, host: str, victims: _Victims) -> int:
        """Return how many of those Nova would accept."""
        if not (room := self._room(host, victims)):
            return 0
        gone = frozenset(each.id for each in (*victims, *self._leaving_on[host]))
        if (host, gone) not in self._answers:
            unit = self._fit.unit
            self._answers[host, gone] = self._trials[host].accepts(gone, room * unit) // unit
        return self._answers[host, gone]


def _host(victims: _Victims) -> str:
    return str(victims[0].host)
