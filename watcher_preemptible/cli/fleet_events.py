"""``openstack preemptible fleet events``."""

import argparse
from collections.abc import Iterable, Sequence
from typing import Any

from watcher_preemptible.cli.base import Lister
from watcher_preemptible.cli.fleet_base import FleetCommand
from watcher_preemptible.engine.errors import InvalidParameters
from watcher_preemptible.engine.text import plain
from watcher_preemptible.engine.times import to_text


class FleetEvents(FleetCommand, Lister):
    """List what 'fleet run' has done and seen on this machine, earliest first."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("--provider", metavar="<provider>", help="Only this provider's events")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Sequence[str], Iterable[Any]]:
        fleet, journal = self.open_fleet(parsed_args)
        wanted = parsed_args.provider
        events = [event for event in journal.events() if wanted in (None, event.provider)]
        if not events and wanted not in (None, *(each.name for each in fleet.providers)):
            raise InvalidParameters(f"{fleet.name} has no provider named {plain(wanted, 80)}")
        return ("Time", "Event", "Provider", "Server", "Detail"), [
            (to_text(int(e.time)), e.kind, e.provider, e.server, e.detail) for e in events
        ]
