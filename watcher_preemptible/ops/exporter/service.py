"""Ties the sources to the pages."""

import argparse
import logging
from collections.abc import Iterator
from typing import Any

from prometheus_client import make_wsgi_app
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.fresh import Fresh
from watcher_preemptible.model.flavor import MAX_NOTICE_SECONDS
from watcher_preemptible.ops.exporter.audits import applier_metrics, audit_metrics
from watcher_preemptible.ops.exporter.capacity import capacity_metrics
from watcher_preemptible.ops.exporter.freshness import freshness
from watcher_preemptible.ops.exporter.harm import HarmCounter
from watcher_preemptible.ops.exporter.port import json_app, serve
from watcher_preemptible.ops.exporter.preemptions import PreemptionCounter
from watcher_preemptible.ops.exporter.prices import PriceBook
from watcher_preemptible.records.activity import HOUR
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.history import RecentActions
from watcher_preemptible.tenants.ledger_client import LedgerApi
from watcher_preemptible.tenants.pricing.price_file import PriceFile

LOG = logging.getLogger(__name__)


class Exporter(Collector):
    def __init__(self, clients: Clients, options: argparse.Namespace) -> None:
        self._options = options
        file = PriceFile.load(options.prices) if options.prices else None
        ledger = LedgerApi(clients)
        recent = RecentActions(ApiRecords(clients), HOUR + MAX_NOTICE_SECONDS)

        def audits() -> list[Metric]:
            return audit_metrics(clients) + applier_metrics(recent)

        def capacity() -> list[Metric]:
            return capacity_metrics(ledger.reader(), options.min_instance_age)

        self._metrics: list[Fresh[list[Metric]]] = [
            Fresh("actions", PreemptionCounter(ledger).read, [], options.refresh),
            Fresh("boots", HarmCounter(ledger).read, [], options.refresh),
            Fresh("audits", audits, [], options.refresh),
            Fresh("capacity", capacity, [], options.capacity_refresh),
        ]
        self._sources: list[Fresh[Any]] = [*self._metrics]
        self._public_pages = {}
        if file:
            book = PriceBook(file, clients, options.refresh, options.price_refresh)
            self._sources += book.sources
            self._public_pages["/prices"] = json_app(book.document)

    def start(self) -> None:
        options = self._options
        everything = {"/metrics": make_wsgi_app(self), **self._public_pages}
        listeners = [(options.bind, options.port, everything)]
        if options.price_port is not None:
            listeners.append((options.price_bind, options.price_port, self._public_pages))
        for address, port, pages in listeners:
            url = serve(address, port, pages)
            LOG.info("Serving %s", " and ".join(url + path for path in pages))
        for source in self._sources:
            source.start()

    def collect(self) -> Iterator[Metric]:
        # First, so that a success is never reported beside the data from before it.
        yield from freshness(self._sources)
        for source in self._metrics:
            yield from source.value
