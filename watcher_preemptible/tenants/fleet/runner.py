"""Tends a fleet until it is stopped, through outages and through edits of its file."""

import time
from collections.abc import Callable, Sequence

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.clock import REAL_CLOCK
from watcher_preemptible.common.documents import mistake
from watcher_preemptible.common.errors import InvalidFile, PreemptibleError
from watcher_preemptible.tenants.fleet.blueprint import Resolver
from watcher_preemptible.tenants.fleet.fleet_file import Fleet
from watcher_preemptible.tenants.fleet.journal import Event, Journal
from watcher_preemptible.tenants.fleet.member import State
from watcher_preemptible.tenants.fleet.nova import FleetServers
from watcher_preemptible.tenants.fleet.reconciler import Reconciler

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
        self._resolve_is_due = REAL_CLOCK.every(_RESOLVE_SECONDS)
        self.last_pass = 0.0
        servers = FleetServers(clients, fleet.name)
        servers.check_name()  # Now, since a pass would take the refusal for an outage.
        self.reconciler = Reconciler(
            self._resolver.resolve(fleet), servers, self._memory, self._report
        )

    def run(self, interval: float, listeners: Sequence[Callable[[Event], None]]) -> None:
        self._listeners = listeners
        self._report(Event("started", detail=f"count {self.reconciler.blueprint.fleet.count}"))
        while True:
            self._attempt("The last good settings stay in use", self._reload)
            self._attempt("The fleet's servers are not checked or replaced for now", self._tend)
            busy = self.reconciler.count(State.BUILDING)
            time.sleep(min(interval, _BUSY_INTERVAL) if busy else interval)

    def _reload(self) -> None:
        old = self.reconciler.blueprint.fleet
        new = Fleet.load(old.path)
        if new.name != old.name:
            raise mistake(old.path, ["name"], f"cannot change while {old.name} is being run")
        if new == old and not self._resolve_is_due():
            return
        self.reconciler.blueprint = self._resolver.resolve(new)
        if new != old:
            self._report(Event("reloaded", detail=f"count {new.count}"))

    def _tend(self) -> None:
        try:
            self.reconciler.tend()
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
