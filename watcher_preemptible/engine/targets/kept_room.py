"""Where the room lies that is kept for requests whose servers are still to come.

Such room belongs to no host for good: a host is free for others as long as the requests would still
fit elsewhere. So it is worked out anew for each newcomer.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import permutations
from typing import NamedTuple

from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.request import AmountsByHost, Demand, Request

#: So many requests are tried in every order. For more, a few likely orders must do.
FEW_ENOUGH_FOR_ALL_ORDERS = 3


@dataclass(frozen=True)
class Newcomers:
    """Servers that are about to be placed, and must leave the kept room alone."""

    each: Mapping[str, int]
    """What each of them takes of its host."""
    count: int = 1
    earlier: Sequence[Mapping[str, int]] = ()
    """The same for each other server that is on its way, and may land on any host."""
    offered: Collection[str] | None = None
    """The hosts that they could use, or ``None`` for any."""

    @property
    def total(self) -> Counter[str]:
        """What they and the earlier ones take in all."""
        own = Counter({name: self.count * amount for name, amount in self.each.items()})
        return sum(map(Counter, self.earlier), own)

    def fitting_beside(self, kept: AmountsByHost, usage: Usage) -> dict[str, int]:
        """Return how many of them a host can take, for each that cannot take them all."""
        earlier, most = sum(map(Counter, self.earlier), Counter[str]()), {}
        for host, amounts in kept.items():
            counts = [
                (free - amounts[name] - earlier[name]) // self.each[name]
                for name in amounts.keys() & self.each.keys()
                if self.each[name] and (free := usage.free_on_host(host, name)) is not None
            ]
            most[host] = max(0, min(counts, default=self.count))
        return {host: count for host, count in most.items() if count < self.count}


NOBODY = Newcomers({}, count=0)


class Kept(NamedTuple):
    """The room of one request."""

    amounts: AmountsByHost = {}
    """What each host must keep free at least."""
    is_whole: bool = True
    """Whether all of it is free now."""
    clearing: frozenset[str] = frozenset()
    """The hosts on which the rest could be made. There are none if not even all spot would do."""

    @property
    def can_be_met(self) -> bool:
        return self.is_whole or bool(self.clearing)


def keep(
    requests: Sequence[Request],
    usage: Usage,
    newcomers: Newcomers,
    without_spot: Callable[[Usage], Usage] = Usage.without_spot,
) -> list[Kept]:
    """Return the room of each request. They add up, and the first has the first choice.

    ``without_spot`` is called only if some do not fit in what is free.
    """
    # Only to be quick: until spot is taken as gone, no other host matters.
    asked, useful = requests, hosts_with_room(requests, usage)
    requests = [replace(r, hosts=useful if r.hosts is None else useful & r.hosts) for r in asked]
    if is_ample(requests, usage, newcomers):
        return [Kept() for _request in requests]

    # 1. Place them in what is free. One that could never be met displaces no other.
    hopeless: set[int] = set()
    placed, left = place_together(dict(enumerate(requests)), usage, newcomers)
    if not _all_whole(requests, placed):
        hopeless = hopeless_among(asked, without_spot(usage))
    if hopeless:
        hopeful = {place: each for place, each in enumerate(requests) if place not in hopeless}
        placed, left = place_together(hopeful, usage, newcomers)
        for place in sorted(hopeless):
            placed[place] = RequestFit(left, requests[place]).place_all(left)

    # 2. One that is short also keeps the room that it would have alone. The others may have theirs
    # made elsewhere. Race: or a server of theirs holds room, and does not count as come yet.
    short = {p for p, units in placed.items() if p in hopeless or not _is_whole(requests[p], units)}
    for place in sorted(short) if len(requests) > 1 else ():
        alone = RequestFit(usage, requests[place]).place_all(usage.after(()))
        for host, count in (alone - placed[place]).items():
            each = requests[place].demand.resources
            left.occupy_host(host, {name: count * amount for name, amount in each.items()})
        placed[place] |= alone

    # 3. A host need not keep what would fit elsewhere. But several newcomers, or the rooms of
    # several requests on one host, might all count on the same spare room. And while a request is
    # short, no gap is spare.
    is_alone = newcomers.count + len(newcomers.earlier) == 1
    may_shift = set(usage.hosts if is_alone and short <= hopeless else ())
    found, left_without_spot = [Kept()] * len(requests), cache(lambda: without_spot(left))
    for place, units in reversed(placed.items()):
        request = requests[place]
        fit = RequestFit(left, request)
        spare = {host: min(n, fit.limit - units[host]) for host, n in fit.by_host().items()}
        in_all = sum(spare.values())
        staying = units - Counter(
            {host: in_all - spare.get(host, 0) for host in may_shift & {*units}}
        )
        may_shift -= units.keys()
        each = dict(zip(fit.classes, fit.amounts, strict=True))
        amounts = {host: {name: n * each[name] for name in each} for host, n in staying.items()}

        # 4. Where the rest is yet to be made, even a small gap is a part of it.
        clearing = frozenset[str]()
        if place in short - hopeless:
            clearing = frozenset(
                RequestFit(left_without_spot(), asked[place]).by_host()
                # Earlier ones lie in its way, and could have their room made elsewhere.
                or RequestFit(without_spot(usage), asked[place]).by_host()
            )
        found[place] = Kept(amounts, place not in short, clearing)
    return found


def is_ample(requests: Sequence[Request], usage: Usage, newcomers: Newcomers) -> bool:
    """Return whether all could be placed, the largest first, wherever the newcomers land."""
    before = [(newcomers.each, newcomers.count), *((each, 1) for each in newcomers.earlier)]
    for request in sorted(requests, key=largest_first):
        each = request.demand.resources
        most_lost = sum(
            count * max(math.ceil(taken.get(name, 0) / amount) for name, amount in each.items())
            for taken, count in before
        )
        if not RequestFit(usage, replace(request, count=request.count + most_lost)).met:
            return False
        before.append((each, request.count))
    return True


def hosts_with_room(requests: Sequence[Request], usage: Usage) -> frozenset[str]:
    """Return those on which a server of some request would fit. On a full cloud, they are few."""
    demands: list[Demand] = []
    for request in requests:
        if request.demand not in demands:
            demands.append(request.demand)
    fits = (RequestFit(usage, Request(demand)).by_host() for demand in demands)
    return frozenset[str]().union(*fits)


def place_together(
    requests: Mapping[int, Request], usage: Usage, newcomers: Newcomers
) -> tuple[dict[int, Counter[str]], Usage]:
    """Place them in the first of a few orders in which all fit, or else in their own."""
    by_size = sorted(requests, key=lambda place: largest_first(requests[place]))
    by_hosts = sorted(by_size, key=lambda place: len(requests[place].hosts or usage.hosts))
    others = permutations(requests) if len(requests) <= FEW_ENOUGH_FOR_ALL_ORDERS else ()
    tried = {}
    for order in dict.fromkeys((tuple(by_size), tuple(by_hosts), tuple(requests), *others)):
        tried[order] = placed, _left = _place_in_order(requests, order, usage, newcomers)
        if all(_is_whole(requests[place], placed[place]) for place in order):
            return tried[order]
    return tried[tuple(requests)]


def _place_in_order(
    requests: Mapping[int, Request], order: Sequence[int], usage: Usage, newcomers: Newcomers
) -> tuple[dict[int, Counter[str]], Usage]:
    """Return the units that each request gets on each host, and what is left."""
    left, placed = usage.after(()), {}
    for turn, place in enumerate(order):
        unwanted = unwanted_hosts([requests[each] for each in order[turn + 1 :]], usage, newcomers)
        placed[place] = RequestFit(left, requests[place]).place_all(left, unwanted)
    return placed, left


def largest_first(request: Request) -> tuple[int, int, float]:
    """Return a key to sort by. Among equals, the one with the fewest hosts is first."""
    each, hosts = (
        request.demand.resources,
        math.inf if request.hosts is None else len(request.hosts),
    )
    return -each.get("VCPU", 0) - each.get("PCPU", 0), -each.get("MEMORY_MB", 0), hosts


def hopeless_among(requests: Sequence[Request], emptied: Usage) -> set[int]:
    """Return the places of those that do not fit beside the earlier ones, even without spot."""

    def all_fit(some: Mapping[int, Request]) -> bool:
        return _all_whole(requests, place_together(some, emptied, NOBODY)[0])

    if all_fit(dict(enumerate(requests))):
        return set()
    hopeful: dict[int, Request] = {}
    for place, request in enumerate(requests):
        if all_fit({**hopeful, place: request}):
            hopeful[place] = request
    return set(range(len(requests))) - hopeful.keys()


def _all_whole(requests: Sequence[Request], placed: Mapping[int, Counter[str]]) -> bool:
    return all(_is_whole(requests[place], units) for place, units in placed.items())


def unwanted_hosts(later: Sequence[Request], usage: Usage, newcomers: Newcomers) -> set[str]:
    """Return the hosts that no later request can use, or else those that the newcomers cannot."""
    everywhere = usage.hosts.keys()
    wanted = set[str]().union(*(everywhere if r.hosts is None else r.hosts for r in later))
    offered = everywhere if newcomers.offered is None else newcomers.offered
    return (everywhere - wanted if later else None) or everywhere - offered


def _is_whole(request: Request, units: Counter[str]) -> bool:
    return units.total() >= (1 if request.same_host else request.count)
