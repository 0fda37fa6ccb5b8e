"""Divides the free room and the victims among reservations that overlap.

They take turns, and each decides on what the others have left. Their cycles run apart from each
other, so each cycle plays through all the turns, on the whole cloud, and finds the same shares.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from watcher_preemptible.common.text import plain
from watcher_preemptible.engine.candidates import filter_candidates, without
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.order import in_order
from watcher_preemptible.engine.reserving.aged import aged
from watcher_preemptible.engine.reserving.share import (
    Share,
    hosts_left_by,
    orders_of,
    place_boots,
    placed,
    room_of,
)
from watcher_preemptible.engine.taken import with_room_taken
from watcher_preemptible.engine.targets.kept_room import (
    NOBODY,
    hopeless_among,
    is_ample,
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


def beside_others(
    cloud: Cloud, own: Occurrence, rivals: Sequence[Occurrence], everywhere: Cloud
) -> Cloud:
    """Return a cloud without the room, and the victims, that the other reservations need.

    ``rivals`` overlap it. They are in their order, with its ``own`` among them.
    """
    everywhere = aged(everywhere, own.clearing_from - everywhere.taken_at)
    everywhere = with_room_taken(everywhere, place_boots(cloud.waiting, _free(everywhere)))
    candidates = candidates_in(everywhere)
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

    taking_turns = hopeful if is_tight else due
    orders = orders_of(taking_turns, _free(everywhere), emptied)
    shares = min((_take_turns(everywhere, order) for order in orders), key=harm)
    if own in hopeful and len(shares) < len(taking_turns):
        # In any order, one takes room that another cannot do without. So keep that room for them.
        kept = _at_best(hopeful, _free(everywhere), candidates)
        return _left_to(own, cloud, (), [share for share in kept if share.occurrence != own])

    # 4. Leave it what it had in its turn. If it had none, all the others come first.
    others = _with_lowest_levels_for(own, shares)
    turn = next((n for n, share in enumerate(shares) if share.occurrence == own), len(shares))
    return _left_to(own, cloud, others[:turn], others[turn:])


def candidates_in(cloud: Cloud) -> list[Instance]:
    """Return the servers that may go for a reservation, those that would go first in front."""
    candidates, _dropped = filter_candidates(cloud.instances, cloud, _ON_THE_POOLS_TERMS)
    return in_order(candidates, _ON_THE_POOLS_TERMS, cloud)


def hopeful_among(rivals: Sequence[Occurrence], emptied: Usage) -> list[Occurrence]:
    """Return those that fit beside the earlier ones, if every server that may go has gone."""
    hopeless = [
        together[place]
        for together in simultaneous(rivals)
        for place in hopeless_among([each.request for each in together], emptied)
    ]
    return [each for each in rivals if each not in hopeless]


def _take_turns(cloud: Cloud, order: Sequence[Occurrence]) -> list[Share]:
    """Return the share of each that can be met in its turn."""
    shares: list[Share] = []
    for turn, occurrence in enumerate(order):
        left, request = _left_to(occurrence, cloud, shares), occurrence.request
        usage = _free(left)
        victims = [] if RequestFit(usage, request).met else _victims_for(occurrence, left)
        usage.release(victims)
        if (fit := RequestFit(usage, request)).met:
            servers = fit.place_all(usage, hosts_left_by(order[turn + 1 :], usage))
            shares.append(Share(occurrence, servers, victims))
    return shares


def _at_best(occurrences: list[Occurrence], free: Usage, candidates: list[Instance]) -> list[Share]:
    """Place them as if all candidates had gone. Each gets the first that clear its places."""
    emptied = free.after(candidates)
    placements = (placed(order, emptied) for order in orders_of(occurrences, free, emptied))
    shares, left = [], free.after(())
    for share in min(placements, key=lambda some: sum(each.missing_vcpus for each in some)):
        victims = []
        for host, amounts in room_of([share]).items():
            left.occupy_host(host, amounts)
            for victim in (each for each in candidates if each.host == host):
                if any((left.free_on_host(host, name) or 0) < 0 for name in amounts):
                    victims.append(victim)
                    left.release([victim])
        candidates = without(candidates, victims)
        shares.append(share._replace(victims=victims))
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


def _left_to(
    own: Occurrence, cloud: Cloud, before: Sequence[Share], after: Sequence[Share] = ()
) -> Cloud:
    """Return a cloud in which others have their shares, from turns before its own and after it."""
    others = [*before, *after]
    beside = [share for share in others if share.occurrence.overlaps(own)]
    taken = room_of(beside)

    # It may count on what others' victims leave over, but not if they go only for a later start.
    # Nor if their turn is after its own, or two plans could each wait for the other.
    sure = [share for share in before if share.occurrence.start <= own.start]
    for victim in (each for share in beside if share not in sure for each in share.victims):
        taken[str(victim.host)] -= Counter(victim.resources())  # This stops at zero.
    for victim in (each for share in sure for each in share.victims):
        taken[str(victim.host)].subtract(victim.resources())

    held = {
        victim.id: f"reservation {plain(share.occurrence.id.name, 63)} needs its room"
        for share in others
        for victim in share.victims
    }
    instances = [replace(i, protected=held[i.id]) if i.id in held else i for i in cloud.instances]
    return replace(with_room_taken(cloud, taken.items()), instances=instances)


def _free(cloud: Cloud) -> Usage:
    return Usage(cloud).after(each for each in cloud.instances if each.is_going)
