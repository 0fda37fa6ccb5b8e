"""``openstack preemptible audit apply``."""

import argparse

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Command


class AuditApply(Command):
    """Make Watcher's continuous preemption and resumption audits match a YAML file."""

    def add_arguments(self, add: Arguments) -> None:
        add("<file>", "All the audits to keep; others applied earlier retire")
        add("--dry-run", "Show what would change, and change nothing")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from watcher_preemptible.ops.audit_file.apply import apply
        from watcher_preemptible.ops.audit_file.changes import changes_for
        from watcher_preemptible.ops.audit_file.entries import load_entries
        from watcher_preemptible.ops.audit_file.owned import Owned
        from watcher_preemptible.ops.audit_file.scopes import Scopes

        entries = load_entries(parsed_args.file)
        scopes, watcher = Scopes(self.clients), self.clients.watcher
        scoped = [(entry, scopes.of(entry)) for entry in entries]
        changes = changes_for(scoped, Owned.read(watcher, [entry.name for entry in entries]))
        for change in changes:
            self.say(f"{change.name}: {change.summary}")
            if change.ends_a_pool:
                self.note(
                    f"Warning: without the pool {change.name}, its terms and exclusions no longer "
                    "bind boots. Those of its hosts that no other pool has fall back to nova.conf."
                )
            if not parsed_args.dry_run:
                apply(watcher, change)
        if parsed_args.dry_run:
            self.say("This was a dry run: nothing has changed.")
