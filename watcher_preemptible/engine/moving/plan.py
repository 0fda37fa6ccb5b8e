"""Improves a choice of victims by moving servers instead."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import le

from watcher_preemptible.engine.candidates import Reason, without
from watcher_preemptible.engine.decision import DRAIN, REQUEST, Move
from watcher_preemptible.engine.due import due_among
from watcher_preemptible.engine.moving.destinations import Destinations
from watcher_preemptible.engine.moving.for_request import MoveSearch, Route
from watcher_preemptible.engine.moving.movers import moved_lately, movers_among
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.problem import Choice, Problem
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Amount, Usage
from watcher_preemptible.model.cloud import Instance, amount_of

# Looking for moves may take one part in this many of a decision's work, on top of it.
MOVING_SHARE = 3


def with_moves(
    problem: Problem, unmoved: Choice, budget: Budget, routes: Mapping[str, str] | None
) -> Choice:
    """Return a choice with moves, if that is better than the one without.

    With ``routes``, a plan is being verified: only its own moves are possible.
    """
    request_fits = unmoved.targets.fit is None or unmoved.targets.fit.met
    if request_fits and not problem.parameters.drain_hosts:
        return unmoved
    planner = _MovePlanner(problem, unmoved, routes)
    if not (planner.movers and planner.destinations.any_room()):
        return unmoved
    planner.move_off_drained_hosts()
    planner.move_for_request(budget)
    choice = planner.add_victims()
    return choice if choice and (routes is not None or _is_better(choice, unmoved)) else unmoved


class _MovePlanner:
    """Gathers a plan's moves step by step. Each step takes room out of ``destinations``."""

    def __init__(self, problem: Problem, unmoved: Choice, routes: Mapping[str, str] | None) -> None:
        self._problem, self._unmoved, self._routes = problem, unmoved, routes
        cloud, parameters = problem.cloud, problem.parameters
        self._due = due_among(problem.candidates, cloud.taken_at, parameters)
        # A move would not end a server that is past its maximum age.
        too_old = {key for key, (cause, _reason) in self._due.items() if cause != DRAIN}
        self.movers = [
            each
            for each in movers_among(problem.candidates, problem.dropped, cloud, parameters)
            if each.id not in too_old and (routes is None or each.id in routes)
        ]
        self._moves: list[Move] = []
        #: Those that have a destination, but were moved too lately. They stay for now.
        self._resting: list[Instance] = []
        #: The victims that go with the request's moves.
        self._victims: list[Instance] = []

    @cached_property
    def destinations(self) -> Destinations:
        problem, closed = self._problem, self._problem.parameters.drain_hosts
        return Destinations(problem.cloud, problem.usage, self.movers, closed, self._routes)

    def move_off_drained_hosts(self) -> None:
        """Find room for their servers. Those that would otherwise be preempted choose first."""
        draining = [i for i in self.movers if i.host in self._problem.parameters.drain_hosts]
        doomed = [each for each in draining if each.id in self._due]
        for group in (doomed, without(draining, doomed)):
            for mover, destination in rescue(group, self.destinations):
                if moved_lately(mover, self._problem.cloud):
                    self._resting.append(mover)
                else:
                    reason = f"is on {mover.host}, which is being drained"
                    self._moves.append(Move(mover, destination, DRAIN, reason))
        self.movers = without(self.movers, draining)

    def move_for_request(self, budget: Budget) -> None:
        """Make its room with no more victims than without moves, and none of a higher level."""
        problem, taken = self._problem, self._unmoved.selection.victims
        if not problem.request:
            return
        going_anyway = without([each for each in taken if each.id in self._due], self._saved)
        usage = after_moves(problem.usage, self._moves)
        fit = RequestFit(usage.after(usage.counted_parts(going_anyway)), problem.request)
        allowed = [each for each in self._unmoved.candidates if each.id not in self._due]
        most_victims = len(allowed)
        if self._routes is None:
            top_level, most_victims = _top(taken), len(taken)
            allowed = [each for each in allowed if each.level <= top_level]
        rested = [each for each in self.movers if not moved_lately(each, problem.cloud)]
        found = MoveSearch(fit, allowed, rested, self.destinations, budget).run(most_victims)
        self._victims = found.victims
        for mover, destination in found.routes:
            self._moves.append(Move(mover, destination, REQUEST, "makes room for the request"))

    def add_victims(self) -> Choice | None:
        """Choose victims for what the moves leave undone, and drop the moves that become needless.

        Return ``None`` if no move is left.
        """
        while self._saved:
            choice = self._choose_victims()
            fit = choice.fit_after
            if fit is None or (needed := _needed(self._moves, fit)) == self._moves:
                return choice
            self._moves = needed
            self._victims = [each for each in choice.selection.victims if each.id not in self._due]
        return None

    @property
    def _saved(self) -> list[Instance]:
        return [*self._resting, *(each.instance for each in self._moves)]

    def _choose_victims(self) -> Choice:
        problem, saved = self._problem, self._saved
        dropped = {why: without(list(some), saved) for why, some in problem.dropped.items()}
        rest = replace(
            problem,
            usage=after_moves(problem.usage, self._moves),
            candidates=without(problem.candidates, saved),
            dropped={**dropped, Reason.MOVED_LATELY: self._resting},
        )
        choice = rest.solve(spared=self._routes or (), first=self._victims)
        return choice._replace(moves=self._moves, unmoved=self._unmoved.targets.fit)


def _is_better(choice: Choice, unmoved: Choice) -> bool:
    """Return whether a choice with moves is worse in nothing, and gains something."""

    def standing(each: Choice) -> tuple[bool, float, int]:
        fit, victims = each.fit_after, each.selection.victims
        return bool(fit and not fit.met), _top(victims), len(victims)

    (unmet, top, count), before = standing(choice), standing(unmoved)
    drains = any(each.cause == DRAIN for each in choice.moves)
    no_worse = unmet <= before[0] and top <= before[1] and count <= before[2]
    # A server that is moved frees nothing, so the percentages may miss it as a victim.
    no_worse &= all(map(le, _shortfalls(choice), _shortfalls(unmoved)))
    return no_worse and (drains or (unmet, top, count) != before)


def _shortfalls(choice: Choice) -> list[Amount]:
    headroom = choice.targets.headroom
    going = headroom.usage.counted_parts(choice.selection.victims)
    return [share.shortfall for share in headroom.shares(going)]


def _top(victims: Sequence[Instance]) -> float:
    return max((each.level for each in victims), default=-math.inf)


def rescue(movers: Sequence[Instance], places: Destinations) -> list[Route]:
    """Find room for as many as can be. The largest first pack best, but the smallest are more."""

    def packed(order: Sequence[Instance]) -> list[Route]:
        routes = []
        for each in order:
            if host := places.find(each):
                places.take(each, host)
                routes.append((each, host))
        return routes

    def undo(routes: Sequence[Route]) -> None:
        for each, host in routes:
            places.take(each, host, -1)

    def size(each: Instance) -> tuple[int, int]:
        return amount_of(each.allocation, "MEMORY_MB"), each.flavor.vcpus

    largest_first = sorted(movers, key=size, reverse=True)
    if len(first := packed(largest_first)) == len(movers):
        return first
    undo(first)
    if len(second := packed(sorted(movers, key=size))) > len(first):
        return second
    undo(second)
    return packed(largest_first)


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
