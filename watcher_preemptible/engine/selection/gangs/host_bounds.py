"""The least that room for one more unit could cost on each host, worked out for all at once."""

import numpy as np

from watcher_preemptible.engine.selection.gain_bounds import GainBounds
from watcher_preemptible.engine.selection.gangs.harm import Gangs, Harm
from watcher_preemptible.engine.targets.request_fit import RequestFit

# Keeps rounding errors from making a bound too high.
_MARGIN = 1e-6


class HostBounds:
    """One row for each gang on each host, with what its members there hold."""

    def __init__(self, gangs: Gangs, fit: RequestFit) -> None:
        self._gangs = gangs
        self._sizes = gangs.sizes
        by_member = GainBounds(fit, gangs.members)
        places = np.repeat(np.arange(len(self._sizes)), self._sizes)[by_member.rank]
        # A gang's members follow each other, so those on one host have adjacent rows.
        firsts = np.flatnonzero(np.diff(by_member.host * len(self._sizes) + places, prepend=-1))
        self._host, self._place = by_member.host[firsts], places[firsts]
        self._held = np.add.reduceat(by_member.held, firsts) if len(firsts) else by_member.held
        self._start = np.searchsorted(self._host, np.arange(len(by_member.names) + 1))
        self._numbers = {name: number for number, name in enumerate(by_member.names)}
        self._lacking = np.outer(by_member.fits + 1, by_member.amounts) - by_member.free
        self._has_space = by_member.fits < fit.limit

    def places_on(self, host: str) -> list[int]:
        """Return the gangs that have a member there."""
        number = self._numbers[host]
        return list(self._place[self._start[number] : self._start[number + 1]].tolist())

    def least_harms(self) -> dict[str, Harm]:
        """Return a bound for each host that could gain room at all."""
        hosts = len(self._numbers)
        can_gain = self._has_space & (np.diff(self._start) > 0)
        for held, lacking in zip(self._held.T, self._lacking.T, strict=True):
            can_gain &= np.bincount(self._host, held, hosts) >= lacking
        rows = np.flatnonzero(can_gain[self._host])
        sizes = self._sizes[self._place[rows]]
        smallest = np.full(hosts, self._sizes.max())
        np.minimum.at(smallest, self._host[rows], sizes)

        gang_counts = np.maximum(1, np.ceil(self._least(rows, np.ones(len(rows)))))
        victims = np.maximum(gang_counts * smallest, np.ceil(self._least(rows, sizes)))
        losses = self._least(rows, np.array(self._gangs.losses)[self._place[rows]])
        bounds = zip(self._numbers, can_gain, victims.astype(int).tolist(), losses, strict=True)
        return {name: Harm(0, n, n, float(loss), 0) for name, can, n, loss in bounds if can}

    def _least(self, rows: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """Return each host's cost for its dearest class, if any fraction of a gang could go."""
        host, least = self._host[rows], np.zeros(len(self._numbers))
        first_row = np.searchsorted(host, host)
        for all_held, lacking in zip(self._held.T, self._lacking.T, strict=True):
            held = np.maximum(all_held[rows], _MARGIN)
            cheapest_first = np.lexsort((costs / held, host))
            held, cost = held[cheapest_first], costs[cheapest_first]
            before = np.cumsum(all_held[rows][cheapest_first]) - all_held[rows][cheapest_first]
            share = np.clip((lacking[host] - (before - before[first_row])) / held, 0, 1)
            np.maximum(least, np.bincount(host, share * cost, len(least)), out=least)
        return least * (1 - _MARGIN)
