"""The price table for everybody: public flavors only, and nothing about any tenant."""

import logging
import time
from dataclasses import asdict
from typing import Any

from watcher_preemptible.clients import Clients, Json
from watcher_preemptible.engine.errors import CloudUnreadable
from watcher_preemptible.engine.times import to_text
from watcher_preemptible.exporter.preemptions import Tally
from watcher_preemptible.exporter.source import Source
from watcher_preemptible.pricing.catalog import Catalog, read_catalog
from watcher_preemptible.pricing.cloudkitty import LiveRates, read_rates
from watcher_preemptible.pricing.price import Tariff, check_seed
from watcher_preemptible.pricing.price_file import PriceFile
from watcher_preemptible.pricing.risk import Risks, read_server_hours
from watcher_preemptible.pricing.sources import warn_of_unknown_flavors
from watcher_preemptible.pricing.table import quotes

LOG = logging.getLogger(__name__)


class PriceBook:
    """Each part has a source of its own, so that one service's outage ages only its part."""

    def __init__(
        self, file: PriceFile, clients: Clients, actions: Source[Tally], interval: float
    ) -> None:
        self._file = file
        self._clients = clients
        self._actions = actions
        self._catalog: Source[Catalog | None] = Source(
            "flavors", lambda: read_catalog(clients), self._checked_catalog(), actions.interval
        )
        self._rates = Source(
            "prices", lambda: read_rates(clients, file.cloudkitty), LiveRates(), interval
        )
        self._hours: Source[dict[str, float]] = Source("usage", self._read_hours, {}, interval)
        self.sources: list[Source[Any]] = [self._catalog, self._rates, self._hours]

    def document(self) -> Json | None:
        """Return the table from what is in memory, or ``None`` until Nova has answered once."""
        if (catalog := self._catalog.value) is None:
            return None
        # Hours without their history would look like a time without preemptions.
        hours = self._hours.value if self._actions.last_success else {}
        risks = Risks(self._file.interruption, self._actions.value.history, hours, time.time())
        tariff = Tariff(self._file, self._rates.value, catalog)
        refreshed = self._rates.last_success
        return {
            "refreshed_at": to_text(int(refreshed)) if refreshed else None,
            "prices": [asdict(q) for q in quotes(catalog.public, catalog.zones, tariff, risks)],
        }

    def _checked_catalog(self) -> Catalog | None:
        try:
            catalog = read_catalog(self._clients)
        except CloudUnreadable as error:  # In an outage, metrics are needed more than ever.
            LOG.warning("The price file is not checked against the flavors: %s", error)
            return None
        check_seed(self._file, catalog)
        warn_of_unknown_flavors(self._file, catalog)
        return catalog

    def _read_hours(self) -> dict[str, float]:
        now = time.time()
        return read_server_hours(self._clients, now - self._file.interruption.history_seconds, now)
