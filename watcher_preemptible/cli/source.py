"""Where a command's cloud comes from: the live services, an audit's scope, or a file."""

import argparse
from typing import TYPE_CHECKING

from watcher_preemptible.cli.base import Command
from watcher_preemptible.engine.errors import InvalidParameters
from watcher_preemptible.engine.text import plain

if TYPE_CHECKING:
    from watcher_preemptible.engine.cloud import Cloud
    from watcher_preemptible.engine.parameters import Parameters
    from watcher_preemptible.records.model import AuditRecord


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--audit", metavar="<audit>", help="Use this audit's scope and parameters (name or id)"
    )
    group.add_argument(
        "--snapshot", metavar="<file>", help="Read this snapshot file instead of the cloud"
    )


class Source:
    """``audit`` is the audit that the arguments name, if any."""

    def __init__(self, command: Command, parsed_args: argparse.Namespace) -> None:
        self._command = command
        self._snapshot = parsed_args.snapshot
        self.audit = None if parsed_args.audit is None else self._find_audit(parsed_args.audit)

    def cloud(self, parameters: "Parameters | None" = None) -> "Cloud":
        if self._snapshot is not None:
            from watcher_preemptible.readers.snapshot import load_snapshot

            return load_snapshot(self._snapshot)

        from watcher_preemptible.readers.live import LiveReader
        from watcher_preemptible.readers.scope import Scope
        from watcher_preemptible.records.api import ApiRecords

        clients = self._command.clients
        scope = Scope.parse(self.audit.scope if self.audit else None)
        return LiveReader(clients, ApiRecords(clients)).read(scope, parameters)

    def _find_audit(self, name_or_id: str) -> "AuditRecord":
        from urllib.parse import quote

        from watcher_preemptible.clients import NOT_FOUND, reading
        from watcher_preemptible.records.api import audit_record

        with reading("Watcher"):
            try:
                return audit_record(
                    self._command.clients.watcher.call(
                        "GET", f"/audits/{quote(name_or_id, safe='')}"
                    )
                )
            except (*NOT_FOUND, KeyError):
                raise InvalidParameters(
                    f"no audit has the name or id {plain(name_or_id, 80)}"
                ) from None
