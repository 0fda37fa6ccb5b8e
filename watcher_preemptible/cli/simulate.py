"""``openstack preemptible simulate``."""

import argparse
import itertools
import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from watcher_preemptible.cli.arguments import Arguments, parse_parameters
from watcher_preemptible.cli.base import Lister, Table
from watcher_preemptible.cli.cloud_source import CloudSource, add_source_arguments
from watcher_preemptible.common.durations import to_duration, to_number
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import plain

if TYPE_CHECKING:
    from watcher_preemptible.ops.simulation.pools import SimulatedPools
    from watcher_preemptible.ops.simulation.setting import Setting

_MOST_SECONDS = 10**12
_MOST_RETRIES = 10_000


class Simulate(Lister):
    """Replay a workload on the cloud's hosts, to compare settings. Changes nothing."""

    def add_arguments(self, add: Arguments) -> None:
        add(
            "<workload>",
            "CSV file with the columns arrival, duration, spot, "
            "and either flavor or vcpus, ram and disk; or the output of Slurm's sacct --parsable2",
        )
        add_source_arguments(add)
        add(
            "--audit-file <file>",
            "Run the pools and reservations of this file, as for 'audit apply'",
        )
        add.parameters()
        add(
            "--vary <name=value,...>",
            "Try each of these values of a parameter (repeat to try all combinations)",
            action="append",
        )
        period = {"type": _seconds, "default": 300}
        add("--interval <seconds>", "Time between the cycles of the audit", **period)
        add(
            "--at-boot",
            "Simulate nova-scheduler-preemptible, which preempts for on-demand boots and keeps "
            "the headroom",
        )
        add(
            "--boot-time-limit <seconds>",
            "With --at-boot, how long a boot waits for room, on top of its victims' notice",
            **period,
        )
        add(
            "--headroom-filter",
            "Keep spot boots out of the headroom, as nova-scheduler does with "
            "PreemptibleHeadroomFilter",
        )
        add("--resume", "Unshelve servers when there is room again")
        add(
            "--placement",
            "Boot on the emptiest host, by default, or on the fullest (repeat to compare)",
            choices=("spread", "pack"),
            action="append",
        )
        add(
            "--moves",
            "Which spot servers may be live-migrated: by default, those whose flavor allows it. "
            "One with a GPU never is (repeat to compare)",
            choices=("flavor", "all", "none"),
            action="append",
        )
        add(
            "--add-spot <flavor[=amount]>",
            "Add made-up spot servers of this flavor. The amount is how many are wanted at a time, "
            "or a share of what the hosts hold: 25%% by default (repeat for more flavors)",
            action="append",
        )
        add(
            "--spot-duration <time>",
            "How long an added server runs, on average",
            type=_seconds,
            default="6h",
        )
        add("--retry-for <time>", "Let refused servers try again for this long", type=_seconds)
        add("--retry-interval <time>", "With --retry-for, the time between two tries", **period)
        add(
            "--date-format <format>",
            "How arrivals are written, if not in seconds or ISO 8601: '%%d/%%m/%%Y %%H:%%M'",
        )
        add("--chart <file>", "Also draw the results, as .png, .svg or .pdf")

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        from tqdm import tqdm

        from watcher_preemptible.ops.report.labels import project_names
        from watcher_preemptible.ops.simulation.added_spot import SpotDemand, with_added_spot
        from watcher_preemptible.ops.simulation.chart import Chart
        from watcher_preemptible.ops.simulation.dates import first_date
        from watcher_preemptible.ops.simulation.doubts import doubts
        from watcher_preemptible.ops.simulation.pools import SimulatedPools
        from watcher_preemptible.ops.simulation.projects import WorkloadProjects
        from watcher_preemptible.ops.simulation.replay import Replay
        from watcher_preemptible.ops.simulation.workload import read_workload

        if parsed_args.audit_file and (parsed_args.audit or parsed_args.resume):
            other = "--audit" if parsed_args.audit else "--resume"
            raise InvalidParameters(f"--audit-file names all audits itself; leave {other} out")
        source = CloudSource(self, parsed_args)
        chart = parsed_args.chart and Chart(parsed_args.chart)
        pools = parsed_args.audit_file and SimulatedPools(parsed_args.audit_file, source.cloud)
        settings = _settings(parsed_args, source.inherited, pools)
        cloud = pools.cloud if pools else source.cloud()
        demands = [SpotDemand.parse(text, cloud) for text in parsed_args.add_spot or ()]
        workload = read_workload(parsed_args.workload, cloud, parsed_args.date_format, self._warn)
        jobs = with_added_spot(workload.jobs, demands, parsed_args.spot_duration, self._warn)
        # A snapshot has no names of projects.
        names = None if parsed_args.snapshot else partial(project_names, self.clients)
        projects = WorkloadProjects(jobs, names)
        cloud = projects.with_owners_named(cloud)
        if reservations := next(iter(settings.values())).reservations:
            begins = first_date(workload, reservations, self._warn)
            for label, setting in settings.items():
                matched = [*map(projects.with_project_matched, setting.reservations)]
                settings[label] = replace(setting, reservations=matched, begins=begins)
        for doubt in doubts(cloud, jobs, list(settings.values())):
            self._warn(doubt)

        total = len(jobs) * len(settings)
        with tqdm(total=total, unit="boot", file=self.app.stderr, disable=None, leave=False) as bar:
            results = {
                label: Replay(cloud, jobs, setting).run(bar.update)
                for label, setting in settings.items()
            }
        if chart:
            chart.draw(results)
        rows = [{"Setting": label, **result.columns()} for label, result in results.items()]
        return list(rows[0]), [list(row.values()) for row in rows]

    def _warn(self, message: str) -> None:
        self.log.warning("%s", plain(message))


def _seconds(text: str) -> int:
    seconds = to_duration(text) or to_number(text)
    if not seconds or not 1 <= seconds <= _MOST_SECONDS or seconds % 1:
        raise argparse.ArgumentTypeError(
            "must be a whole number of seconds, at least 1, or a time such as 10m, 6h or 2d"
        )
    return int(seconds)


def _settings(
    parsed_args: argparse.Namespace, inherited: Mapping[str, Any], pools: "SimulatedPools | None"
) -> "dict[str, Setting]":
    from watcher_preemptible.ops.simulation.setting import BY_FLAVOR, SPREAD, Setting

    given = {**inherited, **parse_parameters(parsed_args.parameters)}
    limit = parsed_args.boot_time_limit if parsed_args.at_boot else None
    one_audit = partial(Setting.parse, interval=parsed_args.interval, resume=parsed_args.resume)
    parse = pools.setting if pools else one_audit
    placements = _labelled("placement", parsed_args.placement or [SPREAD])
    watching = pools.watching(given) if pools else ()
    settings = {
        " ".join(["no preemption", *label]): Setting(placement=placement, reservations=watching)
        for label, placement in placements
    }
    for combination in itertools.product(*map(_variations, parsed_args.vary or ())):
        values = {**given, **parse_parameters(combination)}
        setting = parse(values, boot_time_limit=limit, headroom_filter=parsed_args.headroom_filter)
        for (placed, placement), (moved, moves) in itertools.product(
            placements, _labelled("moves", parsed_args.moves or [BY_FLAVOR])
        ):
            label = " ".join([*combination, *placed, *moved]) or "as given"
            settings[label] = replace(setting, placement=placement, moves=moves)
    retry_for, interval = parsed_args.retry_for or 0, parsed_args.retry_interval
    if retry_for and not 1 <= retry_for / interval <= _MOST_RETRIES:
        raise InvalidParameters(
            f"--retry-for must be 1 to {_MOST_RETRIES} times --retry-interval, "
            f"which is {interval} seconds"
        )
    return {
        label: replace(setting, retry_for=retry_for, retry_interval=interval)
        for label, setting in settings.items()
    }


def _labelled(option: str, values: list[str]) -> list[tuple[list[str], str]]:
    """An option shows in the labels only if it tells rows apart."""
    return [([f"{option}={value}"] if len(set(values)) > 1 else [], value) for value in values]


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
