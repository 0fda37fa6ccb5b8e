"""The fewest victims for a request, as long as shared pools have room.

Hosts are then independent. An option is a number of victims on one host, with a bound on the
servers that it gains. A knapsack picks the cheapest options; those are searched exactly, which
may lower their gain; and that repeats until the knapsack picks only exact ones.
"""

from collections.abc import Sequence

import numpy as np

from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.fewest import knapsack
from watcher_preemptible.engine.selection.fewest.attempt import Attempt
from watcher_preemptible.engine.selection.fewest.one_host import HostSearch, OutOfWork, Shape
from watcher_preemptible.engine.selection.gain_bounds import GainBounds
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.model.cloud import Instance

STEP_WORK = 5
_CELLS_PER_WORK = 400
# Steps of each round that may go into choosing among equally small sets.
LEAN_STEPS = 2_000
# How many options as good as a picked one are searched with it. It doubles with each round.
FIRST_PEERS = 24
_RANK_WEIGHT = 1e-5


class AcrossHosts:
    """Option n of a host is its nth row of gain bounds. ``enough`` victims are known to suffice.

    Among equally small sets it leans to the least of the ``losses``, or else to the least waste.
    """

    def __init__(
        self,
        candidates: Sequence[Instance],
        fit: RequestFit,
        enough: int,
        budget: Budget,
        losses: Sequence[float] = (),
    ) -> None:
        self._candidates = candidates
        self._bounds = bounds = GainBounds(fit, candidates)
        self._wanted = fit.need - int(bounds.fits.sum())
        self._victims = np.arange(len(bounds.host)) - bounds.start[bounds.host] + 1
        self._gains = np.minimum(bounds.gains_at_best(), max(0, self._wanted))
        self._gains[self._victims > enough] = 0
        self._most_hosts = min(self._wanted, enough)
        wastes = (bounds.held / bounds.amounts).sum(axis=1)
        sizes = np.array(losses)[bounds.rank] if losses else wastes
        weights = sizes + _RANK_WEIGHT * bounds.rank / len(candidates)
        # So scaled, the weights of a whole set are worth less than one victim.
        self._weights = weights / ((weights.max(initial=0) + 1) * (enough + 1))
        # An option that is not searched yet counts as heavy, so that exact ones win ties.
        self._costs = self._victims * (1 + 1 / (enough + 1))
        self._exact: dict[int, list[int]] = {}
        self._budget = budget

    def solve(self) -> Attempt:
        bound, peers = 0, FIRST_PEERS
        while self._wanted > 0:
            ranked = self._ranked()
            options = self._shortlist(ranked)
            if not self._budget.spend(len(options) * (self._wanted + 2000) / _CELLS_PER_WORK):
                break
            hosts, gains = self._bounds.host[options], self._gains[options]
            picked = options[knapsack.cheapest(hosts, gains, self._costs[options], self._wanted)]
            bound = int(self._victims[picked].sum())
            unsure = [option for option in picked.tolist() if option not in self._exact]
            if not unsure:
                return Attempt([rank for option in picked for rank in self._exact[option]], bound)
            unsure += self._peers(unsure, ranked, peers)
            peers *= 2
            try:
                for option in unsure:
                    self._search(option, LEAN_STEPS // len(unsure))
            except OutOfWork:
                break
        return Attempt(bound=bound)

    def hosts(self) -> list[str]:
        """Return the hosts that victims could give room, those that need the fewest first."""
        bounds = self._bounds
        gains = bounds.gains_at_best()
        # With pools, a server that moves onto the host's own disk is a gain too.
        has_pools = np.array([each.pooled > 0 for each in bounds.host_fits], dtype=bool)
        rows = np.flatnonzero((gains > 0) | has_pools[bounds.host])
        price = self._victims[rows] / np.maximum(gains[rows], 0.001)
        in_order = bounds.host[rows[np.argsort(price, kind="stable")]]
        return [bounds.names[host] for host in dict.fromkeys(in_order.tolist())]

    def _ranked(self) -> np.ndarray:
        """Return the options that beat their host's smaller ones: by victims, then best first."""
        gains, bounds = self._gains, self._bounds
        options = np.flatnonzero(gains > np.where(self._victims > 1, np.roll(gains, 1), 0))
        oldest = bounds.rank[bounds.start[bounds.host[options]]]
        keys = (oldest, self._costs[options], -gains[options], self._victims[options])
        return options[np.lexsort(keys)]

    def _shortlist(self, ranked: np.ndarray) -> np.ndarray:
        """Keep as many options of each size as a set can have hosts: one of them is always free."""
        victims = self._victims[ranked]
        place = np.arange(len(ranked)) - np.searchsorted(victims, victims)
        return np.sort(ranked[place < self._most_hosts])

    def _peers(self, options: list[int], ranked: np.ndarray, count: int) -> list[int]:
        known = {*options, *self._exact}
        kinds = sorted({(self._victims[option], self._gains[option]) for option in options})
        peers = []
        for victims, gain in kinds:
            alike = ranked[(self._victims[ranked] == victims) & (self._gains[ranked] == gain)]
            peers += [each for each in alike.tolist() if each not in known][:count]
        return peers

    def _search(self, option: int, lean_steps: int) -> None:
        bounds = self._bounds
        host = bounds.host[option]
        fit, rows = bounds.host_fits[host], slice(bounds.start[host], bounds.start[host + 1])
        shapes: dict[tuple[int, ...], Shape] = {}
        for rank, weight in zip(
            bounds.rank[rows].tolist(), self._weights[rows].tolist(), strict=True
        ):
            vector = fit.layout.vector(self._candidates[rank].allocation)
            if (shape := shapes.get(vector)) is None:
                shape = shapes[vector] = Shape(vector, [], [])
            shape.ranks.append(rank)
            shape.weights.append(weight)
        victims = int(self._victims[option])
        steps = self._budget.left // STEP_WORK
        search = HostSearch(fit, list(shapes.values()), steps, lean_steps)
        try:
            search.run(victims, int(self._gains[option]))
        finally:
            self._budget.spend(STEP_WORK * (steps - max(0, search.steps)))
        self._exact[option] = search.ranks
        self._costs[option] = victims + search.weight
        # Fewer victims on this host cannot gain more.
        up_to_here = self._gains[rows.start : option + 1]
        np.minimum(up_to_here, search.gain, out=up_to_here)
