"""Tries ever dearer methods, until a set of victims is as small as a proven bound."""

from collections.abc import Iterator, Sequence

from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.fewest.across_hosts import AcrossHosts
from watcher_preemptible.engine.selection.fewest.attempt import Attempt
from watcher_preemptible.engine.selection.fewest.program import ReducedProgram
from watcher_preemptible.engine.selection.fewest.solver import may_solve
from watcher_preemptible.engine.selection.preference import needed_among
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.engine.targets.headroom import Headroom
from watcher_preemptible.model.cloud import Instance

# The program is tried on this many of the cheapest hosts, before it is given all of them.
HOST_COUNTS = (24, 200)
# The work of grouping one candidate for an attempt.
_SETUP = 2


def fewest(
    candidates: Sequence[Instance],
    targets: Targets,
    known: list[Instance],
    budget: Budget,
    losses: Sequence[float] = (),
) -> tuple[list[Instance], bool]:
    """Improve on ``known``, a set that meets the targets. Also say if the result is proven.

    ``losses`` has what each candidate would lose, if a request is to lean to the least of that.
    """
    best, bound = known, 1
    attempts = _attempts(candidates, targets, len(known), budget, losses)
    while budget.spend(_SETUP * len(candidates)) and (attempt := next(attempts, None)):
        bound = max(bound, attempt.bound)
        # No method is trusted: they relax the targets, and the solver computes in floats.
        victims = [candidates[rank] for rank in sorted(attempt.ranks)]
        if (left := targets.after(victims)).met:
            victims = needed_among(victims, left)
            if harm(victims) < harm(best) or (best is known and harm(victims) == harm(best)):
                best = victims
        # One victim of the highest level is needed, or the lower ones would have sufficed.
        lowest = all(each.level == candidates[0].level for each in best[:-1])
        if len(best) <= bound and best is not known and lowest:
            break
    return best, len(best) <= bound


def harm(victims: Sequence[Instance]) -> tuple[int, list[int]]:
    """Orders sets by size, then by how many they take of the highest level, then of the next."""
    return len(victims), [each.level for each in reversed(victims)]


def _attempts(
    candidates: Sequence[Instance],
    targets: Targets,
    enough: int,
    budget: Budget,
    losses: Sequence[float],
) -> Iterator[Attempt]:
    """Each kind of target alone bounds both together, and often meets the other as well."""
    headroom, fit = None if targets.headroom.met else targets.headroom, targets.fit
    if headroom:
        yield ReducedProgram(candidates, headroom).solve(budget)
    if not fit:
        return
    across = AcrossHosts(candidates, fit, enough, budget, losses)
    yield (for_request := across.solve())
    if headroom and for_request.ranks:
        yield _topped_up(for_request.ranks, candidates, headroom, budget)
    hosts = across.hosts()
    for count in HOST_COUNTS:
        if count < len(hosts) and may_solve(count, budget):
            used = [str(candidates[rank].host) for rank in for_request.ranks]
            some = ReducedProgram(candidates, headroom, fit, [*used, *hosts[:count]])
            yield Attempt(some.solve(budget).ranks)
    if may_solve(len(hosts), budget):
        yield ReducedProgram(candidates, headroom, fit, hosts).solve(budget)


def _topped_up(
    ranks: Sequence[int], candidates: Sequence[Instance], headroom: Headroom, budget: Budget
) -> Attempt:
    """Add to a request's victims the fewest that the percentages still need."""
    others = sorted(set(range(len(candidates))).difference(ranks))
    headroom = headroom.after([candidates[rank] for rank in ranks])
    more = ReducedProgram([candidates[rank] for rank in others], headroom).solve(budget)
    return Attempt([*ranks, *(others[rank] for rank in more.ranks)])
