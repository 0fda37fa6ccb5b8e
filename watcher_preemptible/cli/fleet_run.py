"""``openstack preemptible fleet run``."""

import argparse
import contextlib
import importlib.util
import signal
from typing import TYPE_CHECKING, Any

from watcher_preemptible.cli.fleet_base import FleetCommand
from watcher_preemptible.engine.errors import InvalidParameters
from watcher_preemptible.engine.times import to_text

if TYPE_CHECKING:
    from watcher_preemptible.fleet.journal import Event


class FleetRun(FleetCommand):
    """Keep a fleet's servers alive until this command is stopped. The servers stay."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--interval",
            metavar="<seconds>",
            type=float,
            default=5,
            help="How often to look at the servers and the file (default: 5)",
        )
        parser.add_argument(
            "--metrics-port", metavar="<port>", type=int, help="Serve Prometheus metrics here"
        )
        parser.add_argument(
            "--metrics-bind",
            metavar="<address>",
            default="127.0.0.1",
            help="Where the metrics are served (default: 127.0.0.1)",
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from watcher_preemptible.clients import Clients
        from watcher_preemptible.fleet.runner import Runner

        if not 0.1 <= parsed_args.interval <= 3600:
            raise InvalidParameters("--interval must be from 0.1 to 3600")
        with_metrics = parsed_args.metrics_port is not None
        if with_metrics and not importlib.util.find_spec("prometheus_client"):
            raise InvalidParameters("--metrics-port needs watcher-preemptible[fleet] installed")
        fleet, journal = self.open_fleet(parsed_args)
        # A request for a server that is sent again after a time-out could make two.
        clients = Clients(
            self.clients.session,
            retries=0,
            interface=self.manager.interface or "public",
            region_name=self.manager.region_name,
        )
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt), journal.exclusive():
            runner = Runner(clients, fleet, journal)
            listeners = [self._show]
            if with_metrics:
                from watcher_preemptible.fleet.metrics import Metrics

                metrics = Metrics(runner)
                port = metrics.serve(parsed_args.metrics_bind, parsed_args.metrics_port)
                self.say(f"Serving metrics on {parsed_args.metrics_bind} port {port}")
                listeners.insert(0, metrics.count)
            runner.run(parsed_args.interval, listeners)

    def _show(self, event: "Event") -> None:
        words = (to_text(int(event.time)), event.kind, event.provider, event.server, event.detail)
        self.say("  ".join(filter(None, words)))
        self.app.stdout.flush()
