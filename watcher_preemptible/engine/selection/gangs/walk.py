"""The ``preference`` selection for gangs: take them in order, then spare the needless."""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from itertools import accumulate, chain
from operator import add, attrgetter

from watcher_preemptible.engine.candidates import without
from watcher_preemptible.engine.gangs import (
    Gang,
    any_together,
    count_second_members,
    gangs_of,
    level_of,
    members_of,
)
from watcher_preemptible.engine.selection.gain_bounds import GainBounds
from watcher_preemptible.engine.selection.preference import FEW, by_preference, needed_among
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.model.cloud import UNCONFIRMED, Instance


def walk(
    gangs: Sequence[Gang], targets: Targets, hit: Collection[str] = ()
) -> tuple[list[Gang], Targets]:
    """Return the gangs that go, and the targets within reach.

    Further members of a group that is kept apart wait for the end of their level. The groups that
    are ``hit`` have lost a member to this plan already.
    """
    if not targets.fit:
        return walk_in_order(_first_members_first(gangs, [], hit), targets)
    # A request needs certain hosts, so only a walk shows which member of a group would go first.
    taken, reach = walk_in_order(gangs, targets)
    if count_second_members(members_of(taken), hit):
        again, _reach = walk_in_order(_first_members_first(gangs, taken, hit), reach)
        taken = min(again, taken, key=lambda some: count_second_members(members_of(some), hit))
    return taken, reach


def walk_in_order(gangs: Sequence[Gang], targets: Targets) -> tuple[list[Gang], Targets]:
    """Do the same with no regard to second members."""
    members = members_of(gangs)
    if has_gangs := any_together(members):  # Only those can be on a host that does not count.
        members = targets.headroom.usage.counted_parts(members)
    victims, reach, _fit = by_preference(members, targets)
    if not (victims and has_gangs):
        return [[each] for each in victims], reach
    # The walk has ended at its last victim, and so with that one's gang.
    last = list(map(id, members)).index(id(victims[-1]))
    end = bisect_right(list(accumulate(map(len, gangs))), last) + 1
    return needed_gangs(gangs[:end], reach), reach


def needed_gangs(taken: Sequence[Gang], targets: Targets) -> list[Gang]:
    """Spare, last first, each gang without which the targets still hold, and return the rest.

    ``targets`` are as they stand before any of them goes.
    """
    headroom, fit = targets
    members = headroom.usage.counted_parts(members_of(taken))
    # Most hosts gain no room, and asking about each gang on those would take long.
    hosts = _hosts_that_may_gain(fit, members) if fit else None

    def of_use(some: Sequence[Instance]) -> Sequence[Instance]:
        return some if hosts is None else [each for each in some if each.host in hosts]

    missing, left = headroom.after(members).missing, fit and fit.after(of_use(members))
    # Sparing only uses slack up, so what the percentages need once they always need.
    needed_kinds = set()

    needed, end = [], len(members)
    kinds = list(map(headroom.kind, members))
    for gang in reversed(taken):
        own, end = slice(end - len(gang), end), end - len(gang)
        if (kind := tuple(kinds[own])) in needed_kinds:
            needed.append(gang)
            continue
        more = missing
        for member in members[own] if missing else ():
            more = tuple(map(add, more, headroom.vector(member)))
        if max(more, default=0) > 0:
            needed_kinds.add(kind)
            needed.append(gang)
        elif left and (useful := of_use(gang)) and not left.try_to_spare(useful):
            needed.append(gang)
        else:
            missing = more
    return needed[::-1]


def serving(
    victims: Sequence[Instance], targets: Targets, due: Sequence[Instance]
) -> list[Instance]:
    """Return the victims that go for their own sake. The others only go with their gangs."""
    others = without(list(victims), due)
    # Gang by gang, so that it is the last gangs of which few members are needed.
    members = members_of(gangs_of([each for each in others if each.goes_with]))
    parts = targets.headroom.usage.counted_parts
    left = targets.reached_by(victims).after(parts(victims)) if members else targets
    needed = {each.id for each in needed_among(parts(members), left)}
    return [*due, *(each for each in others if not each.goes_with or each.id in needed)]


def _first_members_first(
    gangs: Sequence[Gang], taken: Sequence[Gang], hit: Collection[str]
) -> Sequence[Gang]:
    """Reorder each level in rounds, each with one member of every group that is kept apart.

    All other gangs are in the first round. So is a group's first member among the ``taken``.
    """
    seen = dict.fromkeys(hit, 1)
    firsts = {gang[0].kept_apart_in: gang[0] for gang in reversed(taken)}
    seen |= {group: 1 for group in firsts if group}
    rounds: list[list[Gang]] = [[], []]
    for gang in gangs:
        group = gang[0].kept_apart_in
        if not group or (firsts.get(group) is gang[0] and group not in hit):
            rounds[0].append(gang)
            continue
        number = seen.get(group, 0)
        seen[group] = number + 1
        if number == len(rounds):
            rounds.append([])
        rounds[number].append(gang)
    if not rounds[1]:
        return gangs
    in_rounds = list(chain.from_iterable(rounds))
    is_one_level = level_of(gangs[0]) == level_of(gangs[-1])
    return in_rounds if is_one_level else sorted(in_rounds, key=level_of)


def _hosts_that_may_gain(fit: RequestFit, gone: Sequence[Instance]) -> set[str] | None:
    """Return ``None`` for any: where they are few, or may free a pool or the source of a resize."""
    if len(gone) <= FEW or fit.short_of_pools or UNCONFIRMED in map(attrgetter("status"), gone):
        return None
    bounds = GainBounds(fit, gone)
    return {bounds.names[host] for host in bounds.host[bounds.gains_in_order() > 0].tolist()}
