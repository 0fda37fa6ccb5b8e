"""What the commands share: logging in only when needed, and output that stays plain text."""

import argparse
import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from osc_lib.command import command

from watcher_preemptible.engine.errors import InvalidParameters
from watcher_preemptible.engine.text import plain

if TYPE_CHECKING:
    from watcher_preemptible.clients import Clients

# A spreadsheet runs a cell that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@")


class Command(command.Command):
    """A command that logs in when it first uses ``clients``, so that files need no credentials."""

    auth_required = False
    _clients: "Clients | None" = None

    @property
    def clients(self) -> "Clients":
        if self._clients is None:
            from watcher_preemptible.cli.plugin import make_client

            app: Any = self.app
            self.auth_required = True
            app.prepare_to_run_command(self)
            self._clients = make_client(app.client_manager)
        return self._clients

    def say(self, line: str = "") -> None:
        self.app.stdout.write(plain(line) + "\n")


class Lister(Command, command.Lister):
    """A table whose cells are safe in a terminal and in a spreadsheet. JSON and YAML stay exact."""

    def produce_output(
        self,
        parsed_args: argparse.Namespace,
        column_names: Sequence[str],
        data: Iterable[Sequence[Any]],
    ) -> int:
        if parsed_args.formatter not in ("json", "yaml"):
            data = [[_cell(value, parsed_args.formatter) for value in row] for row in data]
        return super().produce_output(parsed_args, column_names, data)


def _cell(value: Any, formatter: str) -> Any:
    if not isinstance(value, str):
        return "" if value is None else value
    text = plain(value)
    return f"'{text}" if formatter == "csv" and text.lstrip().startswith(_FORMULA_STARTS) else text


def add_parameter_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-p",
        "--parameter",
        dest="parameters",
        metavar="<name=value>",
        action="append",
        default=[],
        help="A strategy parameter, as in 'openstack optimize audit create' (repeat for more)",
    )


def parse_parameters(pairs: Iterable[str]) -> dict[str, Any]:
    """Read each value as JSON, or else as a string, as Watcher's client does."""
    values = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise InvalidParameters(f"{plain(pair, 60)}: a parameter is written name=value")
        try:
            values[name] = json.loads(text)
        except ValueError:
            values[name] = text
        except RecursionError:
            raise InvalidParameters(f"{plain(name, 60)}: nested too deeply") from None
    return values
