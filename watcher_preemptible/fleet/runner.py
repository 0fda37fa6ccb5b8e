"""Tends a fleet until it is stopped, through outages and through edits of its file."""

import time
from collections.abc import Callable, Sequence

from watcher_preemptible.clients import Clients
from watcher_preemptible.engine.errors import InvalidFile, PreemptibleError
from watcher_preemptible.fleet.blueprint import Resolver
from watcher_preemptible.fleet.fleet_file import Fleet
from watcher_preemptible.fleet.journal import Event, Journal
from watcher_preemptible.fleet.keeper import Keeper
from watcher_preemptible.fleet.nova import FleetServers
from watcher_preemptible.fleet.server import State
from watcher_preemptible.yaml_file import mistake

# An image is rebuilt under its old name, and prices move.
_RESOLVE_SECONDS = 60
# While Nova is at work, a refusal is worth hearing of soon.
_BUSY_INTERVAL = 1.0


class Runner:
    def __init__(self, clients: Clients, fleet: Fleet, journal: Journal) -> None:
        self._resolver = Resolver(clients)
        self._journal = journal
        self._memory = journal.recall()
        self._listeners: Sequence[Callable[[Event], None]] = ()
        self._problems: dict[str, str] = {}
        self._resolved_at = time.monotonic()
        self.last_pass = 0.0
        self.keeper = Keeper(
            self._resolver.resolve(fleet),
            FleetServers(clients, fleet.name),
            self._memory,
            self._report,
        )

    def run(self, interval: float, listeners: Sequence[Callable[[Event], None]]) -> None:
        self._listeners = listeners
        self._report(Event("started", detail=f"count {self.keeper.blueprint.fleet.count}"))
        while True:
            self._attempt("The last good settings stay in use", self._reload)
            self._attempt("The fleet is not tended", self._tend)
            busy = self.keeper.count(State.BUILDING)
            time.sleep(min(interval, _BUSY_INTERVAL) if busy else interval)

    def _reload(self) -> None:
        old = self.keeper.blueprint.fleet
        new = Fleet.load(old.path)
        if new.name != old.name:
            raise mistake(old.path, ["name"], f"cannot change while {old.name} is being run")
        if new == old and time.monotonic() < self._resolved_at + _RESOLVE_SECONDS:
            return
        self._resolved_at = time.monotonic()
        self.keeper.blueprint = self._resolver.resolve(new)
        if new != old:
            self._report(Event("reloaded", detail=f"count {new.count}"))

    def _tend(self) -> None:
        try:
            self.keeper.tend()
        finally:
            self._journal.remember(self._memory)
        self.last_pass = time.time()

    def _attempt(self, consequence: str, step: Callable[[], None]) -> None:
        """Report a problem when it begins, not at each pass."""
        try:
            step()
        except PreemptibleError as error:
            # Other messages hold a request's id, and differ each time.
            problem = str(error) if isinstance(error, InvalidFile) else "outage"
            if self._problems.get(consequence) != problem:
                self._report(Event("error", detail=f"{consequence}: {error}"))
            self._problems[consequence] = problem
        else:
            self._problems.pop(consequence, None)

    def _report(self, event: Event) -> None:
        self._journal.record(event)
        for listener in self._listeners:
            listener(event)
