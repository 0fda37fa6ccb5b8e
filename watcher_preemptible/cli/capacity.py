"""``openstack preemptible capacity``."""

import argparse
from dataclasses import astuple, replace
from typing import TYPE_CHECKING, Any

from watcher_preemptible.cli.arguments import Arguments, parse_parameters
from watcher_preemptible.cli.base import Lister, Table
from watcher_preemptible.cli.cloud_source import CloudSource, add_source_arguments
from watcher_preemptible.cli.lookup import flavor_named
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import counted
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.host_owners import is_owner

if TYPE_CHECKING:
    from watcher_preemptible.engine.capacity import Capacity
    from watcher_preemptible.ops.report.labels import NameOf

_GROUPS = ("host", "zone", "aggregate", "owner", "cloud")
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

    The column Shielded has what protected spot servers hold. By owner, it shows what each uses of
    its own hosts, and what it lends to whom.
    """

    def add_arguments(self, add: Arguments) -> None:
        add_source_arguments(add)
        add.parameters()
        add("--by", "What to group the rows by", choices=_GROUPS, default="host")
        shown = add.one_of()
        shown(
            "--flavor <flavor>",
            "Show how many more servers of this flavor (name or id) fit, now and after preemption",
        )
        shown("--cpu-time", "Show CPU time as a class, even if no flavor has a CPU quota")
        add(
            "--project <project>",
            "With --flavor, count the hosts that this project owns too (name or id; with "
            "--snapshot, its id; default: the reservation's, if --audit names one)",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        from watcher_preemptible.engine.capacity import Capacity
        from watcher_preemptible.readers.reclaimable import read_reclaimable
        from watcher_preemptible.tenants.ledger_client import reader_for_reports

        given = parse_parameters(parsed_args.parameters)
        if parsed_args.project is not None and parsed_args.flavor is None:
            raise InvalidParameters(
                "--project: needs --flavor, since it only says whose new servers are to fit"
            )
        source = CloudSource(self, parsed_args)
        project = source.reserved_for if parsed_args.project is None else parsed_args.project
        has_project = project is not None and parsed_args.flavor is not None
        project_id = source.project_id(str(project)) if has_project else None
        # Parameters only say who is a candidate here, but they are not valid without a target.
        target = {"cpu_free_percentage": 0} if parsed_args.audit is None else {}
        parameters = source.parameters({**target, **given})
        if parsed_args.snapshot is None:
            self.reader = reader_for_reports(self.clients, self.note)
        if source.is_whole_cloud:
            cloud, parameters = read_reclaimable(self.reader, given)
            if not cloud.policies:
                self.note(
                    "There is no pool, so boots preempt nobody. This shows what a pool could "
                    "reclaim."
                )
        else:
            cloud = source.cloud()
        if project_id is not None:
            parameters = replace(parameters, request_project=project_id)
            if not any(is_owner(project_id, host, cloud.owners) for host in cloud.owners):
                self.note(f"The project {project} owns none of these hosts.")
        report = Capacity(cloud, parameters)
        if parsed_args.flavor is None:
            return self._usage(report, parsed_args)
        flavor = flavor_named(cloud.flavors, parsed_args.flavor)
        return self._fits(report, flavor, project_id, parsed_args)

    def _usage(self, report: "Capacity", parsed_args: argparse.Namespace) -> Table:
        from watcher_preemptible.engine.explanation import DISK_NOT_MEASURED, number
        from watcher_preemptible.ops.report import owners

        by, cpu_time = parsed_args.by, parsed_args.cpu_time
        if not report.can_measure_disk:
            self.note(DISK_NOT_MEASURED)
        if by == "owner":
            name_of = self._names(parsed_args)
            return owners.COLUMNS, list(owners.rows_by_owner(report, cpu_time, name_of))
        rows = [
            (row.group, row.resource_class, *(number(getattr(row, name)) for name in _AMOUNTS))
            for row in report.usage(by, cpu_time)
        ]
        return _table(by, ("class", *_AMOUNTS), rows)

    def _fits(
        self,
        report: "Capacity",
        flavor: Flavor,
        project_id: str | None,
        parsed_args: argparse.Namespace,
    ) -> Table:
        from watcher_preemptible.model.request import Demand
        from watcher_preemptible.ops.report.owners import group_name

        by = parsed_args.by
        closed = frozenset() if flavor.preemptible else report.closed_to(project_id, by)
        if closed:
            is_asked_for_one = project_id is not None or by == "owner"
            advice = "" if is_asked_for_one else " To count them, add --project or --by owner."
            hosts = counted(len(closed), "owned host")
            self.note(f"Not counted: {hosts}, where only an owner may boot this flavor.{advice}")
        fits = report.fits(Demand.of_flavor(flavor), by, closed)
        if by == "owner":
            name_of = self._names(parsed_args)
            fits = [replace(each, group=group_name(each.group, name_of)) for each in fits]
        return _table(by, ("fit_now", "fit_after_preemption"), list(map(astuple, fits)))

    def _names(self, parsed_args: argparse.Namespace) -> "NameOf":
        from watcher_preemptible.ops.report.labels import project_names

        return project_names(self.clients) if parsed_args.snapshot is None else lambda _id: None


def _table(by: str, columns: tuple[str, ...], rows: list[tuple[Any, ...]]) -> Table:
    first = 1 if by == "cloud" else 0
    titles = [name.replace("_", " ").title() for name in (by, *columns)]
    return titles[first:], [row[first:] for row in rows]
