"""Divides the free room and the victims among reservations that overlap.

They take turns, and each decides on what the others have left. Their cycles run apart from each
other, so each cycle plays through all the turns, on the whole cloud, and finds the same shares.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from watcher_preemptible.common.text import plain
from watcher_preemptible.engine.candidates import filter_candidates
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.reserving.aged import aged
from watcher_preemptible.engine.reserving.boots import after_boots
from watcher_preemptible.engine.taken import with_room_taken
from watcher_preemptible.engine.targets.kept_room import (
    NOBODY,
    hopeless_among,
    is_ample,
    largest_first,
    unwanted_hosts,
)
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud, Instance
from watcher_preemptible.model.occurrence import Occurrence, simultaneous
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.policy.parameters import Parameters

_ON_THE_POOLS_TERMS = Parameters(
    initiator=Initiator.RESERVATION, victim_selection="fewest", may_move=False
)


class Share(NamedTuple):
    """What one reservation gets in its turn."""

    occurrence: Occurrence
    victims: list[Instance]
    servers: Counter[str]
    """For how many of its servers each host then has room."""


def beside_others(
    cloud: Cloud, own: Occurrence, rivals: Sequence[Occurrence], everywhere: Cloud
) -> Cloud:
    """Return a cloud without the room, and the victims, that the other reservations need.

    ``rivals`` overlap it. They are in their order, with its ``own`` among them.
    """
    everywhere = aged(everywhere, own.clearing_from - everywhere.taken_at)
    everywhere = after_boots(everywhere, cloud.waiting)
    candidates, _dropped = filter_candidates(everywhere.instances, everywhere, _ON_THE_POOLS_TERMS)
    emptied = _free(everywhere).after(candidates)

    # 1. Where not all can be met, their order says who does without.
    hopeful = hopeful_among(rivals, emptied)

    # 2. One that starts later has no claim on what is free until its own time has come. It takes a
    # turn only where the others might leave it no room at all.
    due = [each for each in hopeful if each.shares_room_with(own, cloud.taken_at)]
    is_tight = not is_ample([each.request for each in hopeful], emptied, NOBODY)

    # 3. Of a few orders, the best meets the earliest reservations, and with the fewest victims.
    def harm(shares: list[Share]) -> tuple[list[bool], int]:
        met = [share.occurrence for share in shares]
        victims = sum(len(share.victims) for share in shares if share.occurrence in due)
        return [each not in met for each in hopeful], victims

    orders = _orders(hopeful if is_tight else due, emptied)
    shares = min((_take_turns(everywhere, order) for order in orders), key=harm)
    return _left_to(own, cloud, shares)


def hopeful_among(rivals: Sequence[Occurrence], emptied: Usage) -> list[Occurrence]:
    """Return those that fit beside the earlier ones, if every server that may go has gone."""
    hopeless = [
        together[place]
        for together in simultaneous(rivals)
        for place in hopeless_among([each.request for each in together], emptied)
    ]
    return [each for each in rivals if each not in hopeless]


def room_of(shares: Sequence[Share]) -> dict[str, Counter[str]]:
    """Return what their servers need on each host. Those that follow each other share it."""
    servers_of = {share.occurrence.id: share.servers for share in shares}
    by_start = sorted((share.occurrence for share in shares), key=lambda each: each.start)
    most: dict[str, Counter[str]] = defaultdict(Counter)
    for together in simultaneous(by_start):
        at_once: dict[str, Counter[str]] = defaultdict(Counter)
        for occurrence in together:
            each = occurrence.request.demand.resources
            for host, count in servers_of[occurrence.id].items():
                at_once[host].update({name: count * amount for name, amount in each.items()})
        for host, amounts in at_once.items():
            most[host] |= amounts
    return most


def _orders(occurrences: list[Occurrence], emptied: Usage) -> Iterator[list[Occurrence]]:
    """Yield them as they are, the largest servers first, and the fewest hosts first."""
    by_size = sorted(occurrences, key=lambda each: largest_first(each.request))
    by_hosts = sorted(by_size, key=lambda each: len(each.request.hosts or emptied.hosts))
    orders = [occurrences, by_size, by_hosts]
    yield from (order for place, order in enumerate(orders) if order not in orders[:place])


def _take_turns(cloud: Cloud, order: Sequence[Occurrence]) -> list[Share]:
    """Return the share of each that can be met in its turn."""
    shares: list[Share] = []
    for turn, occurrence in enumerate(order):
        left, request = _left_to(occurrence, cloud, shares), occurrence.request
        usage = _free(left)
        victims = [] if RequestFit(usage, request).met else _victims_for(occurrence, left)
        usage.release(victims)
        if (fit := RequestFit(usage, request)).met:
            later = [each.request for each in order[turn + 1 :]]
            servers = fit.place_all(usage, unwanted_hosts(later, usage, NOBODY))
            shares.append(Share(occurrence, victims, servers))
    return shares


def _victims_for(occurrence: Occurrence, cloud: Cloud) -> list[Instance]:
    parameters = replace(
        _ON_THE_POOLS_TERMS,
        request_flavor=occurrence.flavor.name,
        request_count=occurrence.request.count,
        request_hosts=tuple(occurrence.request.hosts or ()),
        request_project=occurrence.project_id,
    )
    return [each.instance for each in decide(cloud, parameters).victims]


def _left_to(own: Occurrence, cloud: Cloud, shares: Sequence[Share]) -> Cloud:
    """Return a cloud in which the others have their shares."""
    others = [each for each in shares if each.occurrence.overlaps(own) and each.occurrence != own]
    taken = room_of(others)
    for share in sorted(others, key=lambda each: each.occurrence.start, reverse=True):
        for victim in share.victims:
            amounts = taken[str(victim.host)]
            amounts.subtract(victim.resources())
            # What a victim leaves over is free too, unless it goes only for a later start.
            if share.occurrence.start > own.start:
                taken[str(victim.host)] = +amounts
    held = {
        victim.id: f"reservation {plain(share.occurrence.id.name, 63)} needs its room"
        for share in others
        for victim in share.victims
    }
    instances = [replace(i, protected=held[i.id]) if i.id in held else i for i in cloud.instances]
    return replace(with_room_taken(cloud, taken.items()), instances=instances)


def _free(cloud: Cloud) -> Usage:
    return Usage(cloud).after(each for each in cloud.instances if each.is_going)
