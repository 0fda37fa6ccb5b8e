"""The cloud on which the applier verifies a reservation's plan, beside other reservations."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from watcher_preemptible.engine.candidates import without
from watcher_preemptible.engine.moving.movers import any_movable
from watcher_preemptible.engine.reserving.placing import (
    hopeful_among,
    orders_of,
    place_boots,
    placed,
)
from watcher_preemptible.engine.reserving.share import Share, taken_from
from watcher_preemptible.engine.reserving.turns import beside_others, candidates_in, shares_of
from watcher_preemptible.engine.taken import with_room_taken
from watcher_preemptible.engine.targets.kept_room import hosts_with_room
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud, Instance
from watcher_preemptible.model.occurrence import Occurrence


class _Outcome(NamedTuple):
    """How the reservations fare once some victims have gone."""

    own: Share
    others: list[Share]

    @property
    def missing(self) -> tuple[int, int]:
        return self.own.missing_vcpus, sum(each.missing_vcpus for each in self.others)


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
    # Race: the plan's own read has the say on who is leaving. It leaves out a later plan's victims.
    known = {each.id: each for each in cloud.instances}
    everywhere = replace(everywhere, instances=[known.get(i.id, i) for i in everywhere.instances])
    ours = [each for each in everywhere.instances if each.id in victims]
    leaving = [each for each in everywhere.instances if each.is_going and each.id not in victims]
    free = Usage(everywhere).after(leaving)
    emptied = free.after([*ours, *without(candidates_in(everywhere), ours)])
    hopeful = hopeful_among(rivals, emptied)
    with_a_claim = [each for each in hopeful if each.shares_room_with(own, cloud.taken_at)]
    due = [each for each in rivals if each == own or each in with_a_claim]
    orders = orders_of(due, free, emptied)
    # On a tie its own servers choose first, and so get the room of its own victims.
    orders.insert(0, sorted(due, key=lambda each: each != own))
    # Only to be quick: where anybody has to go, most hosts have no room for any of them.
    requests = [*cloud.waiting, *(each.request for each in due)]
    free = free.within(hosts_with_room(requests, free.after(ours)))

    def outcome_without(going: Sequence[Instance]) -> _Outcome:
        usage = free.after(going)
        place_boots(cloud.waiting, usage)
        made_on = {own.id: {str(each.host) for each in going}}
        return _best_outcome(own, (placed(order, usage, made_on) for order in orders))

    # 1. Find the victims that they need together. The smallest are the first to be spared.
    best = outcome_without(ours)
    if best.own.missing_vcpus and own not in hopeful:
        return beside_others(cloud, own, rivals, everywhere)
    for victim in sorted(ours, key=lambda each: each.flavor.vcpus):
        trial = outcome_without(fewer := without(ours, [victim]))
        if trial.missing <= best.missing:
            best, ours = trial, fewer

    # 2. Give the others their shares. Where victims make room only for them, they count as requests
    # that wait for it. Else those victims would be spared, and the next cycle choose them again.
    cleared = {str(each.host) for each in ours} - best.own.servers.keys()
    beside = [share for share in best.others if share.occurrence.overlaps(own)]
    waiting = [
        replace(share.occurrence.request, count=count, hosts=frozenset([host]))
        for share in beside
        for host, count in share.servers.items()
        if host in cleared
    ]
    taken = {host: each for host, each in taken_from(own, beside).items() if host not in cleared}
    left = replace(with_room_taken(cloud, taken.items()), waiting=[*cloud.waiting, *waiting])

    # 3. As in a cycle, no server is moved into a gap in which another is yet to make its room.
    if not (any_movable(ours) and any(share.missing_vcpus for share in beside)):
        return left
    shares = shares_of(rivals, own, everywhere, cloud.waiting)
    gaps = taken_from(own, (), [share for share in shares if share.occurrence != own])
    reserved = {host: Counter(gaps[host]) - Counter(taken.get(host, {})) for host in gaps}
    return replace(left, reserved=reserved)


def _best_outcome(own: Occurrence, placements: Iterable[list[Share]]) -> _Outcome:
    """Return the one that leaves it the least short, and then the others."""
    outcomes = []
    for shares in placements:
        (its_own,) = (each for each in shares if each.occurrence == own)
        outcomes.append(_Outcome(its_own, [each for each in shares if each is not its_own]))
        if not any(outcomes[-1].missing):
            break
    return min(outcomes, key=lambda each: each.missing)
