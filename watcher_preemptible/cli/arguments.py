"""Declaring a command's arguments, and reading strategy parameters from them."""

import argparse
import json
from collections.abc import Iterable
from typing import Any

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import plain


class Arguments:
    def __init__(self, parser: Any) -> None:
        self._parser = parser

    def __call__(self, usage: str, purpose: str, **options: Any) -> argparse.Action:
        """Add ``<positional>``, ``--flag`` or ``--option <value>``. Help shows a ``default``."""
        names = usage.split()
        if names[-1].startswith("<"):
            options["metavar"] = metavar = names.pop()
            names = names or [metavar.strip("<>")]
        elif "choices" not in options:
            options["action"] = "store_true"
        if "default" in options:
            purpose += f" (default: {options['default']})"
        action: argparse.Action = self._parser.add_argument(*names, help=purpose, **options)
        return action

    def one_of(self) -> "Arguments":
        """Return a group whose arguments exclude each other."""
        return Arguments(self._parser.add_mutually_exclusive_group())

    def parameters(self) -> None:
        purpose = "A strategy parameter, as in 'openstack optimize audit create' (repeat for more)"
        self("-p --parameter <name=value>", purpose, dest="parameters", action="append")


def parse_parameters(pairs: Iterable[str] | None) -> dict[str, Any]:
    """Read each value as JSON, or else as a string, as Watcher's client does."""
    values = {}
    for pair in pairs or ():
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
