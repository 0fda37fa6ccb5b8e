"""``openstack preemptible capacity``."""

import argparse
from typing import Any

from watcher_preemptible.cli.arguments import Arguments, parse_parameters
from watcher_preemptible.cli.base import Lister, Table
from watcher_preemptible.cli.cloud_source import CloudSource, add_source_arguments
from watcher_preemptible.cli.lookup import flavor_named

_GROUPS = ("host", "zone", "aggregate", "cloud")
_AMOUNTS = (
    "capacity",
    "free",
    "on_demand",
    "reclaimable_now",
    "reclaimable_later",
    "shielded",
    "leaving",
)


class ShowCapacity(Lister):
    """Show what is free, what on-demand servers hold, and what preemption could reclaim.

    The column Shielded has what protected spot servers hold.
    """

    def add_arguments(self, add: Arguments) -> None:
        add_source_arguments(add)
        add.parameters()
        add("--by", "What to sum over", choices=_GROUPS, default="host")
        shown = add.one_of()
        shown(
            "--flavor <flavor>",
            "Show how many more servers of this flavor (name or id) fit, now and after preemption",
        )
        shown("--cpu-time", "Show CPU time as a class, even if no flavor has a CPU quota")

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        from watcher_preemptible.engine import capacity
        from watcher_preemptible.engine.explanation import DISK_NOT_MEASURED, number
        from watcher_preemptible.model.request import Demand
        from watcher_preemptible.readers.reclaimable import read_reclaimable
        from watcher_preemptible.tenants.ledger_client import reader_for_reports

        given = parse_parameters(parsed_args.parameters)
        source = CloudSource(self, parsed_args)
        # Parameters only say who is a candidate here, but they are not valid without a target.
        target = {"cpu_free_percentage": 0} if parsed_args.audit is None else {}
        parameters = source.parameters({**target, **given})
        if parsed_args.snapshot is None:
            self.reader = reader_for_reports(self.clients, self.note)
        if source.is_whole_cloud:
            cloud, parameters = read_reclaimable(self.reader, given)
            if not cloud.policies:
                self.note("There is no pool, so boots preempt nobody. This shows what one could.")
        else:
            cloud = source.cloud()
        report, by = capacity.Capacity(cloud, parameters), parsed_args.by
        columns: tuple[str, ...]
        rows: list[tuple[Any, ...]]
        if parsed_args.flavor is None:
            if not report.can_measure_disk:
                self.note(DISK_NOT_MEASURED)
            columns = (by, "class", *_AMOUNTS)
            rows = [
                (row.group, row.resource_class, *(number(getattr(row, name)) for name in _AMOUNTS))
                for row in report.usage(by, parsed_args.cpu_time)
            ]
        else:
            demand = Demand.of_flavor(flavor_named(cloud.flavors, parsed_args.flavor))
            columns = (by, "fit_now", "fit_after_preemption")
            rows = [(row.group, row.now, row.after_preemption) for row in report.fits(demand, by)]
        first = 1 if by == "cloud" else 0
        titles = [name.replace("_", " ").title() for name in columns]
        return titles[first:], [row[first:] for row in rows]
