"""Which hosts a new server must leave alone: for the pools' headroom, and for reservations."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.engine.targets.kept_room import NOBODY, Kept, Newcomers, is_ample, keep
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import PoolHeadroom
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.host_owners import hosts_of_others
from watcher_preemptible.model.occurrence import Occurrence, simultaneous
from watcher_preemptible.model.request import AmountsByHost
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.policy import Policy

WithoutSpot = Callable[[Usage], Usage]


class KeptRoom(NamedTuple):
    """Hosts on which newcomers would take room that a cycle would then win back from others."""

    keeper: str
    """Such as ``pool gpu`` or ``reservation course``."""
    hosts: frozenset[str]
    why: str
    limits: Mapping[str, int] = {}
    """For other hosts, how many of the newcomers each can take, if not all."""


@dataclass(frozen=True)
class Admission:
    """All who keep room at one moment. ``occurrences`` are without the servers that have come."""

    pools: Sequence[PoolHeadroom] = ()
    occurrences: Sequence[Occurrence] = ()
    now: float = 0
    without_spot: WithoutSpot = Usage.without_spot
    """One whose usage knows no instances gives another way to free what spot servers hold."""

    def kept_from(
        self, usage: Usage, flavor: Flavor, project_id: str | None, newcomers: Newcomers
    ) -> list[KeptRoom]:
        """Return what is kept from new servers of a flavor and project."""
        pools = self.pools if flavor.preemptible else ()
        found = [kept_by(pool, usage, newcomers, self.without_spot) for pool in pools]
        for together in self._rooms(usage, self._keeping_out(flavor, project_id), newcomers):
            # No on-demand server fails, or preempts, for a reservation that cannot be met anyway.
            rooms = [(o, kept) for o, kept in together if flavor.preemptible or kept.can_be_met]
            found.append(_of_reservations(rooms, usage, newcomers))
        return list(filter(None, found))

    def kept_from_move(
        self, usage: Usage, flavor: Flavor, project_id: str | None, newcomers: Newcomers
    ) -> list[KeptRoom]:
        """Do the same for a server that Nova moves, which adds nothing to a pool's use.

        Only room that is ready is kept from spot, or the moves that make it might be refused.
        """
        if not flavor.preemptible:
            return self.kept_from(usage, flavor, project_id, newcomers)
        sets = self._rooms(usage, self._keeping_out(flavor, project_id), newcomers)
        ready = ([(o, kept) for o, kept in together if kept.is_whole] for together in sets)
        return list(filter(None, (_of_reservations(rooms, usage, newcomers) for rooms in ready)))

    def is_ample(
        self, usage: Usage, flavor: Flavor, project_id: str | None, newcomers: Newcomers
    ) -> bool:
        """Return whether the reservations would have their room, wherever the newcomers land."""
        sets = self._bearing_on(self._keeping_out(flavor, project_id))
        return all(is_ample([each.request for each in some], usage, newcomers) for some in sets)

    def rooms_of(self, usage: Usage, counts: Callable[[Occurrence], bool]) -> Iterator[Kept]:
        """Yield how the room stands of some of the reservations."""
        sets = self._rooms(usage, counts, NOBODY)
        return (kept for together in sets for _occurrence, kept in together)

    def needed_whole(
        self, usage: Usage, flavor: Flavor, project_id: str | None, newcomers: Newcomers
    ) -> frozenset[str]:
        """Return the hosts on which they would take room that a reservation has yet to make."""
        sets = self._rooms(usage, self._keeping_out(flavor, project_id), newcomers)
        if not any(kept.clearing for together in sets for _occurrence, kept in together):
            return frozenset()
        at_best = self.kept_from(self.without_spot(usage), flavor, project_id, newcomers)
        return frozenset(host for each in at_best for host in (*each.hosts, *each.limits))

    def reserved(
        self,
        usage: Usage,
        counts: Callable[[Occurrence], bool],
        newcomers: Newcomers,
        even_in_vain: bool = True,
    ) -> dict[str, dict[str, int]]:
        """Return the free room on each host that some of the reservations need.

        Unless ``even_in_vain``, that is left out which is for one that cannot be met.
        """
        most: dict[str, Counter[str]] = defaultdict(Counter)
        for together in self._rooms(usage, counts, newcomers):
            rooms = (kept for _each, kept in together if even_in_vain or kept.can_be_met)
            for host, amounts in _added_up(rooms).items():
                most[host] |= Counter(amounts)
        return {host: dict(amounts) for host, amounts in most.items()}

    def _keeping_out(self, flavor: Flavor, project_id: str | None) -> Callable[[Occurrence], bool]:
        return lambda occurrence: occurrence.keeps_out(flavor, project_id, self.now)

    def _rooms(
        self, usage: Usage, counts: Callable[[Occurrence], bool], newcomers: Newcomers
    ) -> Iterator[list[tuple[Occurrence, Kept]]]:
        """Yield the rooms of those that count, for each set of reservations that add up."""
        for some in self._bearing_on(counts):
            rooms = keep([each.request for each in some], usage, newcomers, self.without_spot)
            yield [(each, kept) for each, kept in zip(some, rooms, strict=True) if counts(each)]

    def _bearing_on(self, counts: Callable[[Occurrence], bool]) -> Iterator[list[Occurrence]]:
        """Yield each set that adds up, as far as its last that counts: earlier ones go first."""
        for together in simultaneous(self.occurrences):
            if places := [place for place, each in enumerate(together) if counts(each)]:
                yield together[: places[-1] + 1]


def keeps_room(parameters: Parameters) -> bool:
    """Return whether a pool with those parameters keeps any room free."""
    return parameters.has_request or any(parameters.percentages.values())


def headroom_of(policy: Policy) -> list[PoolHeadroom]:
    """Return what each acting pool keeps free."""
    found = []
    for pool in policy.acting_pools:
        if (parameters := pool.parameters) and pool.hosts and keeps_room(parameters):
            request = None
            with contextlib.suppress(InvalidParameters):  # Its cycle then keeps no room either.
                request = parameters.request(policy.flavors)
            if request and policy.owners:
                reach = pool.hosts & (request.hosts or pool.hosts)
                request = replace(
                    request, hosts=reach - hosts_of_others(None, policy.owners, reach)
                )
            shares, selection = parameters.percentages, parameters.victim_selection
            found.append(PoolHeadroom(pool.name, pool.hosts, shares, request, selection))
    return found


def kept_by(
    pool: PoolHeadroom,
    everywhere: Usage,
    newcomers: Newcomers,
    without_spot: WithoutSpot = Usage.without_spot,
) -> KeptRoom | None:
    """Return what one pool keeps from new spot servers, if anything."""
    usage, asked, keeper = everywhere.within(pool.hosts), newcomers.total, f"pool {pool.pool}"
    for name in sorted(newcomers.each.keys() & pool.percentages.keys()):
        share, (capacity, free) = pool.percentages[name], usage.totals(name)
        if share and capacity and (free - asked[name]) * 100 < share * capacity:
            why = f"less than {float(share):g}% of {name} would be free"
            return KeptRoom(keeper, pool.hosts, why)
    if not pool.request:
        return None
    rooms = keep([pool.request], usage, newcomers, without_spot)
    why = "it would take the room kept for the pool's request_flavor or request_resources"
    return _closing(keeper, why, rooms, usage, newcomers)


def _of_reservations(
    rooms: Sequence[tuple[Occurrence, Kept]], usage: Usage, newcomers: Newcomers
) -> KeptRoom | None:
    names = ", ".join(each.id.name for each, kept in rooms if kept.amounts or kept.clearing)
    kept = [kept for _occurrence, kept in rooms]
    return _closing(
        f"reservation {names}", "it would take the reserved room", kept, usage, newcomers
    )


def _closing(
    keeper: str, why: str, rooms: Sequence[Kept], usage: Usage, newcomers: Newcomers
) -> KeptRoom | None:
    most = newcomers.fitting_beside(_added_up(rooms), usage)
    full = frozenset(host for host, count in most.items() if not count)
    closed = full.union(*(each.clearing for each in rooms))
    limits = {host: count for host, count in most.items() if host not in closed}
    return KeptRoom(keeper, closed, why, limits) if closed or limits else None


def _added_up(rooms: Iterable[Kept]) -> AmountsByHost:
    total: dict[str, Counter[str]] = defaultdict(Counter)
    for each in rooms:
        for host, amounts in each.amounts.items():
            total[host].update(amounts)
    return total
