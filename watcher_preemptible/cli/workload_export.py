"""``openstack preemptible workload export``."""

import argparse
import time

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Lister, Table
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import counted
from watcher_preemptible.common.times import to_text

_DAY = 86400


class WorkloadExport(Lister):
    """Write the servers of the last days, deleted ones too, as a workload for 'simulate'."""

    @property
    def formatter_default(self) -> str:
        return "csv"

    def add_arguments(self, add: Arguments) -> None:
        add("--days <days>", "How far to go back", type=int, default=30)

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        from watcher_preemptible.ops.simulation.past_runs import past_runs
        from watcher_preemptible.tenants.ledger_client import LedgerApi

        if parsed_args.days < 1:
            raise InvalidParameters("--days must be at least 1")
        since = max(0, int(time.time()) - parsed_args.days * _DAY)
        spans = LedgerApi(self.clients).listing("runs", since=to_text(since))
        for line in filter(None, (spans.warning, *spans.document["gaps"])):
            self.note(line)
        flavors = self.clients.nova.flavors()
        rows = [each.row(since, flavors) for each in past_runs(spans.items)]
        if not rows:
            raise InvalidParameters(f"no server ran in the last {counted(parsed_args.days, 'day')}")
        columns = list(dict.fromkeys(name for row in rows for name in row))
        return columns, [[row.get(name) for name in columns] for row in rows]
