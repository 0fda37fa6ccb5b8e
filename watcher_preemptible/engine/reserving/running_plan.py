"""The cloud on which the applier verifies a reservation's plan, beside other reservations."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from watcher_preemptible.engine.candidates import without
from watcher_preemptible.engine.reserving.shares import Share, beside_others, hopeful_among, room_of
from watcher_preemptible.engine.taken import with_room_taken
from watcher_preemptible.engine.targets.kept_room import NOBODY, hosts_with_room, place_together
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud, Instance
from watcher_preemptible.model.occurrence import Occurrence, simultaneous
from watcher_preemptible.model.request import Request


class _Outcome(NamedTuple):
    """How the reservations fare once some victims have gone."""

    missing: tuple[int, int]
    """For how many of its own servers, and how many of the others' vCPUs, there is no room."""
    of_others: list[Share]
    own_hosts: set[str]


def beside_others_for_plan(
    cloud: Cloud,
    own: Occurrence,
    rivals: Sequence[Occurrence],
    everywhere: Cloud,
    victims: Collection[str],
) -> Cloud:
    """Return a cloud in which the others have all the room that a plan with those victims leaves.

    So the plan spares a victim only if all of them have as much room without it.
    """
    ours = [each for each in everywhere.instances if each.id in victims]
    # Race: the plan's own read has the say on who is leaving. It leaves out a later plan's victims.
    known = {each.id: each for each in (*everywhere.instances, *cloud.instances)}
    leaving = {key for key, each in known.items() if each.is_going and key not in victims}
    free = Usage(everywhere).after(each for each in everywhere.instances if each.id in leaving)
    hopeful = hopeful_among(rivals, free.without_spot())
    others = [each for each in rivals if each != own and each.shares_room_with(own, cloud.taken_at)]
    others = [each for each in others if RequestFit(free.without_spot(), each.request).met]
    # Only to be quick: where anybody has to go, most hosts have no room for any of them.
    requests = [*cloud.waiting, *(each.request for each in (own, *others))]
    free = free.within(hosts_with_room(requests, free.after(ours)))

    best = _outcome(own, others, cloud.waiting, free, ours)
    if best.missing[0] and own not in hopeful:
        return beside_others(cloud, own, rivals, everywhere)
    for victim in sorted(ours, key=lambda each: each.flavor.vcpus):
        fewer = without(ours, [victim])
        trial = _outcome(own, others, cloud.waiting, free, fewer)
        # If the rest made room only for the others, they would be spared too, and nobody would go.
        if trial.missing <= best.missing and trial.own_hosts >= {each.host for each in fewer}:
            best, ours = trial, fewer
    return with_room_taken(cloud, room_of(best.of_others).items())


def _outcome(
    own: Occurrence,
    others: Sequence[Occurrence],
    waiting: Sequence[Request],
    free: Usage,
    victims: Sequence[Instance],
) -> _Outcome:
    """Place the waiting boots, and then its own servers before the others', or else after them."""
    usage, made_on = free.after(victims), {str(each.host) for each in victims}
    for request in waiting:
        if (fit := RequestFit(usage, request)).met:
            fit.place_all(usage, request.planned_hosts)

    def with_own_after(first: list[Share]) -> _Outcome:
        left = _beside(first, usage)
        servers = RequestFit(left, own.request).place_all(left, made_on)
        shares = _placed(others, _beside([Share(own, [], servers)], usage))
        vcpus = sum(
            (share.occurrence.request.count - share.servers.total()) * share.occurrence.flavor.vcpus
            for share in shares
        )
        return _Outcome((own.request.count - servers.total(), vcpus), shares, set(servers))

    own_first = with_own_after([])
    if not any(own_first.missing):
        return own_first
    return min(own_first, with_own_after(_placed(others, usage)), key=lambda each: each.missing)


def _placed(occurrences: Sequence[Occurrence], usage: Usage) -> list[Share]:
    """Return where as many of their servers fit as can. Those that follow each other share room."""
    shares: dict[object, Share] = {}
    for together in simultaneous(occurrences):
        left = _beside([shares[each.id] for each in together if each.id in shares], usage)
        new = [each for each in together if each.id not in shares]
        servers, _left = place_together(dict(enumerate(o.request for o in new)), left, NOBODY)
        shares |= {each.id: Share(each, [], servers[place]) for place, each in enumerate(new)}
    return list(shares.values())


def _beside(shares: Sequence[Share], usage: Usage) -> Usage:
    left = usage.after(())
    for host, amounts in room_of(shares).items():
        left.occupy_host(host, amounts)
    return left
