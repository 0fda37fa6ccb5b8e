"""The part of an integer program which demands that a request fits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from watcher_preemptible.engine.selection.fewest.solver import IntegerProgram
from watcher_preemptible.engine.targets.layout import Layout, Slot
from watcher_preemptible.engine.targets.request_fit import HostFit, RequestFit
from watcher_preemptible.engine.targets.usage import Amount


@dataclass(frozen=True)
class Freed:
    """What each step of a variable frees."""

    variable: int
    vector: tuple[Amount, ...]


def holding(freed: Sequence[Freed], position: int) -> dict[int, Amount]:
    """Return the terms that add up what is freed at one position of the vectors."""
    return {each.variable: each.vector[position] for each in freed}


class RoomConstraints:
    def __init__(self, program: IntegerProgram, fit: RequestFit) -> None:
        self._program, self._fit = program, fit

    def add(self, on_hosts: Mapping[str, Sequence[Freed]], in_pools: Sequence[Freed]) -> None:
        """The vectors follow each host's layout, and the fit's pools. Other hosts gain nothing."""
        program, fit = self._program, self._fit
        units: list[int] = []
        pooled: dict[Layout, list[int]] = defaultdict(list)
        unchanged: dict[Layout, int] = defaultdict(int)
        fitting = 0
        for name, host in fit.hosts.items():
            if name in on_hosts:
                alone, with_pools = self._units_on(host, on_hosts[name])
                units.append(alone)
                pooled[host.layout] += with_pools
            else:
                fitting += host.alone
                unchanged[host.layout] += host.pooled
        for layout, most in unchanged.items():
            pooled[layout].append(program.variable(most))
        self._require_pools(pooled, in_pools)
        units += [variable for variables in pooled.values() for variable in variables]
        program.require(dict.fromkeys(units, 1), fit.need - fitting)

    def _units_on(self, host: HostFit, freed: Sequence[Freed]) -> tuple[int, list[int]]:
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
                held = holding(freed, span[0])
                self._require_fit(users, amount, host.free[span[0]], held, layout.limit)
                continue
            # Each piece may come from another provider. Competing groups are not held to more.
            most = layout.limit * (pieces := amount // piece)
            served = [program.variable(most) for _ in span]
            program.require({**dict.fromkeys(served, 1), **dict.fromkeys(users, -pieces)}, 0)
            for servers, position in zip(served, span, strict=True):
                held = holding(freed, position)
                self._require_fit([servers], piece, host.free[position], held, most)
        return alone, pooled

    def _require_pools(self, pooled: dict[Layout, list[int]], freed: Sequence[Freed]) -> None:
        fit = self._fit
        grants: dict[Slot, list[int]] = defaultdict(list)
        for layout, users in pooled.items():
            for pools in filter(None, layout.pools):
                terms = dict.fromkeys(users, -1)
                for pool in pools:
                    grants[pool].append(grant := self._program.variable(fit.need))
                    terms[grant] = 1
                self._program.require(terms, 0)
        for position, pool in enumerate(fit.pools):
            amount = fit.amounts[fit.classes.index(pool[1])]
            held = holding(freed, position)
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
