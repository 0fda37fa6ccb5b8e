"""The candidates on a request's hosts as arrays, to bound what all hosts can gain at once."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count, repeat
from operator import attrgetter

import numpy as np

from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.model.cloud import Allocation, Instance


class GainBounds:
    """One row for each candidate: host by host, and in the candidates' order within a host.

    The bounds are optimistic. They add up a host's providers of a class, and take shared pools
    to be endless.
    """

    def __init__(self, fit: RequestFit, candidates: Sequence[Instance]) -> None:
        self.names = list(fit.hosts)
        self.host_fits = list(fit.hosts.values())
        self.amounts = np.array(fit.amounts, dtype=float)
        self.free = np.array(
            [each.layout.totals(each.free) for each in self.host_fits], dtype=float
        )
        self.fits = np.array([each.alone + each.pooled for each in self.host_fits], dtype=int)
        self._limit = fit.limit

        numbers: dict[str | None, int] = dict(zip(self.names, count()))
        kinds: dict[Allocation, int] = defaultdict(count().__next__)
        on_hosts = list(map(attrgetter("host"), candidates))
        allocations = list(map(attrgetter("allocation"), candidates))
        hosts = np.fromiter(map(numbers.get, on_hosts, repeat(-1)), np.int64)
        kind = np.fromiter(map(kinds.__getitem__, allocations), np.int64)
        size = len(candidates)
        self.rank = np.argsort(hosts * size + np.arange(size))[np.count_nonzero(hosts < 0) :]
        """Each row's position among the candidates."""
        self.host = hosts[self.rank]
        self.start = np.searchsorted(self.host, np.arange(len(self.names) + 1))
        """Each host's first row."""
        held = np.array([fit.totals(allocation) for allocation in kinds], dtype=float)
        self._held_by_kind, self._kind = held.reshape(-1, len(fit.amounts)), kind[self.rank]
        self.held = self._held_by_kind[self._kind]

    def gains_in_order(self) -> np.ndarray:
        """Return for each row the most that its host gains, once that row and those before go."""
        return self._gains(self.held)

    def gains_at_best(self) -> np.ndarray:
        """Return for a host's nth row the most that it gains from any n victims."""
        largest_first = []
        for amounts in self._held_by_kind.T:
            # Sorting one whole number that stands for host and amount is the quickest way.
            sizes, places = np.unique(-amounts, return_inverse=True)
            keys = np.sort(self.host * len(sizes) + places[self._kind])
            largest_first.append(-sizes[keys - self.host * len(sizes)])
        return self._gains(np.column_stack(largest_first))

    def _gains(self, held: np.ndarray) -> np.ndarray:
        fits = np.full(len(self.host), float(self._limit))
        first = self.start[self.host]
        for column, free, amount in zip(held.T, self.free.T, self.amounts, strict=False):
            running = np.cumsum(column)
            freed = running - (running - column)[first]
            np.minimum(fits, np.floor((free[self.host] + freed) / amount), out=fits)
        # On a host that is overcommitted, the first victims gain nothing.
        return np.asarray(np.maximum(fits, 0) - self.fits[self.host], dtype=int)
