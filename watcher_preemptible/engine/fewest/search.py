"""Tries ever dearer methods, until a set of victims is as small as a proven bound."""

from collections.abc import Iterator, Sequence

from watcher_preemptible.engine.cloud import Instance
from watcher_preemptible.engine.fewest.across_hosts import AcrossHosts
from watcher_preemptible.engine.fewest.attempt import Attempt
from watcher_preemptible.engine.fewest.program import ReducedProgram
from watcher_preemptible.engine.headroom import Headroom
from watcher_preemptible.engine.targets import Targets

# The program is tried on this many of the cheapest hosts, before it is given all of them.
HOST_COUNTS = (24, 200)


def fewest(
    candidates: Sequence[Instance], targets: Targets, known: list[Instance]
) -> tuple[list[Instance], bool]:
    """Improve on ``known``, a set that meets the targets. Also say if the result is proven."""
    best, bound = known, 1
    for attempt in _attempts(candidates, targets, len(known)):
        bound = max(bound, attempt.bound)
        victims = [candidates[rank] for rank in sorted(attempt.ranks)]
        # No method is trusted: they relax the targets, and the solver computes in floats.
        targets.take(victims)
        if targets.met:
            victims = targets.spare_needless(victims)
            if len(victims) < len(best) + (best is known):
                best = victims
        targets.spare(victims)
        if len(best) <= bound and best is not known:
            break
    return best, len(best) <= bound


def _attempts(candidates: Sequence[Instance], targets: Targets, enough: int) -> Iterator[Attempt]:
    """Each kind of target alone bounds both together, and often meets the other as well."""
    headroom, room = targets.headroom, targets.room
    if headroom:
        yield ReducedProgram(candidates, headroom).solve()
    if not room:
        return
    across = AcrossHosts(candidates, room, enough)
    yield (for_request := across.solve())
    if headroom and for_request.ranks:
        yield _topped_up(for_request.ranks, candidates, headroom)
    hosts = across.hosts()
    for count in HOST_COUNTS:
        if count < len(hosts):
            used = [str(candidates[rank].host) for rank in for_request.ranks]
            some = ReducedProgram(candidates, headroom, room, [*used, *hosts[:count]])
            yield Attempt(some.solve().ranks)
    yield ReducedProgram(candidates, headroom, room, hosts).solve()


def _topped_up(ranks: Sequence[int], candidates: Sequence[Instance], headroom: Headroom) -> Attempt:
    """Add to a request's victims the fewest that the percentages still need."""
    victims = [candidates[rank] for rank in ranks]
    others = sorted(set(range(len(candidates))).difference(ranks))
    headroom.take(victims)
    more = ReducedProgram([candidates[rank] for rank in others], headroom).solve()
    headroom.spare(victims)
    return Attempt([*ranks, *(others[rank] for rank in more.ranks)])
