"""``openstack preemptible price list``."""

import argparse
from collections.abc import Iterable, Sequence
from typing import Any

from watcher_preemptible.cli.base import Lister
from watcher_preemptible.engine.errors import InvalidParameters
from watcher_preemptible.engine.text import plain

_FIGURES = ("flavor", "zone", "price_per_hour", "interruption_probability")
_SOURCES = ("price_source", "price_basis", "probability_source", "raised_until")


class PriceList(Lister):
    """Rank flavors, in each zone, by price plus the expected cost of a preemption."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--prices",
            metavar="<file>",
            required=True,
            help="A price file, or the URL of an exporter's price table",
        )
        parser.add_argument(
            "--penalty",
            metavar="<cost>",
            type=float,
            default=0,
            help="What one preemption costs you, in the currency of the prices (default: 0)",
        )
        parser.add_argument("--zone", metavar="<zone>", help="Only this availability zone")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Sequence[str], Iterable[Any]]:
        from watcher_preemptible.pricing import sources
        from watcher_preemptible.pricing.price_file import PriceFile, is_url

        penalty = parsed_args.penalty
        if not 0 <= penalty < float("inf"):
            raise InvalidParameters("--penalty must be a number, 0 or more")
        if is_url(parsed_args.prices):
            table = sources.fetch_table(parsed_args.prices)
        else:
            table = sources.read_table(PriceFile.load(parsed_args.prices), self.clients)
        if parsed_args.zone:
            table = [quote for quote in table if quote.zone == parsed_args.zone]
            if not table:
                raise InvalidParameters(f"no zone is named {plain(parsed_args.zone, 80)}")
        table.sort(key=lambda quote: (quote.effective_cost(penalty), quote.flavor, quote.zone))
        return (*_FIGURES, "effective_cost", *_SOURCES), [
            (
                *(getattr(quote, name) for name in _FIGURES),
                quote.effective_cost(penalty),
                *(getattr(quote, name) for name in _SOURCES),
            )
            for quote in table
        ]
