"""What moves cost later: the victims that the pools' next cycles take for their headroom."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from watcher_preemptible.engine.candidates import filter_candidates
from watcher_preemptible.engine.decision import DRAIN, REQUEST, Move
from watcher_preemptible.engine.order import in_order
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.problem import Choice, Problem
from watcher_preemptible.engine.selection.select import Method, select
from watcher_preemptible.engine.targets.admission import kept_by
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.engine.targets.headroom import Headroom
from watcher_preemptible.engine.targets.kept_room import Newcomers
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Instance
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.policy.parameters import Parameters

# One forecast gets one part in this many of a decision's work. There may be one for each move.
_FORECAST_SHARE = 20
# A boot takes each pool's own terms and preference, as that pool's cycle does.
_ON_THE_POOLS_TERMS = Parameters(initiator=Initiator.BOOT)


class NextCycles:
    """Its methods return, by server id, the hosts to which a move would cost more than it saves."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._cloud = problem, problem.cloud

    def costly_for_drain(self, choice: Choice) -> dict[str, frozenset[str]]:
        """Weigh each of a drain's moves against its own server, the most valuable first."""
        if not self._forecast(choice.selection.victims, choice.moves):
            return {}
        candidates = {each.id for each in self._problem.candidates}
        undecided = [each for each in choice.moves if each.cause == DRAIN]
        accepted = [each for each in choice.moves if each.cause != DRAIN]
        doomed = [each.instance for each in undecided if each.instance.id in candidates]
        victims, costly = [*choice.selection.victims, *doomed], {}
        before = self._forecast(victims, accepted)
        for move in undecided:
            others = [each for each in victims if each is not move.instance]
            saved = [move.instance] if len(others) < len(victims) else []
            after = self._forecast(others, [*accepted, move])
            if _is_worse(after, [*before, *saved]):
                costly[move.instance.id] = self._kept_from(move, accepted, victims)
            else:
                victims, accepted, before = others, [*accepted, move], after
        return costly

    def costly_for_request(self, choice: Choice, unmoved: Choice) -> dict[str, frozenset[str]]:
        """Weigh a request's moves together, since none makes room by itself."""
        own = [each for each in choice.moves if each.cause == REQUEST]
        if not (own and (fit := unmoved.fit_after) and fit.met):
            return {}
        victims, otherwise = choice.selection.victims, unmoved.selection.victims
        if not (later := self._forecast(victims, choice.moves)):
            return {}
        if not _is_worse([*victims, *later], [*otherwise, *self._forecast(otherwise, ())]):
            return {}
        others = [each for each in choice.moves if each.cause != REQUEST]
        gone = [*victims, *(each.instance for each in own)]
        return {each.instance.id: self._kept_from(each, others, gone) for each in own}

    def _forecast(self, victims: Sequence[Instance], moves: Sequence[Move]) -> list[Instance]:
        """Return whom the pools would take after a plan with those victims and moves."""
        usage, taken = self._usage_after(victims, moves), list[Instance]()
        has_groups = self._problem.method.has_groups
        for pool in self._cloud.headroom:
            within = usage.after(taken).within(pool.hosts)
            fit = RequestFit(within, pool.request) if pool.request else None
            if not (targets := Targets(Headroom(within, pool.percentages), fit)).met:
                candidates = within.on_hosts(self._candidates_after([*victims, *taken], moves))
                method = Method(pool.victim_selection, Budget(_FORECAST_SHARE), has_groups)
                taken += select(candidates, targets, method).victims
        return taken

    def _usage_after(self, victims: Sequence[Instance], moves: Sequence[Move]) -> Usage:
        problem = self._problem
        usage = problem.usage.after(victims)
        for each in moves:
            usage.move(each.instance, each.destination)
        # A pool's request only keeps room. A boot's servers go on to take it, or a reservation's.
        asked = problem.parameters
        is_boot = asked.initiator is Initiator.BOOT
        if problem.request and (is_boot or asked.request_servers or asked.occurrence):
            RequestFit(usage, problem.request).place_all(usage)
        return usage

    def _candidates_after(self, gone: Sequence[Instance], moves: Sequence[Move]) -> list[Instance]:
        ids, routes = {i.id for i in gone}, {m.instance.id: m.destination for m in moves}
        return [
            replace(each, host=routes[each.id]) if each.id in routes else each
            for each in self._candidates
            if each.id not in ids
        ]

    @cached_property
    def _candidates(self) -> list[Instance]:
        """In order. Those on drained hosts are among them, since they may be moved to others."""
        cloud, drained = self._cloud, self._problem.parameters.drain_hosts
        parameters = replace(_ON_THE_POOLS_TERMS, drain_hosts=drained)
        candidates = filter_candidates(cloud.instances, cloud, parameters).candidates
        return in_order(candidates, parameters, cloud)

    def _kept_from(
        self, move: Move, others: Sequence[Move], gone: Sequence[Instance]
    ) -> frozenset[str]:
        """Return its destination, and the other hosts on which it would take headroom too."""
        usage = self._usage_after(gone, others)
        asked = move.instance.allocations().get(str(move.instance.host), {})
        kept = (kept_by(pool, usage, Newcomers(asked)) for pool in self._cloud.headroom)
        return frozenset([move.destination]).union(*(each.hosts for each in kept if each))


def _is_worse(victims: Sequence[Instance], others: Sequence[Instance]) -> bool:
    """Return whether they are more, or of a higher level. What both have is left aside."""
    own, theirs = (Counter(each.level for each in some) for some in (victims, others))
    only_own, only_theirs = own - theirs, theirs - own
    return len(victims) > len(others) or bool(only_own and max(only_own) > max(only_theirs))
