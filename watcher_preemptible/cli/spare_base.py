"""What the ``spare`` commands share."""

import argparse
from typing import TYPE_CHECKING, Any

from watcher_preemptible.cli.base import Lister

if TYPE_CHECKING:
    from watcher_preemptible.spares.hosts import ComputeHost

COLUMNS = ("Host", "Zone", "Memory MB", "State")


class SpareCommand(Lister):
    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--aggregate", metavar="<aggregate>", help="Only hosts in this aggregate (name or id)"
        )
        parser.add_argument("--availability-zone", metavar="<zone>", help="Only hosts in this zone")
        return parser

    def hosts(self, parsed_args: argparse.Namespace) -> "list[ComputeHost]":
        from watcher_preemptible.spares.hosts import read_hosts

        return read_hosts(self.clients, parsed_args.aggregate, parsed_args.availability_zone)


def add_which_arguments(parser: argparse.ArgumentParser, count_help: str) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("host", nargs="?", metavar="<host>", help="This compute host")
    which.add_argument("--count", type=_count, metavar="<count>", help=f"{count_help} (default: 1)")


def row(host: "ComputeHost") -> tuple[Any, ...]:
    return host.name, host.zone, host.ram, "up" if host.up else "down"


def _count(text: str) -> int:
    if not text.strip().isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
