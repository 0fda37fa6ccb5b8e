"""``openstack preemptible policy show``."""

import argparse

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Lister, Table
from watcher_preemptible.cli.lookup import flavor_named, server_named
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import plain


class ShowPolicy(Lister):
    """Show each term of preemption that applies, and where it comes from."""

    def add_arguments(self, add: Arguments) -> None:
        add(
            "--host <host>",
            "Only on this compute host (default: all hosts, grouped by equal terms)",
        )
        subject = add.one_of()
        subject("--flavor <flavor>", "For a new server of this flavor (name or id)")
        subject("--server <server>", "For this server, on its host (name or id)")

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        from watcher_preemptible.clients.nova_types import Server
        from watcher_preemptible.ops.policy_report import PolicyReport, named

        columns, host = ("Hosts", "Term", "Value", "Source"), parsed_args.host
        if parsed_args.server and host:
            raise InvalidParameters("give either --server or --host")
        report = PolicyReport(self.reader)
        if parsed_args.server:
            server = Server.parse(server_named(self.clients, parsed_args.server, all_tenants=1))
            return columns, [(server.host, *line) for line in report.on_server(server)]
        if host and host not in report.policy.places.nodes:
            raise InvalidParameters(f"no compute host is named {plain(host, 80)}")
        flavor = None
        if parsed_args.flavor:
            flavor = flavor_named(report.policy.flavors, parsed_args.flavor)
        return columns, [
            (named(hosts), *line)
            for hosts in ([[host]] if host else report.groups())
            for line in report.on_host(hosts[0], flavor)
        ]
