"""``openstack preemptible audit apply``."""

import argparse

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Command


class AuditApply(Command):
    """Make Watcher's pools, reservations and resumption audits match a YAML file."""

    def add_arguments(self, add: Arguments) -> None:
        add(
            "<file>",
            "YAML file of all audits. One that was applied earlier and is not in it is retired",
        )
        add("--dry-run", "Show what would change, and change nothing")
        add(
            "--yes",
            "Do not ask, even if an audit would preempt most of its spot servers, or servers "
            "would lose protection",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from watcher_preemptible.ops.audit_file.apply import apply
        from watcher_preemptible.ops.audit_file.entries import load_entries
        from watcher_preemptible.ops.audit_file.proposal import propose

        entries = load_entries(parsed_args.file)
        changes, preview = propose(self.clients, entries)
        for change in changes:
            self.say(f"{change.name}: {change.summary}")
        findings = preview.findings()
        for finding in findings:
            self.note(f"Warning: {finding.words}" if finding.needs_consent else finding.words)
        if parsed_args.dry_run:
            self.say("This was a dry run: nothing has changed.")
            return
        if any(finding.needs_consent for finding in findings) and not parsed_args.yes:
            self.ask_for_consent("Apply it anyway?")
        apply(self.clients.watcher, changes, preview.overlapping())
