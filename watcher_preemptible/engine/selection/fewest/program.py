"""The reduced integer program: it counts victims by shape, and by host only where that matters."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.fewest.attempt import Attempt
from watcher_preemptible.engine.selection.fewest.room import Freed, RoomConstraints, holding
from watcher_preemptible.engine.selection.fewest.solver import IntegerProgram
from watcher_preemptible.engine.targets.headroom import Headroom
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Amount
from watcher_preemptible.model.cloud import Instance

# What a place in the preference order weighs, against the share of a need that a victim frees.
_RANK_WEIGHT = 1e-5


@dataclass(frozen=True)
class _Alike(Freed):
    """Interchangeable candidates. The variable says how many of them go."""

    ranks: list[int]


class ReducedProgram:
    """A request may gain room on the given hosts only. The bound holds under that condition."""

    def __init__(
        self,
        candidates: Sequence[Instance],
        headroom: Headroom | None,
        fit: RequestFit | None = None,
        hosts: Collection[str] = (),
    ) -> None:
        self._candidates = candidates
        self._program = IntegerProgram()
        self._pools = list(fit.pools) if fit else []
        self._missing = headroom.missing if headroom else ()
        self._shapes = self._group_by_shape(headroom)
        self._on_hosts: dict[str, list[_Alike]] = defaultdict(list)
        for position, missing in enumerate(self._missing):
            self._program.require(holding(self._shapes, position), missing)
        if fit:
            self._group_by_host(fit, set(hosts))
            in_pools = [Freed(s.variable, s.vector[len(self._missing) :]) for s in self._shapes]
            RoomConstraints(self._program, fit).add(self._on_hosts, in_pools)

    def solve(self, budget: Budget) -> Attempt:
        values, bound, _is_optimal = self._program.solve(budget)
        if not values:
            return Attempt()
        placed = {
            rank
            for groups in self._on_hosts.values()
            for group in groups
            for rank in group.ranks[: values[group.variable]]
        }
        ranks = []
        for shape in self._shapes:
            placed_first = shape.ranks
            if placed:
                placed_first = sorted(shape.ranks, key=lambda rank: rank not in placed)
            ranks += placed_first[: values[shape.variable]]
        return Attempt(ranks, bound)

    def _group_by_shape(self, headroom: Headroom | None) -> list[_Alike]:
        """Group by level, and by what counts wherever it is freed: short classes, then pools."""
        alike: dict[Hashable, list[int]] = defaultdict(list)
        kind = headroom.kind if headroom else attrgetter("allocation")
        kinds: Iterable[Hashable] = map(kind, self._candidates)
        if self._candidates and self._candidates[0].level != self._candidates[-1].level:
            kinds = zip(kinds, map(attrgetter("level"), self._candidates), strict=True)
        for rank, key in enumerate(kinds):
            alike[key].append(rank)
        shapes: dict[tuple[int, tuple[Amount, ...]], list[int]] = defaultdict(list)
        for ranks in alike.values():
            instance = self._candidates[ranks[0]]
            held = {(provider, name): amount for provider, name, amount in instance.allocation}
            vector = headroom.vector(instance) if headroom else ()
            shapes[instance.level, (*vector, *(held.get(pool, 0) for pool in self._pools))] += ranks
        return [
            self._group(sorted(ranks), vector, self._missing, [level])
            for (level, vector), ranks in shapes.items()
        ]

    def _group_by_host(self, fit: RequestFit, hosts: set[str]) -> None:
        for shape in self._shapes:
            alike: dict[tuple[str, tuple[int, ...]], list[int]] = defaultdict(list)
            for rank in shape.ranks:
                instance = self._candidates[rank]
                if instance.host in hosts:
                    vector = fit.hosts[instance.host].layout.vector(instance.allocation)
                    alike[instance.host, vector].append(rank)
            among_shape = {shape.variable: 1}
            for (host, vector), ranks in alike.items():
                layout = fit.hosts[host].layout
                group = self._group(ranks, vector, layout.slot_amounts)
                self._on_hosts[host].append(group)
                among_shape[group.variable] = -1
            self._program.require(among_shape, 0)

    def _group(
        self,
        ranks: list[int],
        vector: tuple[Amount, ...],
        needs: Sequence[Amount],
        levels: Sequence[int] = (),
    ) -> _Alike:
        size = sum(held / need for held, need in zip(vector, needs, strict=False) if need > 0)
        weight = float(size) + _RANK_WEIGHT * (1 + ranks[0]) / len(self._candidates)
        return _Alike(self._program.variable(len(ranks), levels, weight), vector, ranks)
