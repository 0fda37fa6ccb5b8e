"""Looks for the fewest victims by trying whole sets, where a test of fit has the last word.

One question to Nova takes milliseconds, so only sets that make room in Placement are tried, and
only one of each kind.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice

from watcher_preemptible.engine.selection.fewest.search import harm
from watcher_preemptible.engine.selection.kinds import by_host, sets_of
from watcher_preemptible.engine.selection.preference import by_preference
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.model.cloud import Instance

# The limits on looking for a better set than the one that is known.
MAX_TRIES = 1000
MAX_SETS = 50_000

_Victims = list[Instance]


class SetSearch:
    def __init__(self, candidates: Sequence[Instance], targets: Targets) -> None:
        assert targets.fit
        self._targets, self._fit = targets, targets.fit
        self._ranks = {each.id: rank for rank, each in enumerate(candidates)}
        self._on_host = by_host(each for each in candidates if each.host in self._fit.hosts)
        self._missing = self._fit.need - sum(host.units for host in self._fit.hosts.values())
        #: For each host, the best set that was found for each number of units that it can gain.
        self._options: dict[str, dict[int, _Victims]] = defaultdict(dict)
        self._tries_left, self._sets_left = MAX_TRIES, MAX_SETS

    def improve(self, known: _Victims) -> tuple[_Victims, bool]:
        """Return the best set, given one that meets the targets. Also say if that is proven."""
        best, size = known, 0
        while size < len(best) and self._tries_left and self._sets_left:
            self._try_sets_of(size := size + 1)
            best = self._better(best, self._cheapest_mix())
        if self._tries_left and self._sets_left:
            return best, True
        return self._better(best, *self._node_by_node()), False

    def _try_sets_of(self, size: int) -> None:
        """Try the sets of that size, the cheapest first, and keep those that gain more."""
        fit = self._fit
        every = (some for each in self._on_host.values() for some in self._sets(each, size))
        sets = list(islice(every, self._sets_left))
        self._sets_left -= len(sets)
        for victims in sorted(sets, key=self._cost):
            host = str(victims[0].host)
            units = fit.hosts[host].units
            reached = units + max(self._options[host], default=0)
            if not self._tries_left or fit.room_without(host, victims) <= reached:
                continue
            self._tries_left -= 1
            if (passing := fit.units_without(host, victims)) > reached:
                self._options[host][passing - units] = victims
                if self._missing == 1:  # No later set is better.
                    return

    def _cheapest_mix(self) -> _Victims:
        """Return the hosts' options that gain what is missing at the least cost, as a knapsack."""
        by_gain: dict[int, _Victims] = {0: []}
        for options in self._options.values():
            for gained, chosen in list(by_gain.items()):
                for gain, victims in options.items():
                    total, both = min(self._missing, gained + gain), self._sorted(chosen + victims)
                    by_gain[total] = min(by_gain.get(total, both), both, key=self._cost)
        return by_gain.get(self._missing, [])

    def _node_by_node(self) -> Iterator[_Victims]:
        """Yield what it comes to if the largest servers of one NUMA node go first."""
        tries_left = MAX_TRIES
        for candidates in self._on_host.values():
            footprints = {each.id: self._fit.footprint(each) for each in candidates}
            nodes_of = {key: each and each.numa_nodes for key, each in footprints.items()}
            for nodes in dict.fromkeys(nodes_of.values()):
                if (tries_left := tries_left - len(candidates)) < 0:
                    return
                order = sorted(
                    candidates, key=lambda i: (nodes_of[i.id] != nodes, -self._fit.size(i))
                )
                yield self._sorted(by_preference(order, self._targets)[0])

    def _sets(self, candidates: _Victims, size: int) -> Iterator[_Victims]:
        """Yield a host's sets of that size. Of servers that are alike, the first in order go."""
        alike: dict[Hashable, _Victims] = defaultdict(list)
        for each in candidates:
            alike[each.allocation, each.level, self._fit.footprint(each)].append(each)
        return map(self._sorted, sets_of(list(alike.values()), size))

    def _better(self, known: _Victims, *others: _Victims) -> _Victims:
        # The search takes shared providers to be endless, so its sets may fall short.
        enough = (each for each in others if self._targets.after(each).met)
        return min([known, *enough], key=self._cost)

    def _cost(self, victims: _Victims) -> tuple[object, ...]:
        waste = round(sum(map(self._fit.size, victims)), 9)
        return harm(victims), waste, sum(self._ranks[each.id] for each in victims)

    def _sorted(self, victims: _Victims) -> _Victims:
        return sorted(victims, key=lambda each: self._ranks[each.id])
