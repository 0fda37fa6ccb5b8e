"""Shares a cloud among reservations that overlap, so that each cycle makes only its own room.

The cycles run apart from each other. So each works out the same shares, from the whole cloud.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from watcher_preemptible.common.text import plain
from watcher_preemptible.engine.candidates import Reason, filter_candidates, without
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.taken import with_room_taken
from watcher_preemptible.engine.targets.kept_room import (
    NOBODY,
    Newcomers,
    hopeless_among,
    hosts_with_room,
    is_ample,
    largest_first,
    place_in_order,
    place_together,
)
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud, Instance
from watcher_preemptible.model.occurrence import Occurrence, OccurrenceId, overlapping
from watcher_preemptible.model.request import Request
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.policy.parameters import Parameters

_ON_THE_POOLS_TERMS = Parameters(initiator=Initiator.RESERVATION, may_move=False)
_ANY_NUMBER = 10**9

_Shares = Mapping[OccurrenceId, Counter[str]]
"""For how many of each one's servers each host has room now."""
_Taken = list[tuple[str, Mapping[str, int]]]


class _LeftOver(NamedTuple):
    missing: tuple[int, int]
    """For how many of its own servers, and how many of the others' vCPUs, a plan leaves no room."""
    shares: _Shares
    own_hosts: set[str]


def as_seen_by(
    own: Occurrence,
    cloud: Cloud,
    awaiting: Sequence[Occurrence],
    everywhere: Cloud,
    victims: Collection[str],
) -> tuple[Cloud, list[OccurrenceId]]:
    """Return the cloud of its cycle, or of its running plan with those ``victims``.

    With it come the occurrences whose room that cloud allows for already.
    """
    if not (sharing := overlapping(own.id, awaiting)):
        return cloud, [own.id]
    counted = [each.id for each in sharing if each.shares_room_with(own, cloud.taken_at)]
    if victims:
        return _beside_others_for_plan(cloud, own, sharing, everywhere, victims), counted
    return beside_others(cloud, own, sharing, everywhere), counted


def beside_others(
    cloud: Cloud, own: Occurrence, rivals: Sequence[Occurrence], everywhere: Cloud
) -> Cloud:
    """Return a cloud without the room, and the victims, that the other reservations need.

    ``rivals`` overlap it. They are in their order, with its ``own`` among them.
    """
    everywhere = aged(everywhere, own.clearing_from - everywhere.taken_at)
    candidates, dropped = filter_candidates(everywhere.instances, everywhere, _ON_THE_POOLS_TERMS)
    free = Usage(everywhere).after(dropped.get(Reason.LEAVING, ()))
    emptied = free.after(candidates)

    # 1. Where not all can be met, the order says who does without.
    hopeless = hopeless_among([each.request for each in rivals], emptied)
    hopeful = [each for place, each in enumerate(rivals) if place not in hopeless]

    # 2. Share out what is free. One that starts later has no part until its own time has come.
    shares = _shares(
        [each for each in hopeful if each.shares_room_with(own, cloud.taken_at)], free, candidates
    )
    of_others = _amounts({key: n for key, n in shares.items() if key != own.id}, rivals)

    # 3. Those with fewer ways to make the rest of their room choose their victims first.
    def comes_first(other: Occurrence) -> bool:
        if own not in hopeful:
            return True
        own_servers = Newcomers(own.request.demand.resources, own.request.count)
        if other.start > own.start and is_ample([other.request], emptied, own_servers):
            return False
        return in_turn.index(other) < in_turn.index(own)

    in_turn = sorted(hopeful, key=lambda each: _choice_of(each.request, emptied))
    rest = with_room_taken(everywhere, _amounts(shares, rivals))
    held: dict[str, str] = {}
    for other in filter(comes_first, in_turn):
        if missing := other.request.count - shares.get(other.id, Counter()).total():
            victims, gaps = _rest_of_room(_with_held(rest, held), other, missing)
            held |= dict.fromkeys(victims, f"reservation {plain(other.id.name, 63)} needs its room")
            rest, of_others = with_room_taken(rest, gaps), [*of_others, *gaps]
    return _with_held(with_room_taken(cloud, of_others), held)


def _beside_others_for_plan(
    cloud: Cloud,
    own: Occurrence,
    rivals: Sequence[Occurrence],
    everywhere: Cloud,
    victims: Collection[str],
) -> Cloud:
    """Do the same for a running plan with those victims: the others get all that it leaves over.

    So it spares a victim only if all of them have as much room without it.
    """
    ours = [each for each in everywhere.instances if each.id in victims]
    # Race: the plan's own read has the say on who is leaving. It leaves out a later plan's victims.
    known = {each.id: each for each in (*everywhere.instances, *cloud.instances)}
    leaving = {key for key, each in known.items() if each.is_going and key not in victims}
    free = Usage(everywhere).after(each for each in everywhere.instances if each.id in leaving)
    emptied, at_best = free.without_spot(), free.after(ours)
    others = [each for each in rivals if each != own and each.shares_room_with(own, cloud.taken_at)]
    others = [each for each in others if RequestFit(emptied, each.request).met]
    # Only to be quick: where anybody has to go, most hosts have no room for any of them.
    free = free.within(hosts_with_room([each.request for each in (own, *others)], at_best))

    best = _left_over(own, others, free, ours)
    requests = [each.request for each in rivals]
    if best.missing[0] and rivals.index(own) in hopeless_among(requests, emptied):
        return beside_others(cloud, own, rivals, everywhere)
    for victim in sorted(ours, key=lambda each: each.flavor.vcpus):
        fewer = without(ours, [victim])
        trial = _left_over(own, others, free, fewer)
        # If the rest made room only for the others, they would be spared too, and nobody would go.
        if trial.missing <= best.missing and trial.own_hosts >= {each.host for each in fewer}:
            best, ours = trial, fewer
    return with_room_taken(cloud, _amounts(best.shares, others))


def aged(cloud: Cloud, seconds: float) -> Cloud:
    """Return a cloud whose spot servers are older by so much, if that is a time to come.

    Its clock stays, or those that are leaving would seem stuck.
    """

    def earlier(moment: float | None) -> float | None:
        return moment and moment - seconds

    def older(instance: Instance) -> Instance:
        return replace(
            instance,
            created=instance.created - seconds,
            launched=earlier(instance.launched),
            resumed=earlier(instance.resumed),
            resized=earlier(instance.resized),
        )

    if seconds <= 0:
        return cloud
    return replace(
        cloud, instances=[older(i) if i.flavor.preemptible else i for i in cloud.instances]
    )


def _shares(sharing: Sequence[Occurrence], free: Usage, candidates: Sequence[Instance]) -> _Shares:
    """Try a few orders. The best leaves each a way to be met, and the earliest the least short."""
    requests, emptied = dict(enumerate(each.request for each in sharing)), free.after(candidates)
    by_size = sorted(requests, key=lambda place: largest_first(requests[place]))
    by_choice = sorted(requests, key=lambda place: _choice_of(requests[place], emptied))
    orders = [by_size, by_choice]
    orders += [sorted(order, key=lambda place: sharing[place].start) for order in orders]

    def tried(
        order: Sequence[int], asking: Mapping[int, Request] = requests
    ) -> tuple[tuple[bool, list[int]], _Shares]:
        placed, left = place_in_order(asking, order, free, NOBODY)
        missing = [
            replace(r, count=r.count - placed[place].total()) for place, r in requests.items()
        ]
        short_at = Counter[float]()
        for each, request in zip(sharing, missing, strict=True):
            short_at[each.start] += request.count * each.flavor.vcpus
        is_stuck = bool(hopeless_among([r for r in missing if r.count], left.after(candidates)))
        shares = {sharing[place].id: units for place, units in placed.items()}
        return (is_stuck, [short_at[start] for start in sorted(short_at)]), shares

    tries = [tried(order) for order in dict.fromkeys(map(tuple, orders))]
    if candidates and all(is_stuck for (is_stuck, _short), _placed in tries):
        # Small servers have filled gaps that large ones need. Keep each to its place in the end.
        at_best = place_together(requests, emptied, NOBODY)[0]
        kept = {place: replace(r, hosts=frozenset(at_best[place])) for place, r in requests.items()}
        tries.append(tried(by_size, kept))
    return min(tries, key=lambda each: each[0])[1]


def _left_over(
    own: Occurrence, others: Sequence[Occurrence], free: Usage, victims: Sequence[Instance]
) -> _LeftOver:
    """Return the others' shares once the victims have gone. Try with its own first, and last."""
    made_on = {str(each.host) for each in victims}

    def tried(first: _Shares) -> _LeftOver:
        left = free.after(victims)
        for host, amounts in _amounts(first, others):
            left.occupy_host(host, amounts)
        placed = RequestFit(left, own.request).place_all(left, made_on)
        rest = _shares(_still_short(others, first), left, ())
        shares = {o.id: first.get(o.id, Counter()) + rest.get(o.id, Counter()) for o in others}
        vcpus = sum(each.request.count * each.flavor.vcpus for each in _still_short(others, shares))
        return _LeftOver((own.request.count - placed.total(), vcpus), shares, set(placed))

    own_first = tried({})
    if not any(own_first.missing):
        return own_first
    return min(own_first, tried(_shares(others, free, ())), key=lambda each: each.missing)


def _still_short(occurrences: Sequence[Occurrence], shares: _Shares) -> list[Occurrence]:
    """Return those that lack room beyond their shares, each for only that many servers."""
    return [
        each.for_count(count)
        for each in occurrences
        if (count := each.request.count - shares.get(each.id, Counter()).total())
    ]


def _choice_of(request: Request, emptied: Usage) -> tuple[float, tuple[int, int, float]]:
    """Return a key by which the request comes first whose servers could fill the least room."""
    fits = RequestFit(emptied, replace(request, count=_ANY_NUMBER)).fits
    each = request.demand.resources
    return fits * (each.get("VCPU", 0) + each.get("PCPU", 0)), largest_first(request)


def _rest_of_room(cloud: Cloud, other: Occurrence, missing: int) -> tuple[set[str], _Taken]:
    """Return whom its own cycle would take, and the gaps beside them that it would use."""
    parameters = replace(
        _ON_THE_POOLS_TERMS,
        request_flavor=other.flavor.name,
        request_count=missing,
        request_hosts=tuple(other.request.hosts or ()),
        request_project=other.project_id,
        victim_selection="fewest",
    )
    if not (decision := decide(cloud, parameters)).satisfied:
        return set(), []
    before = Usage(cloud).after(each for each in cloud.instances if each.is_going)
    after = before.after(each.instance for each in decision.victims)
    request, gaps = replace(other.request, count=missing), defaultdict[str, dict[str, int]](dict)
    for host in RequestFit(after, request).place_all(after):
        for name in request.demand.resources:
            was, now = (usage.free_on_host(host, name) or 0 for usage in (before, after))
            gaps[host][name] = max(0, was - now)
    return decision.displaced_ids, list(gaps.items())


def _amounts(shares: _Shares, occurrences: Iterable[Occurrence]) -> _Taken:
    return [
        (host, {name: count * amount for name, amount in each.request.demand.resources.items()})
        for each in occurrences
        for host, count in shares.get(each.id, {}).items()
    ]


def _with_held(cloud: Cloud, held: Mapping[str, str]) -> Cloud:
    instances = [replace(i, protected=held[i.id]) if i.id in held else i for i in cloud.instances]
    return replace(cloud, instances=instances) if held else cloud
