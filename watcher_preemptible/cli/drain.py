"""``openstack preemptible drain``."""

import argparse
import signal
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Lister, Table
from watcher_preemptible.common.text import counted
from watcher_preemptible.common.times import to_text

if TYPE_CHECKING:
    from watcher_preemptible.records.history import PreemptionRow

_COLUMNS = ("ID", "Name", "Host", "Flavor", "Outcome", "Reason", "Could Go")


class Drain(Lister):
    """Move or preempt the spot servers of hosts, on their terms. Exits with 1 if any stays."""

    def add_arguments(self, add: Arguments) -> None:
        add("<host>", "A compute host, as its service is named", nargs="+")
        add("--dry-run", "Show which servers would go and which would stay, and change nothing")
        add("--wait", "Wait for servers to reach their minimum age, and then drain them too")
        add(
            "--force",
            "Break the terms: preempt servers below their minimum age, give no notice, and act "
            "even where the pool only watches. Exclusions, limits and the pause still hold",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        from watcher_preemptible.ops.drain import HostDrain

        drain, tried = HostDrain(self.reader, parsed_args.host, parsed_args.force), {}
        if not parsed_args.dry_run:
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            try:
                wait = parsed_args.wait
                done = drain.run_and_wait(self._show, self.note) if wait else drain.run(self._show)
                tried = {row.server_id: row for row in done}
            finally:
                signal.signal(signal.SIGTERM, before)
        gone = [row for row in tried.values() if row.outcome in ("preempted", "moved")]
        rows: list[tuple[Any, ...]] = [
            (r.server_id, r.name, r.host, r.flavor, _past(r.action), _reason(r), None) for r in gone
        ]
        self._staying, left = 0, {row.server_id for row in gone}
        for each in drain.remaining():
            server, outcome, reason = each.instance, "stays", each.reason
            if server.id in left and server.task_state:  # Nova frees the allocation first.
                continue
            if each.action and parsed_args.dry_run:
                outcome = f"would be {_past(each.action)}"
            elif server.id in tried:
                reason = tried[server.id].message or reason
            self._staying += outcome == "stays" and each.is_spot
            names = server.id, server.name, server.host, server.flavor.name
            rows.append((*names, outcome, reason, each.could_go))
        for host in drain.enabled:
            self.note(
                f"New servers can still land on {host}. Disable it with: "
                f"openstack compute service set --disable {host} nova-compute"
            )
        return _COLUMNS, rows

    def produce_output(
        self, parsed_args: argparse.Namespace, column_names: Sequence[str], data: Iterable[Any]
    ) -> int:
        super().produce_output(parsed_args, column_names, data)
        verb = "would stay" if parsed_args.dry_run else "stayed"
        self.note(f"{counted(self._staying, 'spot server')} {verb}.")
        return 0

    def run(self, parsed_args: argparse.Namespace) -> int:
        super().run(parsed_args)
        return int(bool(self._staying) and not parsed_args.dry_run)

    def _show(self, row: "PreemptionRow") -> None:
        detail = f": {row.message}" if row.message else ""
        if row.outcome == "under notice":
            detail = f" until {to_text(row.preempt_at or 0)}"
        self.note(f"{row.name or row.server_id} on {row.host}: {row.outcome}{detail}")


def _past(action: str) -> str:
    return "moved" if action == "migrate" else f"{action}d"


def _reason(row: "PreemptionRow") -> str | None:
    return f"{row.destination} had room for it" if row.destination else row.reason
