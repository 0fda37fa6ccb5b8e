"""Holds a selection to the limits on preemptions."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import TypeVar

from watcher_preemptible.engine.candidates import in_order_of, without
from watcher_preemptible.engine.gangs import Gang, gangs_of, level_of, members_of, second_members
from watcher_preemptible.engine.selection.select import Method, Selection, select
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.engine.targets.headroom import Headroom
from watcher_preemptible.model.cloud import Cloud, Instance
from watcher_preemptible.model.terms import HourlyLimit, Terms
from watcher_preemptible.policy.in_force import TermsInForce
from watcher_preemptible.policy.parameters import Parameters

_Terms = TypeVar("_Terms", bound=Terms)


class VictimLimits:
    """A cap bounds the size of a plan. A pool's hourly limit bounds the victims on its hosts."""

    def __init__(self, cloud: Cloud, parameters: Parameters) -> None:
        self._cloud, self._terms = cloud, TermsInForce(cloud, parameters)
        hourly = parameters.max_preemptions_per_hour
        #: What is left of the parameters' own hourly limit.
        self._own_left = (
            math.inf if hourly is None else max(0, hourly - cloud.preemptions_last_hour)
        )

    def cap_on(self, host: str | None) -> float:
        """Return the most victims of a plan that has one on that host."""
        if any(not limit.left for limit in self.hourly_on(host)):
            return 0
        per_plan = self._terms.on(host).max_preemptions
        return self._own_left if per_plan is None else min(per_plan, self._own_left)

    def hourly_on(self, host: str | None) -> Sequence[HourlyLimit]:
        return self._cloud.policy_on(host).hourly_limits

    def allow(self, victims: Sequence[Instance]) -> bool:
        return len(victims) <= self.lowest_cap(victims) and not self._overdrawn_by(victims)

    def lowest_cap(self, victims: Sequence[Instance]) -> float:
        return min(map(self.cap_on, {each.host for each in victims}), default=math.inf)

    def narrowed(self, candidates: list[Instance], refused: Sequence[Instance]) -> list[Instance]:
        """Return fewer candidates to choose from, after a set that the limits do not allow."""
        if (lowest := self.lowest_cap(refused)) < len(refused):
            # Turn to the hosts that allow a plan of this size, or at first any plan at all.
            least = len(refused) if lowest else 1
            return [each for each in candidates if self.cap_on(each.host) >= least]
        limit = self._overdrawn_by(refused)
        assert limit
        # The pool keeps as many of its victims as it can afford, and offers no others.
        affordable = [each for each in refused if limit in self.hourly_on(each.host)][: limit.left]
        in_pool = [each for each in candidates if limit in self.hourly_on(each.host)]
        return without(candidates, without(in_pool, affordable))

    def _overdrawn_by(self, victims: Sequence[Instance]) -> HourlyLimit | None:
        on_host = Counter(each.host for each in victims)
        drawn = Counter[HourlyLimit]()
        for host, count in on_host.items():
            drawn.update(dict.fromkeys(self.hourly_on(host), count))
        return next((limit for limit, count in drawn.items() if count > limit.left), None)


def without_caps(
    cloud: Cloud, parameters: Parameters, hourly_too: bool = False
) -> tuple[Cloud, Parameters]:
    """Return both without their caps on one plan, to see what many plans in a row would take.

    A cap of 0 stays, since no number of plans gets past it.
    """

    def lifted(terms: _Terms) -> _Terms:
        per_plan, hourly = terms.max_preemptions, terms.max_preemptions_per_hour
        return replace(
            terms,
            max_preemptions=0 if per_plan == 0 and not hourly_too else None,
            max_preemptions_per_hour=None if hourly_too else hourly,
        )

    # Hosts with one policy share one value, and must go on doing so.
    changed = {
        key: replace(p, terms=lifted(p.terms), hourly_limits=() if hourly_too else p.hourly_limits)
        for key, p in {id(each): each for each in cloud.policies.values()}.items()
    }
    policies = {host: changed[id(each)] for host, each in cloud.policies.items()}
    return replace(cloud, policies=policies), lifted(parameters)


def within_limits(
    wanted: Selection,
    limits: VictimLimits,
    candidates: list[Instance],
    targets: Targets,
    method: Method,
    due: list[Instance],
) -> Selection:
    """Return a selection that the limits allow, with the wanted victims that they hold back."""
    chosen, allowed_due = wanted, due
    # Each round leaves fewer victims or fewer candidates.
    while not limits.allow(victims := chosen.victims):
        cap = limits.lowest_cap(victims)
        # A request is served whole, so it would rather turn to a host with a higher cap.
        can_turn = targets.fit and any(limits.cap_on(i.host) >= len(victims) for i in candidates)
        if 0 < cap < len(victims) and not can_turn:
            chosen = _cut_down(chosen, int(cap), candidates, targets, method, allowed_due)
            continue
        # A request gains only from all of a host's victims, so those stay together.
        refused = sorted(victims, key=attrgetter("host")) if targets.fit else victims
        if method.has_groups and not targets.fit:
            refused = members_of(gangs_in_turn(victims, allowed_due))
        candidates = limits.narrowed(candidates, refused)
        allowed_due = in_order_of(due, candidates)
        chosen = select(candidates, targets, method, allowed_due)
    return wanted if chosen is wanted else with_held_back(chosen, wanted, targets, due)


def with_held_back(
    chosen: Selection, wanted: Selection, targets: Targets, due: list[Instance]
) -> Selection:
    """Return the chosen victims, with those of the wanted ones that the targets still miss."""
    proven = wanted.proven and chosen.proven
    after = targets.after(targets.headroom.usage.counted_parts(chosen.victims))
    if after.met and not without(due, chosen.victims):  # Others have served as well.
        return Selection(chosen.victims, proven)
    missing = max(1, len(wanted.victims) - len(chosen.victims))
    return Selection(chosen.victims, proven, without(wanted.victims, chosen.victims)[:missing])


def _cut_down(
    wanted: Selection,
    cap: int,
    candidates: list[Instance],
    targets: Targets,
    method: Method,
    due: list[Instance],
) -> Selection:
    """Serve the request whole or not at all, then those that are due, then the percentages."""
    usage = targets.headroom.usage
    useful = [each for each in candidates if each.host in usage.hosts or each.goes_with]
    request = select(useful, Targets(Headroom(usage, {}), targets.fit), method)
    first = request.victims if len(request.victims) <= cap else []
    rest = select(candidates, Targets(targets.headroom, None), method, first + without(due, first))
    taken = rest.victims[:cap]
    if method.has_groups:
        taken = []
        for gang in gangs_in_turn(rest.victims, [*first, *due]):
            taken += gang if len(taken) + len(gang) <= cap else ()
    victims = in_order_of(candidates, taken)
    return Selection(victims, wanted.proven and request.proven and rest.proven)


def gangs_in_turn(victims: list[Instance], urgent: list[Instance]) -> list[Gang]:
    """Order their gangs for a limit to cut: the urgent first, and second members last by level."""
    place_of = {each.id: place for place, each in reversed(list(enumerate(urgent)))}
    seconds = {each.id for each in second_members(victims)}

    def turn(gang: Gang) -> tuple[float, int, bool]:
        urgency = min(place_of.get(each.id, math.inf) for each in gang)
        return urgency, level_of(gang), gang[0].id in seconds

    return sorted(gangs_of(sorted(victims, key=attrgetter("level"))), key=turn)
