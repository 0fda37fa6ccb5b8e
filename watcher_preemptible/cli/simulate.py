"""``openstack preemptible simulate``."""

import argparse
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from watcher_preemptible.cli.base import Lister, add_parameter_argument, parse_parameters
from watcher_preemptible.cli.source import Source, add_source_arguments
from watcher_preemptible.engine.errors import InvalidParameters
from watcher_preemptible.engine.text import counted, plain

if TYPE_CHECKING:
    from watcher_preemptible.simulation.setting import Setting


class Simulate(Lister):
    """Replay a workload on the cloud's hosts, to compare settings. Changes nothing."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        add = parser.add_argument
        add(
            "workload",
            metavar="<workload>",
            help="CSV file with the columns arrival, duration, spot, "
            "and either flavor or vcpus, ram and disk",
        )
        add_source_arguments(parser)
        add_parameter_argument(parser)
        add(
            "--vary",
            metavar="<name=value,...>",
            action="append",
            default=[],
            help="Try each of these values of a parameter (repeat to try all combinations)",
        )
        add(
            "--interval",
            metavar="<seconds>",
            type=_seconds,
            default=300,
            help="Time between the cycles of the audit (default: 300)",
        )
        add(
            "--at-boot",
            action="store_true",
            help="Also preempt when an on-demand boot finds no host",
        )
        add(
            "--boot-time-limit",
            metavar="<seconds>",
            type=_seconds,
            default=300,
            help="How long such a boot waits for room (default: 300)",
        )
        add(
            "--headroom-filter",
            action="store_true",
            help="Refuse spot boots that would eat the headroom",
        )
        add("--resume", action="store_true", help="Unshelve instances when there is room again")
        add(
            "--date-format",
            metavar="<format>",
            help="How arrivals are written, if not in seconds or ISO 8601: '%%d/%%m/%%Y %%H:%%M'",
        )
        add("--chart", metavar="<file>", help="Also draw the results, as .png, .svg or .pdf")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Sequence[str], Iterable[Any]]:
        from tqdm import tqdm

        from watcher_preemptible.simulation.chart import Chart
        from watcher_preemptible.simulation.datacenter import Datacenter
        from watcher_preemptible.simulation.replay import Replay
        from watcher_preemptible.simulation.workload import read_workload

        source = Source(self, parsed_args)
        settings = _settings(parsed_args, source.audit.parameters if source.audit else {})
        chart = parsed_args.chart and Chart(parsed_args.chart)
        cloud = source.cloud()
        jobs = read_workload(parsed_args.workload, cloud.flavors, parsed_args.date_format)
        empty = Datacenter(cloud)
        unfit = {flavor for flavor in {job.flavor for job in jobs} if not empty.find_host(flavor)}
        if count := sum(job.flavor in unfit for job in jobs):
            self.log.warning("Not even an empty host has room for %s.", counted(count, "server"))

        if not any(job.flavor.preemptible for job in jobs):
            self.log.warning("The workload has no spot instance.")

        total = len(jobs) * len(settings)
        with tqdm(total=total, unit="boot", file=self.app.stderr, disable=None, leave=False) as bar:
            outcomes = {
                label: Replay(cloud, jobs, setting).run(bar.update)
                for label, setting in settings.items()
            }
        if chart:
            chart.draw(outcomes)
        rows = [{"Setting": label, **outcome.columns()} for label, outcome in outcomes.items()]
        return list(rows[0]), [list(row.values()) for row in rows]


def _seconds(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("must be a whole number of seconds, at least 1")
    return int(text)


def _settings(parsed_args: argparse.Namespace, inherited: Any) -> "dict[str, Setting]":
    from watcher_preemptible.simulation.setting import Setting

    given = parse_parameters(parsed_args.parameters)
    settings = {"no preemption": Setting()}
    for combination in itertools.product(*map(_variations, parsed_args.vary)):
        settings[" ".join(combination) or "as given"] = Setting.parse(
            {**inherited, **given, **parse_parameters(combination)},
            interval=parsed_args.interval,
            boot_time_limit=parsed_args.boot_time_limit if parsed_args.at_boot else None,
            headroom_filter=parsed_args.headroom_filter,
            resume=parsed_args.resume,
        )
    return settings


def _variations(text: str) -> list[str]:
    """Split ``name=a,b`` into ``name=a`` and ``name=b``. A comma inside JSON does not split."""
    name, _equals, listed = text.partition("=")
    if not listed.strip():
        raise InvalidParameters(f"{plain(text, 60)}: --vary is written name=value,value")
    try:
        values = [json.dumps(value, separators=(",", ":")) for value in json.loads(f"[{listed}]")]
    except (ValueError, RecursionError):
        values = listed.split(",")
    return [f"{name}={value.strip()}" for value in values]
