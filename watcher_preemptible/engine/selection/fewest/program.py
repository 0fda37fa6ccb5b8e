"""The reduced integer program: it counts victims by shape, and by host only where that matters."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.fewest.attempt import Attempt
from watcher_preemptible.engine.selection.fewest.solver import IntegerProgram
from watcher_preemptible.engine.targets.headroom import Headroom
from watcher_preemptible.engine.targets.layout import Layout, Slot
from watcher_preemptible.engine.targets.request_fit import HostFit, RequestFit
from watcher_preemptible.engine.targets.usage import Amount
from watcher_preemptible.model.cloud import Instance

# What a place in the preference order weighs, against the share of a need that a victim frees.
_RANK_WEIGHT = 1e-5


@dataclass(frozen=True)
class _Group:
    """Interchangeable candidates, and the variable that says how many of them go."""

    ranks: list[int]
    variable: int
    vector: tuple[Amount, ...]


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
        self._on_hosts: dict[str, list[_Group]] = defaultdict(list)
        for position, missing in enumerate(self._missing):
            self._program.require(_holding(self._shapes, position), missing)
        if fit:
            self._group_by_host(fit, set(hosts))
            self._require_room(fit)

    def solve(self, budget: Budget) -> Attempt:
        values, bound = self._program.solve(budget)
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

    def _group_by_shape(self, headroom: Headroom | None) -> list[_Group]:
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
            self._group(sorted(ranks), vector, self._missing, level)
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
        level: int | None = None,
    ) -> _Group:
        size = sum(held / need for held, need in zip(vector, needs, strict=False) if need > 0)
        weight = float(size) + _RANK_WEIGHT * (1 + ranks[0]) / len(self._candidates)
        return _Group(ranks, self._program.variable(len(ranks), level, weight), vector)

    def _require_room(self, fit: RequestFit) -> None:
        program = self._program
        units: list[int] = []
        pooled: dict[Layout, list[int]] = defaultdict(list)
        unchanged: dict[Layout, int] = defaultdict(int)
        fitting = 0
        for name, host in fit.hosts.items():
            if name in self._on_hosts:
                alone, with_pools = self._units_on(host, self._on_hosts[name])
                units.append(alone)
                pooled[host.layout] += with_pools
            else:
                fitting += host.alone
                unchanged[host.layout] += host.pooled
        for layout, most in unchanged.items():
            pooled[layout].append(program.variable(most))
        self._require_pools(fit, pooled)
        units += [variable for variables in pooled.values() for variable in variables]
        program.require(dict.fromkeys(units, 1), fit.need - fitting)

    def _units_on(self, host: HostFit, groups: list[_Group]) -> tuple[int, list[int]]:
        """Return variables for the units that fit on a host alone, and for any that need pools."""
        program, layout = self._program, host.layout
        alone = program.variable(layout.limit)
        pooled = [program.variable(layout.limit)] if any(layout.pools) else []
        if pooled:
            program.require({alone: -1, pooled[0]: -1}, -layout.limit)
        for span, pools, amount, piece in zip(
            layout.spans, layout.pools, layout.amounts, layout.pieces, strict=True
        ):
            users = [alone] if pools else [alone, *pooled]
            if len(span) == 1:
                held = _holding(groups, span[0])
                self._require_fit(users, amount, host.free[span[0]], held, layout.limit)
                continue
            # Each piece may come from another provider. Competing groups are not held to more.
            most = layout.limit * (pieces := amount // piece)
            served = [program.variable(most) for _ in span]
            program.require({**dict.fromkeys(served, 1), **dict.fromkeys(users, -pieces)}, 0)
            for servers, position in zip(served, span, strict=True):
                held = _holding(groups, position)
                self._require_fit([servers], piece, host.free[position], held, most)
        return alone, pooled

    def _require_pools(self, fit: RequestFit, pooled: dict[Layout, list[int]]) -> None:
        grants: dict[Slot, list[int]] = defaultdict(list)
        for layout, users in pooled.items():
            for pools in filter(None, layout.pools):
                terms = dict.fromkeys(users, -1)
                for pool in pools:
                    grants[pool].append(grant := self._program.variable(fit.need))
                    terms[grant] = 1
                self._program.require(terms, 0)
        for position, pool in enumerate(self._pools, start=len(self._missing)):
            amount = fit.amounts[fit.classes.index(pool[1])]
            held = _holding(self._shapes, position)
            self._require_fit(grants[pool], amount, fit.pools[pool], held, fit.need)

    def _require_fit(
        self, takers: list[int], amount: int, free: int, held: dict[int, Amount], most: int
    ) -> None:
        """Demand that the units fit in what one inventory has free once the victims are gone."""
        terms = {**held, **dict.fromkeys(takers, -amount)}
        if free < 0:
            # An overdrawn inventory has to be repaid only if it is used.
            used = self._program.variable(1)
            self._program.require({used: most, **dict.fromkeys(takers, -1)}, 0)
            terms[used], free = free, 0
        self._program.require(terms, -free)


def _holding(groups: Sequence[_Group], position: int) -> dict[int, Amount]:
    return {group.variable: group.vector[position] for group in groups}
