"""``openstack preemptible workload export``."""

import argparse
import time

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Lister, Table
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import counted

_DAY = 86400


class WorkloadExport(Lister):
    """Write the servers of the last days, deleted ones too, as a workload for 'simulate'."""

    @property
    def formatter_default(self) -> str:
        return "csv"

    def add_arguments(self, add: Arguments) -> None:
        add("--days <days>", "How far to go back", type=int, default=30)

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        from watcher_preemptible.ops.simulation.past_servers import past_servers

        if parsed_args.days < 1:
            raise InvalidParameters("--days must be at least 1")
        since = max(0, int(time.time()) - parsed_args.days * _DAY)
        servers, flavors = past_servers(self.clients.nova, since), self.clients.nova.flavors()
        rows = [each.row(since, flavors) for each in servers if each.launched]
        if never := len(servers) - len(rows):
            self.note(f"Left out: {counted(never, 'server')} that never ran.")
        if not rows:
            raise InvalidParameters(f"no server ran in the last {counted(parsed_args.days, 'day')}")
        columns = list(dict.fromkeys(name for row in rows for name in row))
        return columns, [[row.get(name) for name in columns] for row in rows]
