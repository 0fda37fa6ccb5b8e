"""``openstack preemptible uninstall``."""

import argparse

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Command


class Uninstall(Command):
    """Remove all our audits, plans and templates from Watcher, before the package is removed."""

    def add_arguments(self, add: Arguments) -> None:
        add("--dry-run", "Count them, and change nothing")
        add("--yes", "Do not ask")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from watcher_preemptible.ops.uninstall import Belongings, uninstall

        if not (found := Belongings.read(self.clients)):
            self.say("Watcher has nothing of ours.")
            return
        self.say(f"Watcher has {found} of ours. Without them, nobody is preempted or resumed.")
        if parsed_args.dry_run:
            self.say("This was a dry run: nothing has changed.")
            return
        if not parsed_args.yes:
            self.ask_for_consent("Remove them all?")
        uninstall(self.reader, by=(self.token and self.token.username) or "someone")
        self.say(f"Removed {found}.")
