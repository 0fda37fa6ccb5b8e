"""What the commands share: logging in only when needed, and output that stays plain text."""

import argparse
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from osc_lib.command import command

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.plugin import make_client
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.text import plain

if TYPE_CHECKING:
    from watcher_preemptible.clients import Clients
    from watcher_preemptible.readers.live import LiveReader

# A spreadsheet runs a cell that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@")

Table = tuple[Sequence[str], Iterable[Sequence[Any]]]


class Command(command.Command):
    """A command that logs in when it first uses ``clients``, so that files need no credentials."""

    auth_required = False

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        self.add_arguments(Arguments(parser))
        return parser

    def add_arguments(self, add: Arguments) -> None:
        """Declare the command's own arguments."""

    @cached_property
    def clients(self) -> "Clients":
        self.auth_required = True
        self.app.prepare_to_run_command(self)
        return cast("Clients", make_client(self.app.client_manager))

    @cached_property
    def token(self) -> Any:
        """keystoneauth's ``AccessInfo``, or ``None`` without Keystone."""
        session = self.clients.session
        get_access = getattr(session.auth, "get_access", None)
        return get_access and get_access(session)

    @cached_property
    def reader(self) -> "LiveReader":
        from watcher_preemptible.readers.live import LiveReader
        from watcher_preemptible.records.api import ApiRecords

        return LiveReader(self.clients, ApiRecords(self.clients))

    def note(self, line: str) -> None:
        """Say it beside the output, which may be for a program."""
        print(plain(line), file=self.app.stderr, flush=True)

    def say(self, line: str = "") -> None:
        self.app.stdout.write(plain(line) + "\n")

    def ask_for_consent(self, question: str) -> None:
        """Raise unless a person at a terminal says yes."""
        if not self.app.stdin.isatty():
            raise PreemptibleError("nothing has changed. If this is meant, run it again with --yes")
        self.app.stdout.flush()
        print(f"{question} [y/N] ", end="", file=self.app.stderr, flush=True)
        if self.app.stdin.readline().strip().lower() not in ("y", "yes"):
            raise PreemptibleError("nothing has changed")


class Lister(Command, command.Lister):
    """A table whose cells are safe in a terminal and in a spreadsheet. JSON and YAML stay exact."""

    def produce_output(
        self, parsed_args: argparse.Namespace, column_names: Sequence[str], data: Iterable[Any]
    ) -> int:
        if parsed_args.formatter not in ("json", "yaml"):
            data = [[_cell(value, parsed_args.formatter) for value in row] for row in data]
        return super().produce_output(parsed_args, column_names, data)


def _cell(value: Any, formatter: str) -> Any:
    if not isinstance(value, str):
        return "" if value is None else value
    text = plain(value)
    return f"'{text}" if formatter == "csv" and text.lstrip().startswith(_FORMULA_STARTS) else text
