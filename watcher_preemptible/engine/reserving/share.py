"""One reservation's share of a cloud, and what that leaves to another."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from watcher_preemptible.common.text import plain
from watcher_preemptible.engine.taken import with_room_taken
from watcher_preemptible.model.cloud import Cloud, Instance
from watcher_preemptible.model.occurrence import Occurrence


class Share(NamedTuple):
    occurrence: Occurrence
    servers: Counter[str]
    """For how many of its servers each host has room, once the victims have gone."""
    victims: Sequence[Instance] = ()

    @property
    def missing_vcpus(self) -> int:
        """The vCPUs of its servers that have no room."""
        missing = self.occurrence.request.count - self.servers.total()
        return missing * self.occurrence.flavor.vcpus


def left_to(
    own: Occurrence, cloud: Cloud, before: Sequence[Share], after: Sequence[Share] = ()
) -> Cloud:
    """Return a cloud in which others have their shares, from turns before its own and after it."""
    held = {
        victim.id: f"reservation {plain(share.occurrence.id.name, 63)} needs its room"
        for share in (*before, *after)
        for victim in share.victims
    }
    instances = [replace(i, protected=held[i.id]) if i.id in held else i for i in cloud.instances]
    taken = taken_from(own, before, after)
    # What their victims leave over is not free yet, so no server can be moved there.
    to_come = {host: gains for host, each in taken.items() if (gains := -Counter(each))}
    return replace(with_room_taken(cloud, taken.items()), instances=instances, reserved=to_come)


def taken_from(
    own: Occurrence, before: Sequence[Share], after: Sequence[Share] = ()
) -> dict[str, dict[str, int]]:
    """Return by how much others' shares lessen each host's free room, at the worst while it lasts.

    What the victims of those ``before`` it leave over is a gain. That of those ``after`` it is not,
    or two plans could each count on the other.
    """
    starts = {share.occurrence.start for share in (*before, *after)}
    at_each_start = []
    for moment in {own.start, *(each for each in starts if own.start < each < own.end)}:
        at_each_start.append(taken := _net_use(before, moment))
        taken.update(+_net_use(after, moment))
    worst: dict[str, dict[str, int]] = defaultdict(dict)
    for host, name in set().union(*at_each_start):
        worst[host][name] = max(each[host, name] for each in at_each_start)
    return worst


def _net_use(shares: Sequence[Share], moment: float) -> Counter[tuple[str, str]]:
    """Return, by host and class, what their servers need then, less what their victims held."""
    use = Counter[tuple[str, str]]()
    for occurrence, servers, victims in shares:
        if occurrence.start <= moment < occurrence.end:
            each = occurrence.request.demand.resources
            use.update({(h, name): n * each[name] for h, n in servers.items() for name in each})
        for victim in victims if occurrence.start <= moment else ():
            use.subtract({(str(victim.host), name): n for name, n in victim.resources().items()})
    return use
