"""Whether a request fits in its project's limits, beside the others that are being scheduled."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Counted:
    """One of the project's servers."""

    id: str
    usage: Counter[str]
    reservation_id: str | None = None
    """Until it is in a cell: what the servers of one multi-create share."""
    arrival: int = 0
    """Until it is in a cell: its number in the order in which Nova's API took servers."""


@dataclass(frozen=True)
class Excess:
    name: str
    limit: int
    used: int
    asked: int


def excess(
    limits: Mapping[str, int], servers: Sequence[Counted], ids: Collection[str], each: Counter[str]
) -> Excess | None:
    """Return a limit that is broken if the servers with those ids come to use ``each``.

    Boots need no lock. Nova records one before it is scheduled, and each counts all that arrived
    before its own last server. So of any boots that are admitted, the last has counted them all.
    """
    named = [server for server in servers if server.id in ids]
    reservation = next((server.reservation_id for server in named), None)
    if booting := [s for s in servers if reservation and s.reservation_id == reservation]:
        last: float = max(server.arrival for server in booting)
        others = [server for server in servers if server.reservation_id != reservation]
        asked = Counter({name: amount * len(booting) for name, amount in each.items()})
    else:  # A resize, or a multi-create that is named by a server which has just been deleted.
        last, others = math.inf, list(servers)
        asked = each - named[0].usage if named else each
    # Only what grows is checked, so a project that is over a limit can still shrink.
    for name in sorted(limits.keys() & asked.keys()):
        used = sum(server.usage[name] for server in others if server.arrival < last)
        if used + asked[name] > limits[name]:
            return Excess(name, limits[name], used, asked[name])
    return None
