"""The one function that decides."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import plain
from watcher_preemptible.engine.candidates import (
    Reason,
    closed_to_request,
    filter_candidates,
    without,
)
from watcher_preemptible.engine.decision import Decision
from watcher_preemptible.engine.explanation import explain, silent_hosts
from watcher_preemptible.engine.gangs import any_grouped
from watcher_preemptible.engine.lost_work import LostWork
from watcher_preemptible.engine.moving.movers import any_movable
from watcher_preemptible.engine.moving.plan import MOVING_SHARE, with_moves
from watcher_preemptible.engine.order import in_order
from watcher_preemptible.engine.own_hosts import on_own_hosts
from watcher_preemptible.engine.owners_ranks import by_owners_ranks
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.problem import Choice, Problem
from watcher_preemptible.engine.selection.reserve import reserve
from watcher_preemptible.engine.selection.select import Method
from watcher_preemptible.engine.targets.accepted import AcceptedSets
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud, Summary
from watcher_preemptible.model.request import FitTest, Request
from watcher_preemptible.policy.parameters import Parameters


def decide(
    cloud: Cloud,
    parameters: Parameters,
    *,
    only: Collection[str] | None = None,
    routes: Mapping[str, str] | None = None,
    fit_test: FitTest | None = None,
) -> Decision:
    """Choose whom to preempt, and whom to move.

    With ``only``, victims are chosen among those ids. If ``routes`` comes with it, so are moves:
    it has a destination for each id. With a ``fit_test``, a request's room counts only if it
    passes.
    """
    if unknown := set(parameters.drain_hosts).difference(host.name for host in cloud.hosts):
        raise InvalidParameters(f"drain_hosts: no host in scope is named {plain(min(unknown), 80)}")
    if request := parameters.request(cloud.flavors):
        if cloud.accepted is not None:
            fit_test = sets = AcceptedSets(cloud, request.count)
            cloud = sets.with_others_protected(cloud)
        request = replace(request, fit_test=fit_test)
        if closed := closed_to_request(cloud, parameters):
            hosts = request.hosts or frozenset(host.name for host in cloud.hosts)
            request = replace(request, hosts=hosts - closed)
    silent = [host.name for host in cloud.hosts if host.silent]
    # Answers that are compared get equal parts of the budget, or the later would seem worse.
    among = 2 + (only is not None) if silent else 1
    answer = partial(_decide, cloud, parameters, request, routes=routes, among=among)
    if_down = decision = answer(only)
    if not silent:
        return decision

    # A silent host may be back in a moment, or never. Take the case that needs fewer victims.
    if only is not None and decision.request and not decision.request.met:
        # These may be the part of a request's victims that is needed in either case.
        among_all = answer(None)
        if among_all.request and among_all.request.met:
            if_down = among_all
    if not if_down.victims and (only is None or if_down.satisfied):
        return decision
    if_up = answer(only, count_silent=True)
    is_same = (if_up.victims, if_up.satisfied) == (decision.victims, decision.satisfied)
    if len(if_up.victims) > len(if_down.victims) or is_same:
        return decision
    return replace(if_up, warnings=[silent_hosts(silent), *if_up.warnings])


def decide_if_idle(summary: Summary, parameters: Parameters) -> Decision | None:
    """Return the decision if a summary shows every target met. See ``Parameters.by_summary``."""
    decision = decide(
        Cloud(summary.taken_at, summary.hosts, providers=summary.providers), parameters
    )
    return decision if decision.satisfied else None


def _decide(
    cloud: Cloud,
    parameters: Parameters,
    request: Request | None,
    only: Collection[str] | None,
    routes: Mapping[str, str] | None,
    among: int,
    count_silent: bool = False,
) -> Decision:
    routes = None if only is None else routes

    # 1. Filter. What is leaving already counts as free.
    candidates, dropped = filter_candidates(cloud.instances, cloud, parameters)
    usage = Usage(cloud, count_silent).after(dropped.get(Reason.LEAVING, ()))

    # 2. Order.
    others = candidates = in_order(candidates, parameters, cloud)
    has_groups, lost_work = any_grouped(candidates), LostWork.if_wanted(cloud, parameters)
    method = Method(parameters.victim_selection, Budget(among), has_groups, lost_work)
    if only is not None:
        candidates = [each for each in others if each.id in only or each.id in (routes or ())]
        others = without(others, candidates)

    # 3. Reserve for earlier requests.
    held, usage = reserve(cloud.waiting, others, usage, method)
    candidates, dropped = without(candidates, held), {**dropped, Reason.HELD_FOR_ANOTHER: held}

    # 4. Select and cap. Move servers instead, where that saves victims.
    choose = partial(_choose, routes=routes, among=among)
    problem = Problem(cloud, parameters, usage, candidates, dropped, method, request)
    choice = anywhere = choose(problem)

    # 5. Turn to the hosts that the request's project owns.
    if only is None:
        choice = on_own_hosts(problem, anywhere, choose)
    is_narrowed = choice is not anywhere

    # 6. Let each owner say which of its servers go. Last, so that nobody else's are affected.
    choice = by_owners_ranks(problem, choice)

    # 7. Explain.
    if is_narrowed:  # The candidates on shared hosts need a reason too.
        choice = choice._replace(candidates=without(candidates, [m.instance for m in choice.moves]))
    return explain(cloud, parameters, choice)


def _choose(problem: Problem, routes: Mapping[str, str] | None, among: int) -> Choice:
    choice = problem.solve(spared=routes or ())
    if problem.parameters.seeks_moves and routes != {} and any_movable(problem.cloud.instances):
        # Its own budget, so that the choice that it has to beat is the one without moves.
        return with_moves(problem, choice, Budget(MOVING_SHARE * among), routes)
    return choice
