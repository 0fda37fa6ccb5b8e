"""Improves a choice of victims by moving servers instead."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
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
    """Return a choice with moves if it is better. A recheck has only its plan's ``routes``."""
    cloud, parameters, taken = problem.cloud, problem.parameters, unmoved.selection.victims
    movers = movers_among(problem.candidates, problem.dropped, cloud, parameters)
    causes = due_among(problem.candidates, cloud.taken_at, parameters)
    movers = [each for each in movers if causes.get(each.id, [DRAIN])[0] == DRAIN]
    if routes is not None:
        movers = [each for each in movers if each.id in routes]
    if problem.request and cloud.accepted is not None:
        return _of_accepted(problem, unmoved, movers, routes)
    fits = unmoved.targets.fit is None or unmoved.targets.fit.met
    if not movers or (fits and not parameters.drain_hosts):
        return unmoved

    # 1. Drain. Those that would otherwise be preempted have the first pick.
    places = Destinations(cloud, problem.usage, movers, parameters.drain_hosts, routes)
    if not places.any_room():
        return unmoved
    draining = [each for each in movers if each.host in parameters.drain_hosts]
    doomed = [each for each in draining if each.id in causes]
    rescued = rescue(doomed, places) + rescue(without(draining, doomed), places)
    resting = [each for each, _host in rescued if moved_lately(each, cloud)]
    moves = [
        Move(each, host, DRAIN, f"is on {each.host}, which is being drained")
        for each, host in rescued
        if not moved_lately(each, cloud)
    ]

    # 2. The request, with no more victims than without moves, and of no higher level.
    first: list[Instance] = []
    if problem.request:
        due = without([i for i in taken if i.id in causes], [each for each, _host in rescued])
        usage = after_moves(problem.usage, moves)
        fit = RequestFit(usage.after(usage.counted_parts(due)), problem.request)
        allowed = [each for each in unmoved.candidates if each.id not in causes]
        if routes is None:
            allowed = [each for each in allowed if each.level <= _top(taken)]
        others = [each for each in without(movers, draining) if not moved_lately(each, cloud)]
        search = MoveSearch(fit, allowed, others, places, budget)
        first, found = search.run(len(taken if routes is None else allowed))
        moves += _for_request(found)

    # 3. Victims for the rest, and then no move that those make needless.
    while moves or resting:
        choice = _choice(problem, unmoved, moves, resting, first, routes or ())
        if (fit_after := choice.fit_after) is None or moves == (kept := _needed(moves, fit_after)):
            return choice if routes is not None or _is_better(choice, unmoved) else unmoved
        moves, first = kept, [each for each in choice.selection.victims if each.id not in causes]
    return unmoved


def _choice(
    problem: Problem,
    unmoved: Choice,
    moves: list[Move],
    resting: list[Instance],
    first: list[Instance],
    spared: Collection[str],
) -> Choice:
    settled = [*resting, *(each.instance for each in moves)]
    dropped = {why: without(list(some), settled) for why, some in problem.dropped.items()}
    rest = replace(
        problem,
        usage=after_moves(problem.usage, moves),
        candidates=without(problem.candidates, settled),
        dropped={**dropped, Reason.MOVED_LATELY: resting},
    )
    return rest.solve(spared, first)._replace(moves=moves, unmoved=unmoved.targets.fit)


def _is_better(choice: Choice, unmoved: Choice) -> bool:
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


def _of_accepted(
    problem: Problem, unmoved: Choice, movers: list[Instance], routes: Mapping[str, str] | None
) -> Choice:
    """Move those of the set that can be. To Nova's filters, they are gone either way."""
    cloud, request = problem.cloud, problem.request
    assert request
    whole = problem.solve() if routes else unmoved
    members = {each.id for each in whole.selection.victims}
    movers = [each for each in movers if each.id in members and not moved_lately(each, cloud)]
    # Only Nova knows on which of them the other servers of a multi-create are to land.
    closed = (request.hosts or ()) if request.count > 1 else ()
    moves = _for_request(rescue(movers, Destinations(cloud, problem.usage, movers, closed, routes)))
    moved = [each.instance for each in moves]
    victims = without(whole.selection.victims, moved)
    if not moves or any(each.id in (routes or ()) for each in victims):
        return unmoved
    return whole._replace(
        targets=whole.targets.after(moved),
        selection=whole.selection._replace(victims=victims),
        candidates=without(whole.candidates, moved),
        moves=moves,
        unmoved=whole.targets.fit,
    )


def _top(victims: Sequence[Instance]) -> float:
    return max((each.level for each in victims), default=-math.inf)


def _for_request(routes: Sequence[Route]) -> list[Move]:
    return [Move(each, host, REQUEST, "makes room for the request") for each, host in routes]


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
