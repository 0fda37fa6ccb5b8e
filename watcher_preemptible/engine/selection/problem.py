"""What is left to choose once the candidates are known, and a choice of victims."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from watcher_preemptible.engine.candidates import Reason, in_order_of, without
from watcher_preemptible.engine.decision import Move
from watcher_preemptible.engine.due import due_among
from watcher_preemptible.engine.gangs import with_their_gangs
from watcher_preemptible.engine.selection.cap import VictimLimits
from watcher_preemptible.engine.selection.limits import apply_limits
from watcher_preemptible.engine.selection.select import Method, Selection, select, still_needed
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.engine.targets.headroom import Headroom
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud, Instance
from watcher_preemptible.model.request import Request
from watcher_preemptible.policy.parameters import Parameters

Dropped = Mapping[Reason, Sequence[Instance]]


class Choice(NamedTuple):
    targets: Targets
    """As they stand after the moves, and before the victims go."""
    selection: Selection
    causes: Mapping[str, tuple[str, str]]
    """The cause and reason of the victims that the targets do not explain, by id."""
    candidates: list[Instance]
    dropped: Dropped
    moves: Sequence[Move] = ()
    unmoved: RequestFit | None = None
    """The request before the moves."""
    kept_from: Mapping[str, frozenset[str]] = {}
    """By server id, the hosts to which a move would cost a pool more than it saves."""

    @property
    def fit_after(self) -> RequestFit | None:
        return self.targets.fit and self.targets.fit.after(self.selection.victims)


@dataclass(frozen=True)
class Problem:
    cloud: Cloud
    parameters: Parameters
    usage: Usage
    candidates: list[Instance]
    dropped: Dropped
    method: Method
    request: Request | None

    def solve(self, spared: Collection[str] = (), first: Sequence[Instance] = ()) -> Choice:
        """Take those that are due, ``first`` if needed, and what the targets still need."""
        cloud, parameters, method, usage = self.cloud, self.parameters, self.method, self.usage
        candidates, limits = self.candidates, VictimLimits(cloud, parameters)
        if spared:
            candidates = [each for each in candidates if each.id not in spared]
        fit = RequestFit(usage, self.request) if self.request else None
        targets = Targets(Headroom(usage, parameters.percentages), fit)
        causes = due_among(candidates, cloud.taken_at, parameters)
        due = [instance for instance in candidates if instance.id in causes] if causes else []
        wanted = select(candidates, targets, method, [*due, *first])
        if first:
            with_due = with_their_gangs(due, candidates)
            left = targets.after(usage.counted_parts(with_due))
            taken = in_order_of(candidates, without(wanted.victims, with_due))
            wanted = Selection([*with_due, *still_needed(taken, left, method)], wanted.proven)
        chosen = apply_limits(wanted, limits, candidates, targets, method, due)
        return Choice(targets, chosen, causes, candidates, self.dropped)
