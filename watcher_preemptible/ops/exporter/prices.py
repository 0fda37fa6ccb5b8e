"""The price table for everybody: public flavors only, and nothing about any tenant."""

import logging
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.fresh import Fresh
from watcher_preemptible.common.times import to_text
from watcher_preemptible.ops.exporter.preemptions import Tally
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.tenants.pricing.catalog import read_catalog
from watcher_preemptible.tenants.pricing.cloudkitty import LiveRates, read_rates
from watcher_preemptible.tenants.pricing.price_file import PriceFile
from watcher_preemptible.tenants.pricing.risk import read_server_hours
from watcher_preemptible.tenants.pricing.sources import checked_catalog
from watcher_preemptible.tenants.pricing.table import quotes

LOG = logging.getLogger(__name__)


class PriceBook:
    """Each part has a source of its own, so that one service's outage ages only its part."""

    def __init__(
        self, file: PriceFile, reader: LiveReader, actions: Fresh[Tally], interval: float
    ) -> None:
        self._file, clients = file, reader.clients
        self._actions = actions
        catalog = None
        try:
            catalog = checked_catalog(file, clients)
        except CloudUnreadable as error:  # In an outage, metrics are needed more than ever.
            LOG.warning("The price file is not checked against the flavors: %s", error)
        rates = partial(read_rates, clients, file.cloudkitty)
        hours = partial(read_server_hours, clients, file.interruption.history_seconds)
        flavors = partial(read_catalog, clients, reader)
        self._catalog = Fresh("flavors", flavors, catalog, actions.interval)
        self._rates = Fresh("prices", rates, LiveRates(), interval)
        self._hours = Fresh[dict[str, float]]("usage", hours, {}, interval)
        self.sources: list[Fresh[Any]] = [self._catalog, self._rates, self._hours]

    def document(self) -> Json | None:
        """Return the table from what is in memory, or ``None`` until Nova has answered once."""
        if (catalog := self._catalog.value) is None:
            return None
        # Hours without their history would look like a time without preemptions.
        hours = self._hours.value if self._actions.last_success else {}
        public, history = replace(catalog, private=()), self._actions.value.history
        table = quotes(self._file, public, self._rates.value, history, hours)
        refreshed = self._rates.last_success
        return {
            "refreshed_at": to_text(int(refreshed)) if refreshed else None,
            "prices": [asdict(quote) for quote in table],
        }
