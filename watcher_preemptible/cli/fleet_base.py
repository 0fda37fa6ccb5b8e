"""What the ``fleet`` commands share."""

import argparse
from typing import TYPE_CHECKING, Any

from watcher_preemptible.cli.base import Command

if TYPE_CHECKING:
    from watcher_preemptible.fleet.fleet_file import Fleet
    from watcher_preemptible.fleet.journal import Journal


class FleetCommand(Command):
    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("file", metavar="<file>", help="The fleet file")
        return parser

    def open_fleet(self, parsed_args: argparse.Namespace) -> tuple["Fleet", "Journal"]:
        from watcher_preemptible.fleet.fleet_file import Fleet
        from watcher_preemptible.fleet.journal import Journal

        fleet = Fleet.load(parsed_args.file)
        return fleet, Journal.of(self.clients, self.manager.region_name, fleet.name)

    @property
    def manager(self) -> Any:
        app: Any = self.app
        return app.client_manager
