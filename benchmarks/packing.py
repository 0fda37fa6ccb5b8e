"""What packing, sparing long runs and moving save of victims and of work."""

import argparse
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.figures import Figure
from watcher_preemptible.ops.simulation.replay import Replay
from watcher_preemptible.ops.simulation.setting import ALL, NONE, PACK, SPREAD, Setting

_OTHER_COLUMNS = ("Lost Work", "Finished Work", "Moved", "On-Demand Refused", "Spot Refused")


class Row(NamedTuple):
    placement: str
    preference: str | None
    moves: str

    def setting(self) -> Setting:
        values = {"preemption_preference": self.preference} if self.preference else {}
        at_boot = Setting.parse({"min_instance_age": 0, **values}, boot_time_limit=300)
        return replace(at_boot, placement=self.placement, moves=self.moves)

    def __str__(self) -> str:
        return f"{self.placement}, {self.preference or 'default'}, moves {self.moves}"


_DEFAULTS, _ADVISED = Row(SPREAD, None, NONE), Row(PACK, "age:asc", NONE)
_ROWS = (
    _DEFAULTS,
    Row(SPREAD, "age:asc", NONE),
    Row(PACK, None, NONE),
    _ADVISED,
    _DEFAULTS._replace(moves=ALL),
    _ADVISED._replace(moves=ALL),
)


def measure(options: argparse.Namespace) -> Iterator[Figure]:
    some = workloads.three_days(options.workloads)
    yield from _table("three days", some.values(), has_targets=True)
    if options.traces:
        some = workloads.folded_trace(options.traces)
        yield from _table("trace", some.values(), has_targets=False)


def _table(label: str, some: Collection[workloads.Workload], has_targets: bool) -> Iterator[Figure]:
    sums = {row: Counter[str]() for row in _ROWS}
    for row, total in sums.items():
        for cloud, jobs in some:
            total.update(Replay(cloud, jobs, row.setting()).run().columns())
        detail = ", ".join(f"{name} {total[name]:.0f}" for name in _OTHER_COLUMNS)
        yield Figure(f"{label}, {row}: victims", total["Preempted"], detail=detail)
    for name, column, at_most in ("victims", "Preempted", 0.5), ("lost work", "Lost Work", 0.6):
        yield Figure(
            f"{label}: {name}, packed with age:asc, of the defaults'",
            sums[_ADVISED][column] / sums[_DEFAULTS][column],
            at_most if has_targets else None,
        )
