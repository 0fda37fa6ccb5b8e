"""``openstack preemptible uninstall``."""

import argparse

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Command


class Uninstall(Command):
    """Remove all our audits, plans and templates from Watcher, before the package is removed."""

    def add_arguments(self, add: Arguments) -> None:
        add("--dry-run", "Count what would be removed, and change nothing")
        add("--yes", "Do not ask for confirmation")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from watcher_preemptible.ops.uninstall import Belongings, uninstall

        if not (found := Belongings.read(self.clients)):
            self.say("Watcher has no audits, plans or templates of watcher-preemptible.")
            return
        self.say(
            f"Watcher has {found} of watcher-preemptible. Without them, no server is preempted or "
            "resumed."
        )
        if parsed_args.dry_run:
            self.say("This was a dry run: nothing has changed.")
            return
        if not parsed_args.yes:
            self.ask_for_consent("Remove them all?")
        uninstall(self.reader, by=(self.token and self.token.username) or "someone")
        self.say(f"Removed {found}.")
