"""``openstack preemptible report``."""

import argparse
import time
from typing import TYPE_CHECKING, Any

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Lister, Table
from watcher_preemptible.common.times import to_text
from watcher_preemptible.ops.report.period import Period

if TYPE_CHECKING:
    from watcher_preemptible.ops.report.labels import Labeller
    from watcher_preemptible.ops.report.sums import Sums


class Report(Lister):
    """Sum up a month's spot hours and preemptions, for billing and refunds."""

    def add_arguments(self, add: Arguments) -> None:
        add("--month <month>", "The month in UTC, such as 2026-01 (default: this one, so far)")
        add("--by", "What a row is", choices=("project", "flavor", "pool"), default="project")
        add(
            "--gpu <name>",
            "Count this resource class or PCI alias as a GPU, beside VGPU and PGPU (repeat for "
            "more; default: those with GPU in their names)",
            action="append",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        from watcher_preemptible.ops.report.reading import MonthRecord
        from watcher_preemptible.ops.report.sums import add_up, total

        now, month, by = time.time(), parsed_args.month, parsed_args.by
        period = Period.of_month(to_text(now)[:7] if month is None else month, now)
        record = MonthRecord(self.clients, period, parsed_args.gpu or ())
        spans, incidents = record.spans(with_hosts=by == "pool"), record.incidents()
        groups = add_up(spans, incidents, period, self._labeller(by, period))
        for line in record.doubts():
            self.note(line)
        if period.end >= now:
            self.note(f"The month is not over: these figures end at {to_text(period.end)}.")
        labels = sorted(groups, key=lambda k: (not k.name, (k.name or "").casefold(), k.id or ""))
        rows = [_row(by, label.id, label.name, groups[label]) for label in labels]
        rows.append(_row("total", None, "Total", total(spans, incidents, period)))
        return list(rows[0]), [list(row.values()) for row in rows]

    def _labeller(self, by: str, period: Period) -> "Labeller":
        from watcher_preemptible.ops.report.labels import PoolLabels, by_flavor, by_project

        if by == "project":
            return by_project(self.clients)
        if by == "flavor":
            return by_flavor(self.clients.nova.flavors())
        pools = PoolLabels.read(self.clients, self.reader.policy({}), period)
        for line in pools.doubts():
            self.note(line)
        return pools


def _row(kind: str, id_: str | None, name: str | None, sums: "Sums") -> dict[str, Any]:
    from watcher_preemptible.ops.report.incidents import CAUSES
    from watcher_preemptible.records.history import MOVED, RESUMED

    by_cause = {cause.title(): sums.incidents[cause] for cause in CAUSES}
    return {
        "Kind": kind,
        "ID": id_,
        "Name": name,
        "Servers": len(sums.servers),
        "Hours Run": _hours(sums.run_seconds),
        "vCPU Hours": _hours(sums.vcpu_seconds),
        "GPU Hours": _hours(sums.gpu_seconds),
        "Hours Shelved": _hours(sums.shelved_seconds),
        "Preemptions": sum(by_cause.values()),
        **by_cause,
        "With Notice": sums.notices,
        "Notice Seconds": sums.notice_seconds,
        "Moves": sums.incidents[MOVED],
        "Resumptions": sums.incidents[RESUMED],
    }


def _hours(seconds: int) -> float:
    return round(seconds / 3600, 3)
