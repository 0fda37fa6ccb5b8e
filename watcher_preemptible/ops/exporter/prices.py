"""The price table for everybody: public flavors only, and nothing about any tenant."""

import logging
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.fresh import Fresh
from watcher_preemptible.common.times import to_text
from watcher_preemptible.ledger.risk import RiskSample
from watcher_preemptible.tenants.ledger_client import LedgerApi
from watcher_preemptible.tenants.pricing.cloudkitty import LiveRates, read_rates
from watcher_preemptible.tenants.pricing.price_file import PriceFile
from watcher_preemptible.tenants.pricing.sources import checked_catalog, read_catalog
from watcher_preemptible.tenants.pricing.table import quotes

LOG = logging.getLogger(__name__)


class PriceBook:
    """Each part has a source of its own, so that one service's outage ages only its part."""

    def __init__(
        self, file: PriceFile, clients: Clients, interval: float, rates_interval: float
    ) -> None:
        self._file = file
        catalog = None
        try:
            catalog = checked_catalog(file, clients)
        except CloudUnreadable as error:  # In an outage, metrics are needed more than ever.
            LOG.warning("The price file is not checked against the flavors: %s", error)
        rates = partial(read_rates, clients, file.cloudkitty)
        sample = partial(LedgerApi(clients).risk_sample, file.interruption.history_seconds)
        self._catalog = Fresh("flavors", partial(read_catalog, clients), catalog, interval)
        self._rates = Fresh("prices", rates, LiveRates(), rates_interval)
        self._sample = Fresh("usage", sample, RiskSample(), interval)
        self.sources: list[Fresh[Any]] = [self._catalog, self._rates, self._sample]

    def document(self) -> Json | None:
        """Return the table from what is in memory, or ``None`` until Nova has answered once."""
        if (catalog := self._catalog.value) is None:
            return None
        public = replace(catalog, private=())
        table = quotes(self._file, public, self._rates.value, self._sample.value)
        refreshed = self._rates.last_success
        return {
            "refreshed_at": to_text(int(refreshed)) if refreshed else None,
            "prices": [asdict(quote) for quote in table],
        }
