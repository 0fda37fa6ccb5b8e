"""Places the servers of several reservations in room that is given."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import permutations

from watcher_preemptible.engine.reserving.share import Share, taken_from
from watcher_preemptible.engine.targets.kept_room import (
    FEW_ENOUGH_FOR_ALL_ORDERS,
    NOBODY,
    hopeless_among,
    largest_first,
    unwanted_hosts,
)
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.occurrence import Occurrence, OccurrenceId, simultaneous
from watcher_preemptible.model.request import Request

_ANY_NUMBER = 10**9


def hopeful_among(rivals: Sequence[Occurrence], emptied: Usage) -> list[Occurrence]:
    """Return those that fit beside the earlier ones, if every server that may go has gone."""
    hopeless = [
        together[place]
        for together in simultaneous(rivals)
        for place in hopeless_among([each.request for each in together], emptied)
    ]
    return [each for each in rivals if each not in hopeless]


def orders_of(occurrences: list[Occurrence], free: Usage, emptied: Usage) -> list[list[Occurrence]]:
    """Return the orders in which it is worth letting them choose, beginning with their own."""
    if len(occurrences) <= FEW_ENOUGH_FOR_ALL_ORDERS:
        return list(map(list, permutations(occurrences)))

    def choice_of(occurrence: Occurrence) -> int:
        """Return how many vCPUs its servers could fill, if there were any number of them."""
        unlimited = replace(occurrence.request, count=_ANY_NUMBER)
        return RequestFit(emptied, unlimited).fits * occurrence.flavor.vcpus

    by_size = sorted(occurrences, key=lambda each: largest_first(each.request))
    with_room_first = sorted(by_size, key=lambda each: not RequestFit(free, each.request).met)
    orders = [occurrences, by_size, sorted(by_size, key=choice_of), with_room_first]
    return [order for place, order in enumerate(orders) if order not in orders[:place]]


def placed(
    order: Sequence[Occurrence], free: Usage, preferred: Mapping[OccurrenceId, Collection[str]] = {}
) -> list[Share]:
    """Return where each one's servers fit, as far as they do, beside those before it."""
    shares: list[Share] = []
    for turn, occurrence in enumerate(order):
        left = free.after(())
        for host, amounts in taken_from(occurrence, shares).items():
            left.occupy_host(host, amounts)
        hosts = preferred.get(occurrence.id) or hosts_left_by(order[turn + 1 :], free)
        servers = RequestFit(left, occurrence.request).place_all(left, hosts)
        shares.append(Share(occurrence, servers))
    return shares


def hosts_left_by(later: Sequence[Occurrence], usage: Usage) -> set[str]:
    """Return the hosts that none of them can use."""
    return unwanted_hosts([each.request for each in later], usage, NOBODY)


def place_boots(waiting: Sequence[Request], usage: Usage) -> list[tuple[str, dict[str, int]]]:
    """Put the waiting boots that fit into ``usage``, since they come first. Return their room."""
    taken = []
    for request in waiting:
        if (fit := RequestFit(usage, request)).met:
            each = dict(zip(fit.classes, fit.amounts, strict=True))
            for host, count in fit.place_all(usage, request.planned_hosts).items():
                taken.append((host, {name: count * amount for name, amount in each.items()}))
    return taken
