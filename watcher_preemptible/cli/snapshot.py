"""``openstack preemptible snapshot``."""

import argparse
import json
from pathlib import Path

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Command
from watcher_preemptible.cli.cloud_source import CloudSource, add_source_arguments
from watcher_preemptible.common.errors import InvalidFile


class Snapshot(Command):
    """Save everything that a decision reads, as JSON, to plan or simulate with offline."""

    def add_arguments(self, add: Arguments) -> None:
        add_source_arguments(add)
        add("--anonymize", "Replace names and ids, for a bug report")
        add("--file <file>", "Write here instead of standard output")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from watcher_preemptible.readers.anonymize import anonymized
        from watcher_preemptible.readers.snapshot_writer import snapshot_of

        snapshot = snapshot_of(CloudSource(self, parsed_args).cloud())
        shown = anonymized(snapshot) if parsed_args.anonymize else snapshot
        text = json.dumps(shown, indent=1) + "\n"
        if parsed_args.file is None:
            self.app.stdout.write(text)
            return
        try:
            Path(parsed_args.file).write_text(text, encoding="utf-8")
        except OSError as error:
            raise InvalidFile(f"{parsed_args.file}: {error.strerror}") from None
