"""Chooses a request's victims and moves all at once, on a few hosts, as an integer program.

The search for one server at a time can spend room on the first that the second would have needed.
This knows only hosts' own amounts, so its answer is a proposal, which the caller has to check.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice

from watcher_preemptible.engine.moving.destinations import Destinations, Route
from watcher_preemptible.engine.moving.for_request import Option
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.fewest.solver import IntegerProgram
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import OWN_HOST, Instance

_MOST_DESTINATIONS = 6


class MoveProgram:
    """``candidates`` may be preempted, and are in order. ``movers`` may be moved."""

    def __init__(
        self,
        usage: Usage,
        fit: RequestFit,
        candidates: Sequence[Instance],
        movers: Sequence[Instance],
        places: Destinations,
    ) -> None:
        self._usage, self._fit, self._places = usage, fit, places
        self._program = program = IntegerProgram()
        # The weights decide only among equally harmful sets: few moves, then the usual orders.
        self._victims = {
            program.variable(1, [each.level], weight=rank / len(candidates)): each
            for rank, each in enumerate(candidates)
        }
        self._routes: dict[int, Route] = {
            program.variable(1, weight=1 + rank / _MOST_DESTINATIONS / len(movers)): (each, host)
            for each in movers
            for rank, host in enumerate(islice(places.ranked(each), _MOST_DESTINATIONS))
        }
        self._leaving = self._victims | {key: mover for key, (mover, _) in self._routes.items()}

    def solve(self, budget: Budget) -> Option | None:
        """Return the fewest victims, of the lowest levels, with their moves."""
        self._let_each_leave_once()
        self._keep_arrivals_within_bounds()
        self._make_the_room()
        if not (values := self._program.solve(budget).values):
            return None
        return Option(
            [victim for key, victim in self._victims.items() if values[key]],
            [route for key, route in self._routes.items() if values[key]],
        )

    def _let_each_leave_once(self) -> None:
        ways = defaultdict(list)
        for key, instance in self._leaving.items():
            ways[instance.id].append(key)
        for keys in ways.values():
            self._program.require(dict.fromkeys(keys, -1), -1)

    def _keep_arrivals_within_bounds(self) -> None:
        """They must fit even if nobody has left yet, and keep their groups' rules."""
        taken = defaultdict[tuple[str, object], dict[int, int]](dict)
        bounds: dict[tuple[str, object], int] = {}
        for key, (mover, host) in self._routes.items():
            for what, (amount, most) in self._places.claims(mover, host).items():
                taken[host, what][key], bounds[host, what] = -amount, most
        for place, terms in taken.items():
            self._program.require(terms, -bounds[place])

    def _make_the_room(self) -> None:
        fit, program = self._fit, self._program
        freed = defaultdict[tuple[str, str], Counter[int]](Counter)
        for key, instance in self._leaving.items():
            for name, amount in _own_amounts(instance):
                freed[str(instance.host), name][key] += amount
        for key, (mover, host) in self._routes.items():
            for name, amount in _own_amounts(mover):
                freed[host, name][key] -= amount
        touched = sorted({host for host, _name in freed}.intersection(fit.hosts))
        units = {host: program.variable(fit.limit) for host in touched}
        for host, column in units.items():
            for name, amount in zip(fit.classes, fit.amounts, strict=True):
                if name in (own := self._usage.hosts[host]).inventories:
                    free = max(0, self._usage.free_on(own, name))
                    program.require({**freed[host, name], column: -amount}, -free)
        elsewhere = sum(each.units for host, each in fit.hosts.items() if host not in units)
        program.require(dict.fromkeys(units.values(), 1), fit.need - elsewhere)


def _own_amounts(instance: Instance) -> list[tuple[str, int]]:
    return sorted((name, n) for provider, name, n in instance.allocation if provider == OWN_HOST)
