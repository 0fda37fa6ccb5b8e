"""Looks for the moves that let a request fit with the fewest victims, one server at a time."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from watcher_preemptible.engine.candidates import without
from watcher_preemptible.engine.moving.destinations import Destinations, Route
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.fewest.search import harm
from watcher_preemptible.engine.selection.kinds import by_host, sets_of
from watcher_preemptible.engine.targets.request_fit import HostFit, RequestFit
from watcher_preemptible.model.cloud import Instance

_STEP_WORK = 10
# Once there is an option, this many more hosts are searched for one with fewer moves.
_MORE_HOSTS = 50
# The most destinations that are looked up for one set of victims on one host.
_MOST_LOOKS = 200


class Option(NamedTuple):
    victims: list[Instance]
    routes: list[Route]


class MoveSearch:
    """``candidates`` may be preempted, and are in order. ``movers`` may be moved."""

    def __init__(
        self,
        fit: RequestFit,
        candidates: Sequence[Instance],
        movers: Sequence[Instance],
        destinations: Destinations,
        budget: Budget,
    ) -> None:
        self._fit, self._destinations, self._budget = fit.after(()), destinations, budget
        self._candidates, self._movers = by_host(candidates), by_host(movers)
        self._levels = sorted({each.level for each in candidates})
        for name, host in self._fit.hosts.items():
            self._keep_for_request(name, host.units)

    def run(self, most_victims: int) -> Option:
        """Return the moves, and the victims that go with them. More victims may be needed."""
        plan, fit = Option([], []), self._fit
        missing = fit.need - sum(host.units for host in fit.hosts.values())
        while missing > 0 and (option := self._best(most_victims - len(plan.victims))):
            if not option.routes:  # From here on, the search for the fewest does better.
                break
            plan.victims.extend(option.victims)
            plan.routes.extend(option.routes)
            missing -= self._apply(option)
        return plan

    def _best(self, most_victims: int) -> Option | None:
        """No victim is best, then the lowest level, then the fewest."""
        hosts = [name for name, host in self._fit.hosts.items() if host.units < self._fit.limit]
        if not self._budget.spend(len(hosts)):
            return None
        hosts.sort(key=lambda name: self._lack(self._fit.hosts[name]))
        sizes = [(level, size) for level in self._levels for size in range(1, most_victims + 1)]
        for level, size in [(0, 0), *sizes]:
            options: list[Option] = []
            more = _MORE_HOSTS
            for name in hosts:
                if not (self._budget.left > 0 and more):
                    break
                options += self._options_on(name, level, size)
                more -= bool(options)
            if options or self._budget.left <= 0:
                return min(options, key=self._cost, default=None)
        return None

    def _options_on(self, name: str, level: int, size: int) -> Iterator[Option]:
        allowed = self._candidates.get(name, ())
        movers = self._movers.get(name, [])
        if not (movers or size):
            return
        kinds = self._kinds(movers, self._destinations.kind)
        self._spend(self._destinations.work * len(kinds))
        movers = [each for kind in kinds if self._destinations.find(kind[0]) for each in kind]
        movable = {each.id for each in movers}

        def victim_kind(each: Instance) -> Hashable:
            return each.allocation, each.level, each.id in movable

        for victims in sets_of(
            self._kinds([i for i in allowed if i.level <= level], victim_kind), size
        ):
            if not self._spend(_STEP_WORK * (size + len(movers))):
                return
            if (routes := self._fewest_moves(name, victims, without(movers, victims))) is not None:
                yield Option(victims, routes)

    def _fewest_moves(
        self, host: str, victims: list[Instance], movers: list[Instance]
    ) -> list[Route] | None:
        """Branch and bound over how many of each kind move. Each goes to its tightest fit."""
        if not self._gains(host, victims + movers):
            return None
        kinds, places = self._kinds(movers, self._destinations.kind), self._destinations
        best: Option | None = None
        looks = 0

        def extend(left: list[list[Instance]], going: list[Instance], routes: list[Route]) -> None:
            nonlocal best, looks
            if self._gains(host, going):
                best = min(filter(None, (best, Option([], routes))), key=self._cost)
                return
            for index, (mover, *alike) in enumerate(left):
                rest = [*filter(None, [alike]), *left[index + 1 :]]
                everyone = [mover, *(each for kind in rest for each in kind)]
                if (best and len(routes) >= len(best.routes)) or looks >= _MOST_LOOKS:
                    return
                if not self._gains(host, going + everyone):
                    return
                looks += 1
                if destination := places.find(mover):
                    places.take(mover, destination)
                    extend(rest, [*going, mover], [*routes, (mover, destination)])
                    places.give_back(mover, destination)

        extend(kinds, victims, [])
        self._spend(looks * (places.work + _STEP_WORK * len(movers)))
        return best and best.routes

    def _gains(self, host: str, going: list[Instance]) -> bool:
        return self._fit.units_without(host, going) > self._fit.hosts[host].units

    def _apply(self, option: Option) -> int:
        """Return how many units it gains."""
        name, fit = str(option.routes[0][0].host), self._fit
        going, before = [*option.victims, *(mover for mover, _ in option.routes)], fit.hosts[name]
        for mover, destination in option.routes:
            self._destinations.take(mover, destination)
            fit.spare([replace(mover, host=destination)])
        fit.take(going)
        for each in going:
            self._destinations.keep(name, {key: -n for key, n in each.resources().items()})
        for listed in (self._candidates, self._movers):
            listed[name] = without(listed[name], going)
        gained = fit.hosts[name].units - before.units
        self._keep_for_request(name, gained)
        return gained

    def _keep_for_request(self, host: str, units: int) -> None:
        if units:
            amounts = zip(self._fit.classes, self._fit.amounts, strict=True)
            self._destinations.keep(host, {name: units * amount for name, amount in amounts})

    def _kinds(
        self, instances: Sequence[Instance], kind: Callable[[Instance], Hashable]
    ) -> list[list[Instance]]:
        """Group them, the largest first."""
        alike = defaultdict(list)
        for each in instances:
            alike[kind(each), self._fit.footprint(each)].append(each)
        return sorted(alike.values(), key=lambda some: -self._fit.size(some[0]))

    def _cost(self, option: Option) -> tuple[object, ...]:
        victims = sorted(option.victims, key=attrgetter("level"))
        moved = sum(self._fit.size(mover) for mover, _destination in option.routes)
        return harm(victims), len(option.routes), sum(map(self._fit.size, victims)), moved

    def _lack(self, host: HostFit) -> float:
        """Return the largest share of one more unit that it lacks."""
        free = zip(host.layout.totals(host.free), self._fit.amounts, strict=True)
        return max(host.units + 1 - amount / needed for amount, needed in free)

    def _spend(self, work: int) -> bool:
        self._budget.left = max(0, self._budget.left - work)
        return self._budget.left > 0
