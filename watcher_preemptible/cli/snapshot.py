"""``openstack preemptible snapshot``."""

import argparse
import json
from pathlib import Path
from typing import Any

from watcher_preemptible.cli.base import Command
from watcher_preemptible.cli.source import Source, add_source_arguments
from watcher_preemptible.engine.errors import InvalidFile


class Snapshot(Command):
    """Save everything that a decision reads, as JSON, to plan or simulate with offline."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        add_source_arguments(parser)
        parser.add_argument(
            "--anonymize", action="store_true", help="Replace names and ids, for a bug report"
        )
        parser.add_argument(
            "--file", metavar="<file>", help="Write here instead of standard output"
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from watcher_preemptible.readers.anonymize import anonymized
        from watcher_preemptible.readers.snapshot_writer import snapshot_of

        snapshot = snapshot_of(Source(self, parsed_args).cloud())
        text = (
            json.dumps(anonymized(snapshot) if parsed_args.anonymize else snapshot, indent=1) + "\n"
        )
        if parsed_args.file is None:
            self.app.stdout.write(text)
            return
        try:
            Path(parsed_args.file).write_text(text, encoding="utf-8")
        except OSError as error:
            raise InvalidFile(f"{parsed_args.file}: {error.strerror}") from None
