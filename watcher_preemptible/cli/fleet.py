"""``openstack preemptible fleet ...``."""

import argparse
import contextlib
import importlib.util
import math
import signal
import time
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Command, Lister, Table
from watcher_preemptible.cli.plugin import make_client
from watcher_preemptible.common.errors import InvalidParameters, PreemptibleError
from watcher_preemptible.common.text import counted, plain
from watcher_preemptible.common.times import to_text

if TYPE_CHECKING:
    from watcher_preemptible.tenants.fleet.fleet_file import Fleet
    from watcher_preemptible.tenants.fleet.journal import Event, Journal

_WAIT_SECONDS = 600


class FleetCommand(Command):
    def add_arguments(self, add: Arguments) -> None:
        add("<file>", "The fleet file")

    def open_fleet(self, parsed_args: argparse.Namespace) -> tuple["Fleet", "Journal"]:
        from watcher_preemptible.tenants.fleet.fleet_file import Fleet
        from watcher_preemptible.tenants.fleet.journal import Journal

        fleet = Fleet.load(parsed_args.file)
        return fleet, Journal.of(self.clients, self.app.client_manager.region_name, fleet.name)


class FleetRun(FleetCommand):
    """Keep a fleet's servers alive until this command is stopped. The servers stay."""

    def add_arguments(self, add: Arguments) -> None:
        super().add_arguments(add)
        add(
            "--interval <seconds>",
            "How often to look at the servers and the file",
            type=float,
            default=5,
        )
        add("--metrics-port <port>", "Serve Prometheus metrics here", type=int)
        add("--metrics-bind <address>", "Where the metrics are served", default="127.0.0.1")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from watcher_preemptible.tenants.fleet.runner import Runner

        if not 0.1 <= parsed_args.interval <= 3600:
            raise InvalidParameters("--interval must be from 0.1 to 3600")
        with_metrics = parsed_args.metrics_port is not None
        if with_metrics and not importlib.util.find_spec("prometheus_client"):
            raise InvalidParameters("--metrics-port needs watcher-preemptible[fleet] installed")
        fleet, journal = self.open_fleet(parsed_args)
        # A request for a server that is sent again after a time-out could make two.
        clients = make_client(self.app.client_manager, retries=0)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt), journal.exclusive():
            runner = Runner(clients, fleet, journal)
            listeners = [self._show]
            if with_metrics:
                from watcher_preemptible.tenants.fleet.metrics import Metrics

                metrics = Metrics(runner)
                port = metrics.serve(parsed_args.metrics_bind, parsed_args.metrics_port)
                self.say(f"Serving metrics on {parsed_args.metrics_bind} port {port}")
                listeners.insert(0, metrics.count)
            runner.run(parsed_args.interval, listeners)

    def _show(self, event: "Event") -> None:
        words = (to_text(int(event.time)), event.kind, event.provider, event.server, event.detail)
        self.say("  ".join(filter(None, words)))
        self.app.stdout.flush()


class FleetStatus(FleetCommand, Lister):
    """Show how many servers each of a fleet's providers has, and which are left alone."""

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        from watcher_preemptible.tenants.fleet.member import State
        from watcher_preemptible.tenants.fleet.nova import FleetServers
        from watcher_preemptible.tenants.fleet.stored_names import provider_of

        fleet, journal = self.open_fleet(parsed_args)
        servers = FleetServers(self.clients, fleet.name).read()
        backoffs = journal.recall().backoffs
        ceilings = {provider.name: provider.max_servers for provider in fleet.providers}
        servers = [replace(s, provider=provider_of(s.provider, ceilings)) for s in servers]
        now = time.time()
        rows = []
        for name in dict.fromkeys([*ceilings, *(server.provider for server in servers)]):
            own = [server for server in servers if server.provider == name]
            states = Counter(server.state for server in own)
            backoff, ceiling = backoffs[name], ceilings.get(name)
            if name not in ceilings:
                note = "no longer in the file"
            elif backoff.resting(now):
                note = f"{backoff.why}; next try in {math.ceil(backoff.until - now)} s"
            elif ceiling is not None and sum(s.counts_towards_ceiling for s in own) >= ceiling:
                note = "at its max_servers"
            else:
                note = None
            rows.append((name, *(states[state] for state in State), ceiling, note))
        return ("Provider", *(state.value.title() for state in State), "Ceiling", "Note"), rows


class FleetEvents(FleetCommand, Lister):
    """List what 'fleet run' has done and seen on this machine, earliest first."""

    def add_arguments(self, add: Arguments) -> None:
        super().add_arguments(add)
        add("--provider <provider>", "Only this provider's events")

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        fleet, journal = self.open_fleet(parsed_args)
        wanted = parsed_args.provider
        events = [event for event in journal.events() if wanted in (None, event.provider)]
        if not events and wanted not in (None, *(each.name for each in fleet.providers)):
            raise InvalidParameters(f"{fleet.name} has no provider named {plain(wanted, 80)}")
        return ("Time", "Event", "Provider", "Server", "Detail"), [
            (to_text(int(e.time)), e.kind, e.provider, e.server, e.detail) for e in events
        ]


class FleetDelete(FleetCommand):
    """Delete all of a fleet's servers, and wait until they are gone."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from watcher_preemptible.common.clock import wait_until
        from watcher_preemptible.tenants.fleet.journal import Event, Memory
        from watcher_preemptible.tenants.fleet.nova import FleetServers, Refused

        fleet, journal = self.open_fleet(parsed_args)
        nova = FleetServers(self.clients, fleet.name)
        deleted, problems = set(), []
        with journal.exclusive():
            journal.remember(Memory())  # Or the next run would count them as lost.
            for server in nova.read():
                try:
                    nova.delete(server)
                except Refused as refusal:
                    problems.append(str(refusal))
                else:
                    deleted.add(server.id)
                    journal.record(Event("removed", server.provider, server.name, "fleet delete"))
            if not wait_until(lambda: deleted.isdisjoint(s.id for s in nova.read()), _WAIT_SECONDS):
                raise PreemptibleError(f"Nova is still deleting servers after {_WAIT_SECONDS} s")
        self.say(f"Deleted {counted(len(deleted), 'server')}.")
        if problems:
            raise PreemptibleError(f"{counted(len(problems), 'server')} not deleted: {problems[0]}")
