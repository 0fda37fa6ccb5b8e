"""The cloud on which the applier verifies a reservation's plan, beside other reservations."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from watcher_preemptible.engine.candidates import without
from watcher_preemptible.engine.reserving.placing import (
    hopeful_among,
    orders_of,
    place_boots,
    placed,
)
from watcher_preemptible.engine.reserving.share import Share, left_to, taken_from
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

    # 1. If it cannot be met beside the earlier ones, they have what they have in a cycle.
    best = outcome_without(ours)
    if best.own.missing_vcpus and own not in hopeful:
        return beside_others(cloud, own, rivals, everywhere)

    # 2. Others that are still short get the gaps in which they will make the rest of their room.
    if any(share.missing_vcpus for share in best.others):
        own_room = taken_from(own, [best.own])
        afterwards = with_room_taken(everywhere.with_leaving(ours), own_room.items())
        others = [each for each in rivals if each != own]
        return left_to(own, cloud, (), shares_of(others, own, afterwards, cloud.waiting))

    # 3. Else find the victims that they all need together. The smallest are the first to be spared.
    for victim in sorted(ours, key=lambda each: each.flavor.vcpus):
        trial = outcome_without(fewer := without(ours, [victim]))
        if trial.missing <= best.missing:
            best, ours = trial, fewer
    return _with_shares_given(cloud, best, ours)


def _with_shares_given(cloud: Cloud, outcome: _Outcome, victims: Sequence[Instance]) -> Cloud:
    """Return a cloud in which the others have their shares of an outcome.

    Where victims make room only for them, they count as requests that wait for it. Else those
    victims would be spared, and the next cycle would choose them again.
    """
    own = outcome.own.occurrence
    cleared = {str(each.host) for each in victims} - outcome.own.servers.keys()
    beside = [share for share in outcome.others if share.occurrence.overlaps(own)]
    waiting = [
        replace(share.occurrence.request, count=count, hosts=frozenset([host]))
        for share in beside
        for host, count in share.servers.items()
        if host in cleared
    ]
    taken = [(host, each) for host, each in taken_from(own, beside).items() if host not in cleared]
    return replace(with_room_taken(cloud, taken), waiting=[*cloud.waiting, *waiting])


def _best_outcome(own: Occurrence, placements: Iterable[list[Share]]) -> _Outcome:
    """Return the one that leaves it the least short, and then the others."""
    outcomes = []
    for shares in placements:
        (its_own,) = (each for each in shares if each.occurrence == own)
        outcomes.append(_Outcome(its_own, [each for each in shares if each is not its_own]))
        if not any(outcomes[-1].missing):
            break
    return min(outcomes, key=lambda each: each.missing)
