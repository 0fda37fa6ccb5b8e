"""Improves a choice of victims by moving servers instead."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from operator import attrgetter, le

from watcher_preemptible.engine.candidates import Reason, without
from watcher_preemptible.engine.decision import DRAIN, REQUEST, Move
from watcher_preemptible.engine.due import due_among
from watcher_preemptible.engine.moving.destinations import Destinations, Route
from watcher_preemptible.engine.moving.for_request import MoveSearch
from watcher_preemptible.engine.moving.movers import movers_among, why_it_waits
from watcher_preemptible.engine.moving.next_cycles import NextCycles
from watcher_preemptible.engine.moving.rescue import rescue
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.problem import Choice, Problem
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Amount, Usage
from watcher_preemptible.model.cloud import Instance

# Each search for moves may take one part in this many of a decision's work, on top of it.
MOVING_SHARE = 3
# After this many sets of moves that would cost a pool too much, a request does without.
_MOST_COSTLY_SETS = 3


def with_moves(
    problem: Problem, unmoved: Choice, budget: Budget, routes: Mapping[str, str] | None
) -> Choice:
    """Return a choice with moves, if that is better than the one without.

    With ``routes``, a plan is being verified: only its own moves are possible.
    """
    request_fits = unmoved.targets.fit is None or unmoved.targets.fit.met
    if request_fits and not problem.parameters.drain_hosts:
        return unmoved
    next_cycles, kept_from = NextCycles(problem), dict[str, frozenset[str]]()
    costly_sets = 0
    # Each round closes hosts to the servers whose moves would cost more later than they save now.
    while True:
        narrowed = replace(problem, cloud=problem.cloud.with_refused_moves(kept_from))
        planner = _MovePlanner(narrowed, unmoved, routes)
        choice = planner.plan(budget, for_request=costly_sets < _MOST_COSTLY_SETS)
        if routes is not None or not (choice.moves and problem.cloud.headroom):
            return choice._replace(kept_from=kept_from)
        costly = next_cycles.costly_for_drain(choice)
        if not costly:
            costly = next_cycles.costly_for_request(choice, unmoved)
            costly_sets += 1
        if not costly:
            return choice._replace(kept_from=kept_from)
        for server_id, hosts in costly.items():
            kept_from[server_id] = hosts.union(kept_from.get(server_id, ()))


class _MovePlanner:
    """Gathers a plan's moves step by step. Each step takes room out of ``_destinations``."""

    def __init__(self, problem: Problem, unmoved: Choice, routes: Mapping[str, str] | None) -> None:
        self._problem, self._unmoved, self._routes = problem, unmoved, routes
        cloud, parameters = problem.cloud, problem.parameters
        self._due = due_among(problem.candidates, cloud.taken_at, parameters)
        # A move would not end a server that is past its maximum age.
        too_old = {key for key, (cause, _reason) in self._due.items() if cause != DRAIN}
        movers = movers_among(
            problem.candidates, problem.dropped, cloud, parameters, even_busy=True
        )
        #: In the order in which they would be preempted.
        self._movers = [
            each
            for each in movers
            if each.id not in too_old and (routes is None or each.id in routes)
        ]
        self._moves: list[Move] = []
        #: Those that have a destination, but must stay for now, by the reason.
        self._waiting: dict[Reason, list[Instance]] = defaultdict(list)
        #: The victims that go with the request's moves.
        self._victims: list[Instance] = []

    def plan(self, budget: Budget, for_request: bool) -> Choice:
        """Return the best choice, which may be the one without moves."""
        if not (self._movers and self._destinations.any_room()):
            return self._unmoved
        self._move_off_drained_hosts()
        if self._routes is not None:
            planned = rescue(self._ready[::-1], self._destinations, budget)
            self._moves += map(_for_request, planned if self._problem.request else ())
            return self._add_victims()
        if for_request:
            self._move_for_request(budget)
        choice = self._add_victims()
        if not _is_better(choice, self._unmoved):
            choice = self._unmoved
        if for_request and self._rescue_victims_of(choice):
            rescued = self._add_victims()
            if self._harm(rescued) < self._harm(choice) and _is_better(rescued, self._unmoved):
                return rescued
        return choice

    @cached_property
    def _destinations(self) -> Destinations:
        problem, closed = self._problem, self._problem.parameters.drain_hosts
        return Destinations(problem.cloud, problem.usage, self._movers, closed, self._routes)

    @cached_property
    def _ready(self) -> list[Instance]:
        """The movers that a request may have."""
        cloud, drained = self._problem.cloud, self._problem.parameters.drain_hosts
        return [i for i in self._movers if i.host not in drained and not why_it_waits(i, cloud)]

    def _move_off_drained_hosts(self) -> None:
        """Find room for their servers. Those that would otherwise be preempted now come first."""
        draining = [i for i in self._movers if i.host in self._problem.parameters.drain_hosts]
        doomed = [each for each in draining if each.id in self._due]
        safe_for_now = sorted(without(draining, doomed), key=attrgetter("level"))
        routes: list[Route] = []
        for some in (doomed, safe_for_now):
            routes = rescue(some[::-1], self._destinations, Budget(MOVING_SHARE), routes)
        for mover, destination in routes:
            self._destinations.take(mover, destination)
            if why := why_it_waits(mover, self._problem.cloud):
                self._waiting[why].append(mover)
            else:
                reason = f"is on {mover.host}, which is being drained"
                self._moves.append(Move(mover, destination, DRAIN, reason))

    def _move_for_request(self, budget: Budget) -> None:
        """Make its room with no more victims than without moves, and none of a higher level."""
        problem, taken = self._problem, self._unmoved.selection.victims
        if not problem.request:
            return
        going_anyway = without([each for each in taken if each.id in self._due], self._saved)
        usage = after_moves(problem.usage, self._moves)
        fit = RequestFit(usage.after(usage.counted_parts(going_anyway)), problem.request)
        allowed = [each for each in self._unmoved.candidates if each.id not in self._due]
        top_level = _top(taken)
        allowed = [each for each in allowed if each.level <= top_level]
        found = MoveSearch(fit, allowed, self._ready, self._destinations, budget).run(len(taken))
        self._victims = found.victims
        self._moves += map(_for_request, found.routes)

    def _rescue_victims_of(self, choice: Choice) -> bool:
        """Share the free room out anew among all who leave for the request.

        The search has served one of its servers at a time, and tried few destinations. Return
        whether any victim could be moved in this way.
        """
        problem, victims = self._problem, choice.selection.victims
        movable_victims = without(self._ready, without(self._ready, victims))
        if not (movable_victims and problem.request and choice.fit_after and choice.fit_after.met):
            return False
        of_drains = [each for each in choice.moves if each.cause == DRAIN]
        routes = {m.instance.id: m.destination for m in choice.moves if m.cause == REQUEST}
        moved = [each for each in self._ready if each.id in routes]
        usage = problem.usage.after([*victims, *moved])
        places = Destinations(
            problem.cloud,
            usage,
            self._movers,
            closed=problem.parameters.drain_hosts,
            request=RequestFit(usage, problem.request),
        )
        for each in of_drains:
            places.take(each.instance, each.destination)

        # One that is no candidate has to move, whoever is left out.
        settled = without(moved, problem.candidates)
        leaving = without(self._ready, without(self._ready, [*moved, *movable_victims]))
        wanted = without(leaving, settled)[::-1]
        found = rescue(wanted, places, Budget(MOVING_SHARE), [(i, routes[i.id]) for i in settled])
        self._moves = [*of_drains, *map(_for_request, found)]
        others = [each for each in (*victims, *moved) if each.id not in self._due]
        self._victims = without(others, [mover for mover, _destination in found])
        return any(mover.id not in routes for mover, _destination in found)

    def _add_victims(self) -> Choice:
        """Choose victims for what the moves leave undone, and drop moves that become needless."""
        while self._saved:
            choice = self._choose_victims()
            fit = choice.fit_after
            if fit is None or (needed := _needed(self._moves, fit)) == self._moves:
                return choice
            self._moves = needed
            self._victims = [each for each in choice.selection.victims if each.id not in self._due]
        return self._unmoved

    @property
    def _saved(self) -> list[Instance]:
        return [*chain(*self._waiting.values()), *(each.instance for each in self._moves)]

    def _choose_victims(self) -> Choice:
        problem, saved = self._problem, self._saved
        dropped = {why: without(list(some), saved) for why, some in problem.dropped.items()}
        rest = replace(
            problem,
            usage=after_moves(problem.usage, self._moves),
            candidates=without(problem.candidates, saved),
            dropped={**dropped, **self._waiting},
        )
        choice = rest.solve(spared=self._routes or (), first=self._victims)
        return choice._replace(moves=self._moves, unmoved=self._unmoved.targets.fit)

    def _harm(self, choice: Choice) -> tuple[list[int], list[int]]:
        """Return its victims' levels, and then their places in the order. Each from the top."""
        ids = {each.id for each in choice.selection.victims}
        ranks = [rank for rank, each in enumerate(self._problem.candidates) if each.id in ids]
        return _levels(choice), ranks[::-1]


def _for_request(route: Route) -> Move:
    return Move(*route, REQUEST, "makes room for the request")


def _is_better(choice: Choice, unmoved: Choice) -> bool:
    """Return whether a choice with moves is worse in nothing, and gains something."""

    def standing(each: Choice) -> tuple[bool, float, int]:
        fit, victims = each.fit_after, each.selection.victims
        return bool(fit and not fit.met), _top(victims), len(victims)

    after, before = standing(choice), standing(unmoved)
    # A server that is moved frees nothing, so the percentages may miss it as a victim.
    no_worse = all(map(le, (*after, *_shortfalls(choice)), (*before, *_shortfalls(unmoved))))
    drains = any(each.cause == DRAIN for each in choice.moves)
    return no_worse and (drains or after != before or _levels(choice) < _levels(unmoved))


def _shortfalls(choice: Choice) -> list[Amount]:
    headroom = choice.targets.headroom
    going = headroom.usage.counted_parts(choice.selection.victims)
    return [share.shortfall for share in headroom.shares(going)]


def _top(victims: Sequence[Instance]) -> float:
    return max((each.level for each in victims), default=-math.inf)


def _levels(choice: Choice) -> list[int]:
    return sorted((each.level for each in choice.selection.victims), reverse=True)


def after_moves(usage: Usage, moves: Sequence[Move]) -> Usage:
    usage = usage.after(())
    for each in moves:
        usage.move(each.instance, each.destination)
    return usage


def _needed(moves: Sequence[Move], fit: RequestFit) -> list[Move]:
    """Drop a request's moves, last first, if it fits without them. ``fit`` has them all made."""
    if not fit.met:
        return [each for each in moves if each.cause != REQUEST]
    needed, fit = [], fit.after(())
    for each in reversed(moves):
        landed = replace(each.instance, host=each.destination)
        undone = fit.after([landed])
        undone.spare([each.instance])
        if each.cause == REQUEST and undone.met:
            fit = undone
        else:
            needed.append(each)
    return needed[::-1]
