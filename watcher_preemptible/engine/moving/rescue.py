"""Decides who moves where, when there may not be room for all."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

from watcher_preemptible.engine.moving.destinations import Destinations, Route
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.model.cloud import Instance, amount_of
from watcher_preemptible.model.server_group import SOFT_ANTI_AFFINITY

# Of up to this many servers, every set is considered.
_FEW = 10
# How often one search for a set's destinations may take a choice back.
_MOST_RETREATS = 200


def rescue(
    wanted: Sequence[Instance], places: Destinations, budget: Budget, settled: Sequence[Route] = ()
) -> list[Route]:
    """Return routes for the ``settled`` movers, and for the best set of the ``wanted`` that fits.

    ``wanted`` starts with the one that would be preempted last. The best set has the most servers
    of the highest level, then of the next, and so on; among equals, the first ones. The settled may
    get other destinations. No room is taken from ``places``.
    """
    required = [mover for mover, _destination in settled]
    wanted = [each for each in wanted if places.find(each)]
    if not wanted:
        return list(settled)
    levels = sorted({each.level for each in wanted}, reverse=True)
    rank = {each.id: place for place, each in enumerate([*required, *wanted])}

    def worth(movers: Sequence[Instance]) -> tuple[list[int], list[int]]:
        saved = Counter(each.level for each in movers)
        first_ones = sorted((-rank[each.id] for each in movers), reverse=True)
        return [saved[level] for level in levels], first_ones

    def worth_of(routes: Sequence[Route]) -> tuple[list[int], list[int]]:
        return worth([mover for mover, _destination in routes])

    best = pack([*required, *wanted], places, budget)
    if best is None:
        # The small ones first may be more, although each is worth less.
        smallest_first = sorted(wanted, key=lambda each: (-each.level, _size(each)))
        orders = wanted, smallest_first
        best = max((_one_by_one(each, places, budget, settled) for each in orders), key=worth_of)
        sizes = range(1, len(wanted)) if len(wanted) <= _FEW else ()
        sets = [[*required, *some] for size in sizes for some in combinations(wanted, size)]
        to_beat = worth_of(best)
        better = sorted((each for each in sets if worth(each) > to_beat), key=worth, reverse=True)
        packed = (_pack_if_affordable(each, places, budget) for each in better)
        best = next(filter(None, packed), best)
    return sorted(best, key=lambda route: rank[route[0].id])


def pack(movers: Sequence[Instance], places: Destinations, budget: Budget) -> list[Route] | None:
    """Return a route for each of them, or ``None``. The most constrained choose first."""
    largest_first = sorted(movers, key=_size, reverse=True)
    order = sorted(largest_first, key=lambda each: (places.count(each), not places.policy_of(each)))
    wish_apart = any(places.policy_of(each) == SOFT_ANTI_AFFINITY for each in movers)
    apart = _search(order, places, budget, strictly_apart=True) if wish_apart else None
    return apart or _search(order, places, budget, strictly_apart=False)


def _search(
    order: Sequence[Instance], places: Destinations, budget: Budget, strictly_apart: bool
) -> list[Route] | None:
    """Give each its best host. If one finds none, the one before it tries its next best."""
    routes: list[Route] = []
    untried: list[Iterator[str]] = []
    retreats = 0
    while len(routes) < len(order):
        mover = order[len(routes)]
        if len(untried) == len(routes):
            untried.append(places.ranked(mover, strictly_apart))
        if host := next(untried[-1], None):
            places.take(mover, host)
            routes.append((mover, host))
        elif routes and retreats < _MOST_RETREATS and budget.spend(2 * places.work):
            retreats += 1
            untried.pop()
            places.give_back(*routes.pop())
        else:
            break
    _give_back(routes, places)
    return routes if len(routes) == len(order) else None


def _one_by_one(
    order: Sequence[Instance], places: Destinations, budget: Budget, settled: Sequence[Route]
) -> list[Route]:
    """Add each for which there is room, or would be if the others went elsewhere."""
    routes, left_out = list(settled), set()
    _take(routes, places)
    for mover in order:
        if (kind := (mover.host, places.kind(mover))) in left_out:
            continue
        if host := places.find(mover):
            places.take(mover, host)
            routes.append((mover, host))
            continue
        _give_back(routes, places)
        if repacked := _pack_if_affordable([mover, *(i for i, _ in routes)], places, budget):
            routes = repacked
        else:
            left_out.add(kind)
        _take(routes, places)
    _give_back(routes, places)
    # They chose in the order of their worth, and without regard for the soft groups of the others.
    return _pack_if_affordable([mover for mover, _ in routes], places, budget) or routes


def _pack_if_affordable(
    movers: Sequence[Instance], places: Destinations, budget: Budget
) -> list[Route] | None:
    return pack(movers, places, budget) if budget.spend(2 * places.work * len(movers)) else None


def _take(routes: Sequence[Route], places: Destinations) -> None:
    for route in routes:
        places.take(*route)


def _give_back(routes: Sequence[Route], places: Destinations) -> None:
    for route in routes:
        places.give_back(*route)


def _size(instance: Instance) -> tuple[int, int]:
    return amount_of(instance.allocation, "MEMORY_MB"), instance.flavor.vcpus
