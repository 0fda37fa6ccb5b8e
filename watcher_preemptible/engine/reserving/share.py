"""One reservation's share of a cloud, and the shares that several get of its free room."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

from watcher_preemptible.engine.targets.kept_room import (
    FEW_ENOUGH_FOR_ALL_ORDERS,
    NOBODY,
    largest_first,
    unwanted_hosts,
)
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Instance
from watcher_preemptible.model.occurrence import Occurrence, OccurrenceId, simultaneous
from watcher_preemptible.model.request import Request

_ANY_NUMBER = 10**9


class Share(NamedTuple):
    occurrence: Occurrence
    servers: Counter[str]
    """For how many of its servers each host has room, once the victims have gone."""
    victims: Sequence[Instance] = ()

    @property
    def missing_vcpus(self) -> int:
        """Those of its servers that have no room."""
        missing = self.occurrence.request.count - self.servers.total()
        return missing * self.occurrence.flavor.vcpus


def room_of(shares: Iterable[Share]) -> dict[str, Counter[str]]:
    """Return what their servers need on each host. Those that follow each other share it."""
    by_start = sorted(shares, key=lambda share: share.occurrence.start)
    servers_of = {share.occurrence.id: share.servers for share in by_start}
    most: dict[str, Counter[str]] = defaultdict(Counter)
    for together in simultaneous([share.occurrence for share in by_start]):
        at_once: dict[str, Counter[str]] = defaultdict(Counter)
        for occurrence in together:
            each = occurrence.request.demand.resources
            for host, count in servers_of[occurrence.id].items():
                at_once[host].update({name: count * amount for name, amount in each.items()})
        for host, amounts in at_once.items():
            most[host] |= amounts
    return most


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
        beside = (share for share in shares if share.occurrence.overlaps(occurrence))
        for host, amounts in room_of(beside).items():
            left.occupy_host(host, amounts)
        hosts = preferred.get(occurrence.id) or hosts_left_by(order[turn + 1 :], free)
        shares.append(
            Share(occurrence, RequestFit(left, occurrence.request).place_all(left, hosts))
        )
    return shares


def place_boots(waiting: Sequence[Request], usage: Usage) -> list[tuple[str, dict[str, int]]]:
    """Put the waiting boots that fit into ``usage``, since they come first. Return their room."""
    taken = []
    for request in waiting:
        if (fit := RequestFit(usage, request)).met:
            each = dict(zip(fit.classes, fit.amounts, strict=True))
            for host, count in fit.place_all(usage, request.planned_hosts).items():
                taken.append((host, {name: count * amount for name, amount in each.items()}))
    return taken


def hosts_left_by(later: Sequence[Occurrence], usage: Usage) -> set[str]:
    """Return the hosts that none of them can use."""
    return unwanted_hosts([each.request for each in later], usage, NOBODY)
