"""Ranks hosts by the least that room on them could cost, so that most need never be read."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from watcher_preemptible.engine.candidates import filter_candidates
from watcher_preemptible.engine.decision import Decision
from watcher_preemptible.engine.gangs import count_second_members, gangs_of
from watcher_preemptible.engine.lost_work import LostWork
from watcher_preemptible.engine.moving.movers import any_movable
from watcher_preemptible.engine.order import in_order
from watcher_preemptible.engine.selection.gain_bounds import GainBounds
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import SOFT_DELETED, Cloud, Instance
from watcher_preemptible.policy.parameters import Parameters


class Cost(NamedTuple):
    """Of a decision. Lower is better, and the fields are in the order in which they matter."""

    level: float = math.inf
    second_members: int = 0
    victims: int = 0
    moves: int = 0
    lost_work: float = 0
    waste: float = 0
    last_rank: float = 0


class Ranking:
    """``estimate`` must have no less room, and no fewer candidates, than the real cloud."""

    def __init__(self, estimate: Cloud, parameters: Parameters) -> None:
        self._estimate, self._parameters = estimate, parameters

    def cost(self, decision: Decision) -> Cost:
        """Return what a decision costs, by the measure of the parameters' way of selecting."""
        if not decision.satisfied:
            return Cost()
        # Nobody misses a soft-deleted server.
        victims = [v.instance for v in decision.victims if v.instance.status != SOFT_DELETED]
        level = max((each.level for each in victims), default=-math.inf)
        last_rank = max((self._ranks.get(each.id, math.inf) for each in victims), default=0)
        seconds = count_second_members(victims)
        if victims and self._parameters.victim_selection != "fewest":
            return Cost(level, seconds, last_rank=last_rank)
        work = self._lost_work
        lost = round(sum(work.of(i) for i in victims if i.host in work.hosts), 6) if work else 0
        waste = round(sum(map(self._fit.size, victims)), 9)
        return Cost(level, seconds, len(victims), len(decision.moves), lost, waste, last_rank)

    @cached_property
    def has_movers(self) -> bool:
        return self._parameters.may_move and any_movable(self._estimate.instances)

    @cached_property
    def hosts(self) -> list[str]:
        """All hosts: those with room first, then by the fewest victims that could gain any."""
        with_room = self._fit.by_host()
        least = self._fewest_to_gain(self._candidates) if self._fit.hosts else {}
        names = (host.name for host in self._estimate.hosts)
        return sorted(names, key=lambda name: (name not in with_room, least.get(name, math.inf)))

    def _fewest_to_gain(self, candidates: Iterable[Instance]) -> dict[str, int]:
        bounds = GainBounds(self._fit, list(candidates))
        rows = np.flatnonzero(bounds.gains_at_best() > 0)
        hosts, firsts = np.unique(bounds.host[rows], return_index=True)
        counts = rows[firsts] - bounds.start[hosts] + 1
        return {bounds.names[host]: int(count) for host, count in zip(hosts, counts, strict=True)}

    @cached_property
    def _fit(self) -> RequestFit:
        request = self._parameters.request({})
        assert request
        return RequestFit(Usage(self._estimate, count_silent=True), request)

    @cached_property
    def _candidates(self) -> list[Instance]:
        cloud, parameters = self._estimate, self._parameters
        candidates = filter_candidates(cloud.instances, cloud, parameters).candidates
        return in_order(candidates, parameters, cloud)

    @cached_property
    def _ranks(self) -> dict[str, int]:
        gangs = gangs_of(self._candidates)
        return {each.id: rank for rank, gang in enumerate(gangs) for each in gang}

    @cached_property
    def _lost_work(self) -> LostWork | None:
        return LostWork.if_wanted(self._estimate, self._parameters)
