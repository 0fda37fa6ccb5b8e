"""The ``preference`` selection: take candidates in order, then spare the needless."""

from collections.abc import Iterator, Sequence

import numpy as np

from watcher_preemptible.engine.cloud import Instance
from watcher_preemptible.engine.holdings import Holdings
from watcher_preemptible.engine.room import Room
from watcher_preemptible.engine.targets import Targets


def walk(candidates: Sequence[Instance], targets: Targets) -> list[Instance]:
    """Return the victims, and leave them taken. Targets that are out of reach are lowered."""
    headroom, room = targets.headroom, targets.room
    end = headroom.take_enough(candidates) if headroom else 0
    if room:
        longer, taken = _take_for_request(candidates, end, room)
        if not headroom:
            return targets.spare_needless([candidates[rank] for rank in sorted(taken)])
        headroom.take(candidates[end:longer])
        end = longer
        room.take([candidates[rank] for rank in range(end) if rank not in taken])
    return targets.spare_needless(candidates[:end])


def _take_for_request(
    candidates: Sequence[Instance], least: int, room: Room
) -> tuple[int, set[int]]:
    """Walk on until the request is met. Return where the walk ends, and whom it has taken.

    Most steps free nothing that a server could use yet. They are put off until the host is
    close to gaining room, and on most hosts that never happens.
    """
    # A look at the first few is much cheaper than one at all, and mostly enough.
    for some in (candidates[: len(candidates) // 4], candidates):
        taken: set[int] = set()
        for rank, ranks in _steps(some, room):
            room.take([candidates[each] for each in ranks])
            taken.update(ranks)
            if room.met:
                return max(least, rank + 1), taken
        room.spare([candidates[rank] for rank in taken])
    room.give_up()
    return least, set()


def _steps(candidates: Sequence[Instance], room: Room) -> Iterator[tuple[int, Sequence[int]]]:
    """Yield each place in the order where room may be gained, and whom to take there."""
    if room.short_of_pools:
        yield from ((rank, (rank,)) for rank in range(len(candidates)))
        return
    holdings = Holdings(room, candidates)
    rows = np.flatnonzero(holdings.gains_in_order() > 0)
    next_row = holdings.start.tolist()
    for row in rows[np.argsort(holdings.rank[rows])].tolist():
        host = holdings.host[row]
        ranks = holdings.rank[next_row[host] : row + 1].tolist()
        next_row[host] = row + 1
        yield ranks[-1], ranks
