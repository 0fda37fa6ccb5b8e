"""The candidates on a request's hosts as arrays, to bound what all hosts can gain at once."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import numpy as np

from watcher_preemptible.engine.cloud import Allocation, Instance
from watcher_preemptible.engine.room import Room


class Holdings:
    """One row for each candidate: host by host, and in the candidates' order within a host.

    The bounds are optimistic. They add up a host's providers of a class, and take shared pools
    to be endless.
    """

    def __init__(self, room: Room, candidates: Sequence[Instance]) -> None:
        self.names = list(room.hosts)
        self.rooms = list(room.hosts.values())
        self.amounts = np.array(room.amounts, dtype=float)
        self.free = np.array([each.layout.totals(each.free) for each in self.rooms], dtype=float)
        self.fits = np.array([each.alone + each.pooled for each in self.rooms], dtype=int)
        self._limit = room.limit

        numbers: dict[str | None, int] = dict(zip(self.names, count()))
        kinds: dict[Allocation, int] = defaultdict(count().__next__)
        # One pass, since fetching the instances from memory is most of the cost.
        size = max(1, len(candidates))
        codes = [numbers.get(each.host, -1) * size + kinds[each.allocation] for each in candidates]
        hosts, kind = np.divmod(np.array(codes, dtype=np.int64), size)
        self.rank = np.argsort(hosts * size + np.arange(len(hosts)))[np.count_nonzero(hosts < 0) :]
        """Each row's position among the candidates."""
        self.host = hosts[self.rank]
        self.start = np.searchsorted(self.host, np.arange(len(self.names) + 1))
        """Each host's first row."""
        held = np.array([room.totals(allocation) for allocation in kinds], dtype=float)
        self.held = held.reshape(-1, len(room.amounts))[kind[self.rank]]

    def gains_in_order(self) -> np.ndarray:
        """Return for each row the most that its host gains, once that row and those before go."""
        return self._gains(self.held)

    def gains_at_best(self) -> np.ndarray:
        """Return for a host's nth row the most that it gains from any n victims."""
        largest_first = [column[np.lexsort((-column, self.host))] for column in self.held.T]
        return self._gains(np.column_stack(largest_first))

    def _gains(self, held: np.ndarray) -> np.ndarray:
        fits = np.full(len(self.host), float(self._limit))
        first = self.start[self.host]
        for column, free, amount in zip(held.T, self.free.T, self.amounts, strict=False):
            running = np.cumsum(column)
            freed = running - (running - column)[first]
            np.minimum(fits, np.floor((free[self.host] + freed) / amount), out=fits)
        return fits.astype(int) - self.fits[self.host]
