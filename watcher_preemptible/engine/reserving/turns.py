"""Divides the free room and the victims among reservations that overlap.

They take turns, and each decides on what the others have left. Their cycles run apart from each
other, so each cycle plays through all the turns, on the whole cloud, and finds the same shares.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from watcher_preemptible.engine.candidates import filter_candidates, without
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.order import in_order
from watcher_preemptible.engine.reserving.aged import aged
from watcher_preemptible.engine.reserving.placing import (
    hopeful_among,
    hosts_left_by,
    orders_of,
    place_boots,
    placed,
)
from watcher_preemptible.engine.reserving.share import Share, left_to, taken_from
from watcher_preemptible.engine.taken import with_room_taken
from watcher_preemptible.engine.targets.kept_room import NOBODY, is_ample
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud, Instance
from watcher_preemptible.model.occurrence import Occurrence
from watcher_preemptible.model.request import Request
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.policy.parameters import Parameters

_ON_THE_POOLS_TERMS = Parameters(
    initiator=Initiator.RESERVATION, victim_selection="fewest", may_move=False
)


def beside_others(
    cloud: Cloud, own: Occurrence, rivals: Sequence[Occurrence], everywhere: Cloud
) -> Cloud:
    """Return a cloud without the room, and the victims, that the other reservations need.

    ``rivals`` are in their order, with its ``own`` among them.
    """
    shares = shares_of(rivals, own, everywhere, cloud.waiting)
    others = _with_lowest_levels_for(own, shares)
    # If it has no share, all the others come first.
    turn = next((n for n, share in enumerate(shares) if share.occurrence == own), len(shares))
    return left_to(own, cloud, others[:turn], others[turn:])


def candidates_in(cloud: Cloud) -> list[Instance]:
    """Return the servers that may go for a reservation, those that would go first in front."""
    candidates, _dropped = filter_candidates(cloud.instances, cloud, _ON_THE_POOLS_TERMS)
    return in_order(candidates, _ON_THE_POOLS_TERMS, cloud)


def shares_of(
    rivals: Sequence[Occurrence], own: Occurrence, cloud: Cloud, waiting: Sequence[Request]
) -> list[Share]:
    """Return the shares of those that can be met, in the order of their turns.

    They are those at the time at which the victims of ``own`` are chosen.
    """
    cloud = aged(cloud, own.clearing_from - cloud.taken_at)
    cloud = with_room_taken(cloud, place_boots(waiting, _free(cloud)))
    candidates, free = candidates_in(cloud), _free(cloud)
    emptied = free.after(candidates)

    # 1. Where not all can be met, their order says who does without.
    hopeful = hopeful_among(rivals, emptied)

    # 2. One that starts later has no claim on what is free until its own time has come. It takes a
    # turn only where the others might leave it no room at all.
    due = [each for each in hopeful if each.shares_room_with(own, cloud.taken_at)]
    taking_turns = due if is_ample([each.request for each in hopeful], emptied, NOBODY) else hopeful

    # 3. Of a few orders, the best meets the earliest reservations, and with the fewest victims.
    def harm(shares: list[Share]) -> tuple[list[bool], int]:
        met = [share.occurrence for share in shares]
        victims = sum(len(share.victims) for share in shares if share.occurrence in due)
        return [each not in met for each in hopeful], victims

    orders = orders_of(taking_turns, free, emptied)
    shares = min((_take_turns(cloud, order) for order in orders), key=harm)

    # 4. If in any order one takes room that another cannot do without, set that room aside.
    if len(shares) < len(taking_turns):
        set_aside = _at_best(orders, free, candidates)
        if not any(share.missing_vcpus for share in set_aside):
            return sorted(set_aside, key=lambda share: share.occurrence != own)

    # 5. The victims of a later turn may leave so much over that an earlier one needs fewer.
    return _with_second_turns(cloud, shares)


def _take_turns(cloud: Cloud, order: Sequence[Occurrence]) -> list[Share]:
    """Return the share of each that can be met in its turn."""
    shares: list[Share] = []
    for turn, occurrence in enumerate(order):
        if share := _share_of(occurrence, cloud, shares, later=order[turn + 1 :]):
            shares.append(share)
    return shares


def _with_second_turns(cloud: Cloud, shares: list[Share]) -> list[Share]:
    """Let each choose again after all the others, and keep that where it takes fewer victims."""
    for share in [each for each in shares if each.victims][:-1]:
        others = [each for each in shares if each is not share]
        cleared = {victim.host for victim in share.victims}
        if any(cleared & each.servers.keys() for each in shares[shares.index(share) + 1 :]):
            continue  # That one may count on what these victims leave over.
        again = _share_of(share.occurrence, cloud, others)
        if again and len(again.victims) < len(share.victims):
            shares = [*others, again]
    return shares


def _share_of(
    occurrence: Occurrence, cloud: Cloud, before: Sequence[Share], later: Sequence[Occurrence] = ()
) -> Share | None:
    """Return what it gets beside those shares, or ``None`` if it cannot be met."""
    left, request = left_to(occurrence, cloud, before), occurrence.request
    usage = _free(left)
    fit = RequestFit(usage, request)
    if victims := [] if fit.met else _victims_for(occurrence, left):
        usage.release(victims)
        fit = RequestFit(usage, request)
    if not fit.met:
        return None
    return Share(occurrence, fit.place_all(usage, hosts_left_by(later, usage)), victims)


def _victims_for(occurrence: Occurrence, cloud: Cloud) -> list[Instance]:
    parameters = replace(
        _ON_THE_POOLS_TERMS,
        request_flavor=occurrence.flavor.name,
        request_count=occurrence.request.count,
        request_hosts=tuple(occurrence.request.hosts or ()),
        request_project=occurrence.project_id,
    )
    return [each.instance for each in decide(cloud, parameters).victims]


def _at_best(
    orders: list[list[Occurrence]], free: Usage, candidates: list[Instance]
) -> list[Share]:
    """Place them as if all candidates had gone. Each gets the first that clear its places."""
    emptied = free.after(candidates)
    placements = (placed(order, emptied) for order in orders)
    shares, left = [], free.after(())
    for share in min(placements, key=lambda some: sum(each.missing_vcpus for each in some)):
        victims = []
        for host, amounts in taken_from(share.occurrence, [share]).items():
            left.occupy_host(host, amounts)
            for victim in (each for each in candidates if each.host == host):
                if any((left.free_on_host(host, name) or 0) < 0 for name in amounts):
                    victims.append(victim)
                    left.release([victim])
        candidates = without(candidates, victims)
        shares.append(share._replace(victims=victims))
    return shares


def _with_lowest_levels_for(own: Occurrence, shares: list[Share]) -> list[Share]:
    """Trade its victims for the others' that are of a lower level, and free at least the same room.

    Its cycle may be the first to act, and then no owner's server must go before a guest's.
    """
    ours = [victim for share in shares if share.occurrence == own for victim in share.victims]

    def traded(theirs: Instance) -> Instance:
        for victim in ours:
            frees_as_much = Counter(victim.resources()) <= Counter(theirs.resources())
            if victim.host == theirs.host and victim.level > theirs.level and frees_as_much:
                ours.remove(victim)
                return victim
        return theirs

    others = (share for share in shares if share.occurrence != own)
    return [share._replace(victims=list(map(traded, share.victims))) for share in others]


def _free(cloud: Cloud) -> Usage:
    return Usage(cloud).after(each for each in cloud.instances if each.is_going)
