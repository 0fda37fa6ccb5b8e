"""``openstack preemptible price list``."""

import argparse

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Lister, Table
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import plain

_COLUMNS = (
    *("flavor", "zone", "price_per_hour", "interruption_probability", "effective_cost"),
    *("price_source", "price_basis", "probability_source", "raised_until"),
    *("currency", "sample_preemptions", "sample_server_hours"),
)


class PriceList(Lister):
    """Rank flavors, in each zone, by price plus the expected cost of a preemption."""

    def add_arguments(self, add: Arguments) -> None:
        add(
            "--prices <file>",
            "A price file, or the URL of an exporter's price table (default: the cloud's own)",
        )
        add(
            "--penalty <cost>",
            "What one preemption costs you, in the currency of the prices",
            type=float,
            default=0,
        )
        add("--zone <zone>", "Only this availability zone")

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        from watcher_preemptible.tenants.pricing import sources
        from watcher_preemptible.tenants.pricing.price_file import PriceFile, is_url

        penalty = parsed_args.penalty
        if not 0 <= penalty < float("inf"):
            raise InvalidParameters("--penalty must be a number, 0 or more")
        if parsed_args.prices is None:
            if not (table := sources.catalog_table(self.clients)):
                raise InvalidParameters("this cloud publishes no prices; give --prices")
        elif is_url(parsed_args.prices):
            table = sources.fetch_table(parsed_args.prices)
        else:
            table = sources.read_table(PriceFile.load(parsed_args.prices), self.clients)
        if parsed_args.zone:
            table = [quote for quote in table if quote.zone == parsed_args.zone]
            if not table:
                raise InvalidParameters(f"no zone is named {plain(parsed_args.zone, 80)}")
        table.sort(key=lambda quote: (quote.effective_cost(penalty), quote.flavor, quote.zone))
        rows = [{**vars(quote), "effective_cost": quote.effective_cost(penalty)} for quote in table]
        return _COLUMNS, [[row[name] for name in _COLUMNS] for row in rows]
