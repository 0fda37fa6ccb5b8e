"""What hosts could do for a request at best, so that most of them need never be read."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from watcher_preemptible.engine.candidates import Reason, filter_candidates, without
from watcher_preemptible.engine.order import in_order
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.cap import VictimLimits
from watcher_preemptible.engine.selection.gain_bounds import GainBounds
from watcher_preemptible.engine.selection.reserve import reserve
from watcher_preemptible.engine.selection.select import Method, select
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.engine.targets.headroom import Headroom
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import SOFT_DELETED, Cloud, Instance
from watcher_preemptible.model.request import Request
from watcher_preemptible.policy.parameters import Parameters


class Cost(NamedTuple):
    """Of a set of victims. Lower is better."""

    level: float
    """Their highest priority."""
    extent: float
    """How many they are; or with ``preference``, how far down the order they reach."""


FREE = Cost(-math.inf, 0)
IMPOSSIBLE = Cost(math.inf, math.inf)


class Outlook(NamedTuple):
    cost: Cost
    hosts: frozenset[str] = frozenset()
    """Where the servers would go."""
    victim_hosts: frozenset[str] = frozenset()
    proven: bool = True


class Prospects:
    """Every cost is a lower bound, if the cloud has no less room or candidates than the real one.

    ``with_room`` names the hosts on which one server really fits now.
    """

    def __init__(self, cloud: Cloud, parameters: Parameters, with_room: Collection[str]) -> None:
        request = parameters.request(cloud.flavors)
        assert request
        self.request: Request = request
        self._method = Method(parameters.victim_selection, Budget())
        self.by_count = parameters.victim_selection == "fewest"

        candidates, dropped = filter_candidates(cloud.instances, cloud, parameters)
        soft_deleted = [each for each in candidates if each.status == SOFT_DELETED]
        leaving = [*dropped.get(Reason.LEAVING, ()), *soft_deleted]  # Neither costs a victim.
        self.being_left = {str(each.host) for each in leaving}
        candidates = in_order(without(candidates, soft_deleted), parameters, cloud)
        held, self._usage = reserve(
            cloud.waiting, candidates, Usage(cloud).after(leaving), self._method
        )
        cap_on = cache(VictimLimits(cloud, parameters).cap_on)
        self._candidates = [each for each in without(candidates, held) if cap_on(each.host)]
        self._instances = cloud.instances

        seem_free = RequestFit(Usage(cloud), Request(request.demand)).by_host().keys()
        #: Hosts on which more is in use than their servers explain, or else less.
        self.fuller, self.emptier = seem_free - with_room, set(with_room) - seem_free

    def outlook(self, hosts: Collection[str]) -> Outlook:
        """Return the best that those hosts can do together."""
        fit = RequestFit(self._usage, replace(self.request, hosts=frozenset(hosts)))
        candidates = [each for each in self._candidates if each.host in fit.hosts]
        chosen = select(candidates, Targets(Headroom(self._usage, {}), fit), self._method)
        if not fit.after(chosen.victims).met:
            return Outlook(IMPOSSIBLE)
        victim_hosts = frozenset(str(each.host) for each in chosen.victims)
        ready = list(fit.by_host())[: fit.need]
        return Outlook(
            self._cost(chosen.victims), victim_hosts.union(ready), victim_hosts, chosen.proven
        )

    def cost_of(self, victim_ids: Collection[str]) -> Cost:
        known = [each for each in self._instances if each.id in victim_ids]
        # One that is too new to be known may be as dear as any.
        unknown = self._candidates[-1:] * (len(victim_ids) - len(known))
        return self._cost([each for each in known if each.status != SOFT_DELETED] + unknown)

    @cached_property
    def ranking(self) -> dict[str, Cost]:
        """For each host that can gain room, the least that any gain costs. The best come first."""
        fit = RequestFit(self._usage, self.request)
        first = _first_gains(fit, self._candidates, at_best=False) if fit.hosts else {}
        levels = {host: _priority(self._candidates[rank]) for host, (rank, _) in first.items()}
        extents = {host: rank for host, (rank, _) in first.items()}
        if self.by_count and first:
            allowed = [i for i in self._candidates if _priority(i) <= levels.get(i.host, -math.inf)]
            extents = {h: n for h, (_, n) in _first_gains(fit, allowed, at_best=True).items()}
        ranked = {h: (Cost(levels[h], extents[h]), rank) for h, (rank, _) in first.items()}

        # Where the room is not what it seems, any one victim may be enough.
        unsure = self.fuller - self.being_left
        for rank, each in reversed(list(enumerate(self._candidates if unsure else ()))):
            if each.host in unsure:
                ranked[each.host] = self._cost([each]), rank
        ranked |= dict.fromkeys(sorted(fit.by_host().keys() - unsure), (FREE, 0))
        return {str(h): ranked[h][0] for h in sorted(ranked, key=ranked.__getitem__)}

    def _cost(self, victims: Collection[Instance]) -> Cost:
        if not victims:
            return FREE
        level = max(map(_priority, victims))
        if self.by_count:
            return Cost(level, len(victims))
        return Cost(level, max(self._ranks.get(each.id, math.inf) for each in victims))

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {each.id: rank for rank, each in enumerate(self._candidates)}


def _priority(instance: Instance) -> int:
    return instance.flavor.terms.priority


def _first_gains(
    fit: RequestFit, candidates: Iterable[Instance], at_best: bool
) -> dict[str | None, tuple[int, int]]:
    """Return for each host the rank and the number of the candidate with which it first gains."""
    bounds = GainBounds(fit, list(candidates))
    rows = np.flatnonzero((bounds.gains_at_best() if at_best else bounds.gains_in_order()) > 0)
    hosts, firsts = np.unique(bounds.host[rows], return_index=True)
    return {
        bounds.names[host]: (int(bounds.rank[row]), int(row - bounds.start[host]) + 1)
        for host, row in zip(hosts.tolist(), rows[firsts].tolist(), strict=True)
    }
