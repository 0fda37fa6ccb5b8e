"""Has an owner's request take its victims on its own hosts, where that takes no more of them."""

from collections.abc import Callable
from dataclasses import replace

from watcher_preemptible.engine.candidates import in_order_of
from watcher_preemptible.engine.gangs import with_their_gangs
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.problem import Choice, Problem
from watcher_preemptible.model.cloud import SOFT_DELETED, Instance
from watcher_preemptible.model.host_owners import is_owner


def on_own_hosts(problem: Problem, choice: Choice, choose: Callable[[Problem], Choice]) -> Choice:
    """Return a choice that spares shared hosts, if there is one as small. Else return this one.

    Such a choice lists only the candidates on the owner's hosts.
    """
    parameters, owners = problem.parameters, problem.cloud.owners

    def is_on_its_host(instance: Instance) -> bool:
        return is_owner(parameters.request_project, instance.host, owners)

    if not (owners and parameters.prefers_own_hosts and parameters.has_only_request):
        return choice
    there = list(filter(is_on_its_host, problem.candidates))
    if not there or all(map(is_on_its_host, _missed(choice))):
        return choice
    narrowed = replace(
        problem,
        candidates=in_order_of(problem.candidates, with_their_gangs(there, problem.candidates)),
        method=problem.method._replace(budget=Budget()),
    )
    other = choose(narrowed)
    if not _is_met(other):
        other = _partly(problem, narrowed, other)
    return other if _is_met(other) and len(_missed(other)) <= len(_missed(choice)) else choice


def _partly(problem: Problem, narrowed: Problem, unmet: Choice) -> Choice:
    """Make room for as many of several servers as its own hosts can take, and then for the rest."""
    fit, request = unmet.targets.fit, problem.request
    assert fit and request
    if (most := fit.after(narrowed.candidates).fits) <= fit.fits or most >= fit.need:
        return unmet
    first = replace(narrowed, request=replace(request, count=most)).solve().selection.victims
    return replace(problem, method=narrowed.method).solve(first=first)


def _is_met(choice: Choice) -> bool:
    return bool((fit := choice.fit_after) and fit.met)


def _missed(choice: Choice) -> list[Instance]:
    """Return its victims but for the soft-deleted ones, which nobody misses."""
    return [each for each in choice.selection.victims if each.status != SOFT_DELETED]
