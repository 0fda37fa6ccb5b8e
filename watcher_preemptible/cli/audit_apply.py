"""``openstack preemptible audit apply``."""

import argparse
from typing import Any

from watcher_preemptible.cli.base import Command


class AuditApply(Command):
    """Make Watcher's continuous preemption and resumption audits match a YAML file."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "file", metavar="<file>", help="All the audits to keep; others applied earlier retire"
        )
        parser.add_argument(
            "--dry-run", action="store_true", help="Show what would change, and change nothing"
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from watcher_preemptible.audit_file.apply import apply
        from watcher_preemptible.audit_file.changes import changes_for
        from watcher_preemptible.audit_file.entries import load_entries
        from watcher_preemptible.audit_file.owned import Owned
        from watcher_preemptible.audit_file.scopes import Scopes

        entries = load_entries(parsed_args.file)
        scopes, watcher = Scopes(self.clients), self.clients.watcher
        changes = changes_for([(e, scopes.of(e)) for e in entries], Owned.read(watcher))
        for change in changes:
            self.say(f"{change.name}: {change.summary}")
            if not parsed_args.dry_run:
                apply(watcher, change)
        if parsed_args.dry_run:
            self.say("This was a dry run: nothing has changed.")
