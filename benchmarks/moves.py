"""What moving saves, when simulated boots make room."""

import argparse
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from benchmarks import workloads
from benchmarks.figures import Figure
from watcher_preemptible.ops.simulation.replay import Replay
from watcher_preemptible.ops.simulation.setting import ALL, NONE, Setting

_AT_BOOT = Setting.parse({"min_instance_age": 0}, boot_time_limit=300)
_COUNTS = ("Preempted", "Moved", "On-Demand Refused", "Spot Refused")


def measure(options: argparse.Namespace) -> Iterator[Figure]:
    yield from _compare("three days", workloads.three_days(options.workloads), has_targets=True)
    if options.traces:
        yield from _compare("trace", workloads.folded_trace(options.traces), has_targets=False)


def _compare(
    label: str, some: dict[str, workloads.Workload], has_targets: bool
) -> Iterator[Figure]:
    staying, moving = Counter[str](), Counter[str]()
    for name, (cloud, jobs) in some.items():
        before, after = (_counts((cloud, jobs), moves) for moves in (NONE, ALL))
        staying.update(before)
        moving.update(after)
        detail = f"{len(cloud.hosts)} hosts, {len(jobs)} servers; {_changes(before, after)}"
        yield Figure(f"{label}, {name}: victims", after["Preempted"], detail=detail)
    saved = staying["Preempted"] - moving["Preempted"]
    refused = moving["On-Demand Refused"] - staying["On-Demand Refused"]
    yield Figure(f"{label}, sum: victims", moving["Preempted"], detail=_changes(staying, moving))
    for name, value, at_most in (
        ("share of the victims that remains", moving["Preempted"] / staying["Preempted"], 1 / 8),
        ("more on-demand servers refused", refused, 0),
        ("moves for each victim saved", moving["Moved"] / saved if saved > 0 else math.inf, 2.5),
    ):
        yield Figure(f"{label}: {name}", value, at_most if has_targets else None)


def _counts(workload: workloads.Workload, moves: str) -> dict[str, int]:
    columns = Replay(*workload, replace(_AT_BOOT, moves=moves)).run().columns()
    return {name: int(columns[name]) for name in _COUNTS}


def _changes(before: dict[str, int], after: dict[str, int]) -> str:
    return ", ".join(f"{name} {before[name]} to {after[name]}" for name in _COUNTS)
