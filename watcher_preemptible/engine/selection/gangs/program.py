"""The integer program for gangs. It counts those that are interchangeable in one variable."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import add
from statistics import fmean
from typing import NamedTuple

from watcher_preemptible.engine.gangs import Gang
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.fewest.room import Freed, RoomConstraints, holding
from watcher_preemptible.engine.selection.fewest.solver import (
    LEAN_MAX_VARIABLES,
    LEAN_NODES,
    IntegerProgram,
    Solution,
)
from watcher_preemptible.engine.selection.gangs.harm import Gangs
from watcher_preemptible.engine.targets.usage import Amount

# With more kinds of gang, the solver would take many times as long as the rest of a decision.
MOST_KINDS = 3 * LEAN_MAX_VARIABLES // 4
# The least lost work is a promise, where the least waste is only a leaning.
_WORK_NODES = 200


class _Kind(NamedTuple):
    levels: tuple[int, ...]
    freed: tuple[Amount, ...]
    """Of each class that is short."""
    in_pools: tuple[int, ...]
    on_hosts: tuple[tuple[str, tuple[int, ...]], ...]
    kept_apart_in: str | None


class GangProgram:
    """Chooses among the gangs in those places, of which at most ``enough`` are needed.

    Without ``keeps_apart`` it knows of no second members, and so has far fewer kinds.
    """

    def __init__(self, gangs: Gangs, places: Iterable[int], enough: int, keeps_apart: bool) -> None:
        self._gangs = gangs
        alike: dict[_Kind, list[int]] = defaultdict(list)
        known: dict[object, _Kind] = {}
        for place in sorted(places, key=gangs.losses.__getitem__):
            gang, group = gangs.all[place], gangs.apart.get(place) if keeps_apart else None
            if (kind := known.get(key := (group, *self._likeness(gang)))) is None:
                kind = known[key] = self._kind_of(gang, group)
            alike[kind].append(place)
            if len(alike) > MOST_KINDS:
                alike.clear()
                break
        #: Each variable's kind, and its gangs, those that lose the least first.
        self._variables = [(kind, some[:enough]) for kind, some in alike.items()]
        if gangs.work and sum(len(some) for _kind, some in self._variables) <= MOST_KINDS:
            self._variables = [(kind, [each]) for kind, some in self._variables for each in some]

    def solve(self, budget: Budget) -> tuple[list[int], Solution]:
        """Return the places of the gangs that it takes, and what it has proven."""
        if not self._variables:
            return [], Solution([])
        gangs = self._gangs
        program = IntegerProgram(_WORK_NODES if gangs.work else LEAN_NODES)
        weights = [fmean(gangs.losses[place] for place in some) for _kind, some in self._variables]
        heaviest = max(weights) or 1
        for (kind, some), weight in zip(self._variables, weights, strict=True):
            # Its place only breaks ties.
            program.variable(len(some), kind.levels, 1e3 * weight / heaviest + self._nudge(some[0]))
        kinds = [kind for kind, _some in self._variables]
        self._require_targets(program, kinds)
        self._count_second_members(program)
        solution = program.solve(budget)
        counts = zip(self._variables, solution.values, strict=False)
        return [place for (_kind, some), count in counts for place in some[:count]], solution

    def _nudge(self, place: int) -> float:
        return 1e-5 * (1 + place) / len(self._gangs.all)

    def _require_targets(self, program: IntegerProgram, kinds: Sequence[_Kind]) -> None:
        headroom, fit = self._gangs.targets
        freed = [Freed(variable, kind.freed) for variable, kind in enumerate(kinds)]
        for position, missing in enumerate(headroom.missing):
            program.require(holding(freed, position), missing)
        if fit:
            on_hosts = defaultdict(list)
            for variable, kind in enumerate(kinds):
                for host, vector in kind.on_hosts:
                    on_hosts[host].append(Freed(variable, vector))
            in_pools = [Freed(variable, kind.in_pools) for variable, kind in enumerate(kinds)]
            RoomConstraints(program, fit).add(on_hosts, in_pools)

    def _count_second_members(self, program: IntegerProgram) -> None:
        members: dict[str, dict[int, int]] = defaultdict(dict)
        for variable, (kind, some) in enumerate(self._variables):
            if kind.kept_apart_in:
                members[kind.kept_apart_in][variable] = len(some)
        for group, counts in members.items():
            firsts = 0 if group in self._gangs.hit else 1
            # One variable for each further member. The cheaper ones are used up first.
            further = range(1, sum(counts.values()) - firsts + 1)
            terms = {program.second_member(counts_as=n): 1 for n in further}
            if terms:
                program.require({**terms, **dict.fromkeys(counts, -1)}, -firsts)

    def _likeness(self, gang: Gang) -> list[object]:
        """Return what is quick to compare, and equal only for gangs of one kind."""
        headroom, fit = self._gangs.targets
        counted = headroom.usage.hosts
        return [
            (each.flavor, each.status, each.allocation, each.host if fit else each.host in counted)
            for each in gang
        ]

    def _kind_of(self, gang: Gang, kept_apart_in: str | None) -> _Kind:
        headroom, fit = self._gangs.targets
        in_pools = dict.fromkeys(fit.pools if fit else (), 0)
        on_hosts: dict[str, tuple[int, ...]] = {}
        for member in gang:
            for provider, resource_class, amount in member.allocation:
                if (provider, resource_class) in in_pools:
                    in_pools[provider, resource_class] += amount
            if fit and (host := fit.hosts.get(name := str(member.host))):
                vector = host.layout.vector(member.allocation)
                on_hosts[name] = tuple(map(add, on_hosts.get(name, (0,) * len(vector)), vector))
        return _Kind(
            tuple(each.level for each in gang),
            headroom.total(headroom.usage.counted_parts(gang)),
            tuple(in_pools.values()),
            tuple(sorted(on_hosts.items())),
            kept_apart_in,
        )
