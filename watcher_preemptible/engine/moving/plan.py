"""Improves a choice of victims by moving servers instead."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from operator import attrgetter, le

from watcher_preemptible.engine.candidates import Reason, in_order_of, without
from watcher_preemptible.engine.decision import DRAIN, REQUEST, Move
from watcher_preemptible.engine.due import due_among
from watcher_preemptible.engine.gangs import (
    Gang,
    any_grouped,
    count_second_members,
    gangs_of,
    members_of,
)
from watcher_preemptible.engine.moving.destinations import Destinations, Route
from watcher_preemptible.engine.moving.for_request import MoveSearch, Option
from watcher_preemptible.engine.moving.movers import movers_among, why_it_waits
from watcher_preemptible.engine.moving.next_cycles import NextCycles
from watcher_preemptible.engine.moving.program import MoveProgram
from watcher_preemptible.engine.moving.rescue import rescue
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.cap import VictimLimits
from watcher_preemptible.engine.selection.problem import Choice, Problem
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Amount, Usage
from watcher_preemptible.model.cloud import Instance
from watcher_preemptible.model.request import Request

# Each search for moves may take one part in this many of a decision's work, on top of it.
MOVING_SHARE = 3
# After this many sets of moves that would cost a pool too much, a request does without.
_MOST_COSTLY_SETS = 3
# So few hosts all fit in one integer program.
_FEW_HOSTS = 8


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
    """Plans once: a drain's moves first, and then a request's in the room that they leave."""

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
        self._drain_moves: list[Move] = []
        #: Those that have a destination, but must stay for now, by the reason.
        self._waiting: dict[Reason, list[Instance]] = defaultdict(list)

    def plan(self, budget: Budget, for_request: bool) -> Choice:
        """Return the best choice, which may be the one without moves."""
        if not (self._movers and self._destinations.any_room()):
            return self._unmoved
        self._move_off_drained_hosts()
        request = self._problem.request if for_request else None

        # A plan that is being verified makes those of its moves that are still possible.
        if self._routes is not None:
            planned = rescue(self._ready[::-1], self._destinations, budget) if request else []
            return self._with(Option([], planned))

        found = self._search(request, budget) if request else Option([], [])
        choice = self._with(found)
        if not _is_better(choice, self._unmoved):
            choice = self._unmoved
        # The search counts each victim as one, so it may have chosen a member of a large gang.
        if request and any_grouped(found.victims):
            other = self._with(self._search(request, Budget(MOVING_SHARE), sparing_groups=True))
            choice = other if _is_better(other, choice) and _gains_on(other, choice) else choice
        return self._reconsider(request, choice) if request else choice

    @cached_property
    def _destinations(self) -> Destinations:
        return self._free_room()

    def _free_room(self) -> Destinations:
        """Return the destinations, less what the drain's moves take."""
        problem, closed = self._problem, self._problem.parameters.drain_hosts
        places = Destinations(problem.cloud, problem.usage, self._movers, closed, self._routes)
        for each in self._drain_moves:
            places.take(each.instance, each.destination)
        return places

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
        routes = self._rescue_doomed(doomed)
        routes = rescue(safe_for_now[::-1], self._destinations, Budget(MOVING_SHARE), routes)
        for mover, destination in routes:
            self._destinations.take(mover, destination)
            if why := why_it_waits(mover, self._problem.cloud):
                self._waiting[why].append(mover)
            else:
                reason = f"is on {mover.host}, which is being drained"
                self._drain_moves.append(Move(mover, destination, DRAIN, reason))

    def _rescue_doomed(self, doomed: list[Instance]) -> list[Route]:
        """Return their routes. No room is spent on a gang of which another member must go."""
        if self._gangs:  # The larger its gang, the more a move saves.
            doomed = sorted(doomed, key=lambda i: (i.level, len(self._gangs.get(i.goes_with, [i]))))
        while True:
            routes = rescue(doomed[::-1], self._destinations, Budget(MOVING_SHARE))
            saved = [mover for mover, _destination in routes]
            going = [i for i in without(self._problem.candidates, saved) if i.id in self._due]
            if not (in_vain := self._going_along(going, saved[::-1])):
                return routes
            # One gang at a time, since its room may let another be saved whole.
            doomed = without(doomed, self._gangs[in_vain[0].goes_with])

    @cached_property
    def _gangs(self) -> dict[str | None, Gang]:
        """By group, the gangs that would go whole. A limit may allow only a part of any other."""
        problem = self._problem
        limits = VictimLimits(problem.cloud, problem.parameters)
        gangs = gangs_of(problem.candidates) if problem.method.has_groups else []
        return {gang[0].goes_with: gang for gang in gangs if len(gang) > 1 and limits.allow(gang)}

    def _going_along(self, victims: Sequence[Instance], movers: list[Instance]) -> list[Instance]:
        """Return those of the movers whose gangs go anyway, with one of those victims."""
        lost = {each.goes_with for each in victims if each.group_id}.intersection(self._gangs)
        return in_order_of(movers, members_of(self._gangs[group] for group in lost))

    def _search(self, request: Request, budget: Budget, sparing_groups: bool = False) -> Option:
        """Make its room with no more victims than without moves, and none of a higher level."""
        taken, fit = self._unmoved.selection.victims, RequestFit(self._drained_usage, request)
        allowed, places = self._allowed_beside(taken), self._destinations
        if sparing_groups:
            allowed, places = [each for each in allowed if not each.group_id], self._free_room()
        return MoveSearch(fit, allowed, self._ready, places, budget).run(len(taken))

    def _reconsider(self, request: Request, choice: Choice) -> Choice:
        """If a victim's flavor asks for a move, look harder on the hosts that the choice frees."""
        victims, usage = choice.selection.victims, self._drained_usage
        if len(without(self._ready, victims)) == len(self._ready):
            return choice
        fit = RequestFit(usage, request)
        hosts = {each.host for each in (*victims, *(move.instance for move in choice.moves))}
        hosts.update(fit.hosts if len(fit.hosts) <= _FEW_HOSTS else ())
        allowed = [each for each in self._allowed_beside(victims) if each.host in hosts]
        movers = [each for each in self._ready if each.host in hosts]
        own, places = in_order_of(allowed, victims), self._free_room()
        best = MoveProgram(usage, fit, allowed, movers, places).solve(Budget())
        better = self._better_of(choice, best)
        # The program can prefer victims that the selection has passed over, such as one young
        # server to two old ones. Without those, a move may still save one of the chosen.
        has_fewer = best and len(best.victims) < len(own) and without(best.victims, own)
        if has_fewer and better is choice:
            best = MoveProgram(usage, fit, own, movers, places).solve(Budget())
            better = self._better_of(choice, best)
        # With many hosts, the program sees only a few destinations, or is too large to be solved.
        return self._better_of(better, self._moving_victims(better, places))

    def _better_of(self, choice: Choice, option: Option | None) -> Choice:
        """Return the option's choice if its victims are fewer or of lower levels, else this one."""
        other = self._with(option) if option else choice
        is_better = _levels(other) < _levels(choice) and _is_better(other, self._unmoved)
        return other if is_better else choice

    def _moving_victims(self, choice: Choice, places: Destinations) -> Option | None:
        """Add a move for each victim that fits beside the request, the last victim first."""
        victims = [each for each in choice.selection.victims if each.id not in self._due]
        routes = [(m.instance, m.destination) for m in choice.moves if m.cause == REQUEST]
        for route in routes:
            places.take(*route)
        movers = in_order_of(self._ready, victims)
        if not (movers and places.any_room() and (fit := choice.fit_after)):
            return None
        saved, budget = [], Budget(MOVING_SHARE)
        for mover in reversed(movers):
            while budget.spend(places.work) and (host := places.find(mover)):
                if fit.try_to_spare([replace(mover, host=host)]):
                    places.take(mover, host)
                    routes.append((mover, host))
                    saved.append(mover)
                    break
                places.keep(host, mover.resources())  # The request needs that room.
        return Option(without(victims, saved), routes) if saved else None

    def _allowed_beside(self, victims: Sequence[Instance]) -> list[Instance]:
        """Return the candidates that a request could take, up to the level of those victims."""
        top_level, candidates = _top(victims), self._unmoved.candidates
        return [i for i in candidates if i.id not in self._due and i.level <= top_level]

    @cached_property
    def _drained_usage(self) -> Usage:
        """The usage once the drain's moves are made, and those that are due anyway have gone."""
        due = [each for each in self._unmoved.selection.victims if each.id in self._due]
        usage = after_moves(self._problem.usage, self._drain_moves)
        return usage.after(usage.counted_parts(without(due, self._saved_by(self._drain_moves))))

    def _with(self, option: Option) -> Choice:
        """Return the choice that has the drain's moves, and the option's if it needs them."""
        reason = "makes room for the request"
        moves = [*self._drain_moves, *(Move(*each, REQUEST, reason) for each in option.routes)]
        first = option.victims
        while self._saved_by(moves):
            choice = self._choose_victims(moves, first)
            fit = choice.fit_after
            in_vain = self._going_along(choice.selection.victims, [m.instance for m in moves])
            needed = [m for m in moves if not in_order_of(in_vain, [m.instance])]
            if fit and not in_vain:
                needed = needed_moves(moves, fit)
            if needed == moves:
                return choice
            moves = needed
            first = [each for each in choice.selection.victims if each.id not in self._due]
        return self._unmoved

    def _saved_by(self, moves: Sequence[Move]) -> list[Instance]:
        return [*chain(*self._waiting.values()), *(each.instance for each in moves)]

    def _choose_victims(self, moves: list[Move], first: Sequence[Instance]) -> Choice:
        """Choose them for what the moves leave undone, starting with ``first``."""
        problem, saved = self._problem, self._saved_by(moves)
        dropped = {why: without(list(some), saved) for why, some in problem.dropped.items()}
        rest = replace(
            problem,
            usage=after_moves(problem.usage, moves),
            candidates=without(problem.candidates, saved),
            dropped={**dropped, **self._waiting},
        )
        choice = rest.solve(spared=self._routes or (), first=first)
        return choice._replace(moves=moves, unmoved=self._unmoved.targets.fit)


def _is_better(choice: Choice, unmoved: Choice) -> bool:
    """Return whether a choice with moves is worse in nothing, and gains something."""
    after, before = _standing(choice), _standing(unmoved)
    # A server that is moved frees nothing, so the percentages may miss it as a victim.
    no_worse = all(map(le, (*after, *_shortfalls(choice)), (*before, *_shortfalls(unmoved))))
    drains = any(each.cause == DRAIN for each in choice.moves)
    return no_worse and (drains or _gains_on(choice, unmoved))


def _gains_on(choice: Choice, other: Choice) -> bool:
    return (_standing(choice), _levels(choice)) < (_standing(other), _levels(other))


def _standing(choice: Choice) -> tuple[bool, float, int, int]:
    """Return whether its request fails, its highest level, its victims, and its second members."""
    fit, victims = choice.fit_after, choice.selection.victims
    return bool(fit and not fit.met), _top(victims), len(victims), count_second_members(victims)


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


def needed_moves(moves: Sequence[Move], fit: RequestFit) -> list[Move]:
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
