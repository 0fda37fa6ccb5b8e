"""``openstack preemptible spare reserve``."""

import argparse
from typing import Any

from watcher_preemptible.cli.base import add_parameter_argument, parse_parameters
from watcher_preemptible.cli.spare_base import COLUMNS, SpareCommand, add_which_arguments, row
from watcher_preemptible.engine.errors import InvalidParameters


class SpareReserve(SpareCommand):
    """Disable empty hosts, and hold them in reserve."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        add_which_arguments(parser, "This many hosts, those with the most RAM first")
        parser.add_argument(
            "--preempt",
            action="store_true",
            help="If too few are empty, empty hosts that hold only servers that may be preempted",
        )
        parser.add_argument(
            "--audit-template",
            metavar="<template>",
            type=_name,
            help="Preempt only within this template's scope, and nothing that it excludes",
        )
        add_parameter_argument(parser)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        from watcher_preemptible.spares.reserve import Conduct, choose, take

        conduct = None
        if parsed_args.preempt:
            conduct = Conduct(parse_parameters(parsed_args.parameters), parsed_args.audit_template)
        elif parsed_args.parameters or parsed_args.audit_template:
            raise InvalidParameters("--parameter and --audit-template need --preempt")
        hosts = self.hosts(parsed_args)
        choices = choose(self.clients, hosts, parsed_args.host, parsed_args.count or 1, conduct)
        take(self.clients, choices, conduct)
        return (*COLUMNS, "Preempted"), [(*row(each.host), len(each.victims)) for each in choices]


def _name(text: str) -> str:
    # An unset shell variable must not pass for "no template", which protects nobody.
    if not text.strip():
        raise argparse.ArgumentTypeError("the name is empty")
    return text
