"""Whether a request fits in its project's limits, beside the others that are being scheduled."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Boot:
    """A request for new servers that are in no cell yet. Nova's API records them one by one."""

    each: Counter[str]
    size: int
    """How many servers it was made for."""
    recorded: Mapping[int, str]
    """The ids of those that exist, by their index in it."""
    arrival: int | None
    """The number of its first server among all that Nova took, unless that one is deleted."""

    @property
    def count(self) -> int:
        """Its servers, with those that may yet be recorded."""
        return len(self.recorded) + self.size - 1 - max(self.recorded)

    def is_after(self, other: "Boot") -> bool:
        return bool(self.arrival and other.arrival and self.arrival > other.arrival)


@dataclass(frozen=True)
class ProjectUsage:
    servers: Mapping[str, Counter[str]]
    """What each server in a cell counts, by id."""
    boots: Sequence[Boot] = ()


@dataclass(frozen=True)
class Excess:
    name: str
    limit: int
    used: int
    asked: int


def excess(
    limits: Mapping[str, int], usage: ProjectUsage, ids: Collection[str], each: Counter[str]
) -> Excess | None:
    """Return a limit that is broken if the servers with those ids come to use ``each``.

    Boots need no lock. Nova records one before it is scheduled, and each counts all that did not
    arrive after it. So of any boots that are admitted, the last has counted them all.
    """
    own = next((b for b in usage.boots if not set(ids).isdisjoint(b.recorded.values())), None)
    if own:
        others = [boot for boot in usage.boots if boot is not own and not boot.is_after(own)]
        asked = Counter({name: amount * len(own.recorded) for name, amount in each.items()})
    else:  # A resize, or a multi-create that is named by a server which has just been deleted.
        others = list(usage.boots)
        asked = each - usage.servers.get(next(iter(ids)), Counter())
    # Only what grows is checked, so a project that is over a limit can still shrink.
    for name in sorted(limits.keys() & asked.keys()):
        used = sum(server[name] for server in usage.servers.values())
        used += sum(boot.count * boot.each[name] for boot in others)
        if used + asked[name] > limits[name]:
            return Excess(name, limits[name], used, asked[name])
    return None
