"""``openstack preemptible report``."""

import argparse
import re
import time
from typing import TYPE_CHECKING

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Lister, Table
from watcher_preemptible.common.errors import InvalidParameters, PreemptibleError
from watcher_preemptible.common.text import plain
from watcher_preemptible.common.times import to_text
from watcher_preemptible.ledger.report.period import Period

if TYPE_CHECKING:
    from watcher_preemptible.tenants.pricing.price import Tariff

_KEYS = ("project", "flavor", "pool", "zone", "owner")


class Report(Lister):
    """Sum up a month's spot hours, cost and preemptions, for billing and refunds.

    By owner, it shows what each used of its own hosts, and what it lent to whom.
    It exits with 1 if the ledger lacks anything of that month, and says what.
    """

    def add_arguments(self, add: Arguments) -> None:
        add("--month <month>", "The month in UTC, such as 2026-01 (default: this one, so far)")
        add(
            "--by <key>",
            f"What to group the rows by: one or more of {', '.join(_KEYS)} (default: project)",
            action="extend",
            nargs="+",
        )
        add(
            "--gpu <name>",
            "Count this resource class or PCI alias as a GPU, beside VGPU and PGPU (repeat for "
            "more; default: those with GPU in their names)",
            action="append",
        )
        add("--prices <file>", "Work out the cost by this price file (default: the cloud's prices)")

    def run(self, parsed_args: argparse.Namespace) -> int:
        self._gaps: list[str] = []
        status = super().run(parsed_args)
        for line in self._gaps:
            self.note(line)
        if self._gaps:
            raise PreemptibleError("This report is incomplete, for the reasons above.")
        return int(status)

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        from watcher_preemptible.ops.report.labels import project_names
        from watcher_preemptible.ops.report.table import ReportTable
        from watcher_preemptible.tenants.ledger_client import LedgerApi

        now, month, keys = time.time(), parsed_args.month, _keys_in(parsed_args.by or ["project"])
        period = Period.of_month(to_text(now)[:7] if month is None else month, now)
        tariff = self._tariff(parsed_args.prices) if parsed_args.prices is not None else None
        month = to_text(period.start)[:7]
        report = LedgerApi(self.clients).get("report", month=month, by=",".join(keys)).document

        table = ReportTable(report, keys, parsed_args.gpu or (), tariff)
        rows = table.rows(project_names(self.clients) if "project" in keys else lambda _id: None)
        for line in table.remarks():
            self.note(line)
        if "owner" in keys and not report["rows"]:
            self.note("No server is known to have run on an owned host in that month.")
        if period.is_open:
            self.note(f"The month is not over: these figures end at {report['until']}.")
        self._gaps = list(table.gaps())
        return list(rows[0]), [list(row.values()) for row in rows]

    def _tariff(self, path: str) -> "Tariff":
        from watcher_preemptible.tenants.pricing.catalog import read_listed
        from watcher_preemptible.tenants.pricing.cloudkitty import read_rates
        from watcher_preemptible.tenants.pricing.price import Tariff
        from watcher_preemptible.tenants.pricing.price_file import PriceFile

        file = PriceFile.load(path)
        return Tariff(file, read_rates(self.clients, file.cloudkitty), read_listed(self.clients))


def _keys_in(given: list[str]) -> list[str]:
    """Read them however they are parted: by commas, by spaces, or by a second ``--by``."""
    keys = list(dict.fromkeys(re.split(r"[,\s]+", " ".join(given).lower().strip(", "))))
    for key in keys:
        if key not in _KEYS:
            raise InvalidParameters(f"--by: '{plain(key, 60)}' is none of {', '.join(_KEYS)}")
    if "owner" in keys:  # Each owner's hours are split by who had them, and how.
        return list(dict.fromkeys(["owner", "project", "use", *keys]))
    return keys
