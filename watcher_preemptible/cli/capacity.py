"""``openstack preemptible capacity``."""

import argparse
from collections.abc import Iterable, Sequence
from typing import Any

from watcher_preemptible.cli.base import Lister, add_parameter_argument, parse_parameters
from watcher_preemptible.cli.source import Source, add_source_arguments
from watcher_preemptible.engine.errors import InvalidParameters

_AMOUNTS = (
    "capacity",
    "free",
    "on_demand",
    "reclaimable_now",
    "reclaimable_later",
    "shielded",
    "leaving",
)


class Capacity(Lister):
    """Show what is free, what on-demand servers hold, and what preemption could reclaim."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        add_source_arguments(parser)
        add_parameter_argument(parser)
        parser.add_argument(
            "--by",
            choices=("host", "zone", "aggregate", "cloud"),
            default="host",
            help="What to sum over (default: host)",
        )
        shown = parser.add_mutually_exclusive_group()
        shown.add_argument(
            "--flavor",
            metavar="<flavor>",
            help="Show how many more servers of this flavor (name or id) fit, "
            "now and after preemption",
        )
        shown.add_argument(
            "--cpu-time",
            action="store_true",
            help="Show CPU time as a class, even if no flavor has a CPU quota",
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Sequence[str], Iterable[Any]]:
        from watcher_preemptible.engine import capacity
        from watcher_preemptible.engine.demand import Demand
        from watcher_preemptible.engine.explanation import number
        from watcher_preemptible.engine.parameters import Parameters, find_flavor

        given = parse_parameters(parsed_args.parameters)
        source = Source(self, parsed_args)
        # Parameters only say who is a candidate here, but they are not valid without a target.
        inherited = source.audit.parameters if source.audit else {"cpu_free_percentage": 0}
        parameters = Parameters.parse({**inherited, **given})
        cloud = source.cloud()
        report, by = capacity.Capacity(cloud, parameters), parsed_args.by
        columns: tuple[str, ...]
        rows: list[tuple[Any, ...]]
        if parsed_args.flavor is None:
            columns = (by, "class", *_AMOUNTS)
            rows = [
                (row.group, row.resource_class, *(number(getattr(row, name)) for name in _AMOUNTS))
                for row in report.usage(by, parsed_args.cpu_time)
            ]
        else:
            try:
                demand = Demand.of_flavor(find_flavor(cloud.flavors, parsed_args.flavor))
            except InvalidParameters as error:
                raise InvalidParameters(str(error).replace("request_flavor", "--flavor")) from None
            columns = (by, "fit_now", "fit_after_preemption")
            rows = [(row.group, row.now, row.after_preemption) for row in report.fits(demand, by)]
        first = 1 if by == "cloud" else 0
        titles = [name.replace("_", " ").title() for name in columns]
        return titles[first:], [row[first:] for row in rows]
