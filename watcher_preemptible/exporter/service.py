"""Ties the sources to the pages."""

import argparse
import json
import logging
from collections.abc import Iterator
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from watcher_preemptible.clients import Clients
from watcher_preemptible.exporter.audits import audit_metrics
from watcher_preemptible.exporter.capacity import capacity_metrics
from watcher_preemptible.exporter.preemptions import PreemptionCounter, Tally
from watcher_preemptible.exporter.prices import PriceBook
from watcher_preemptible.exporter.source import Source, freshness
from watcher_preemptible.exporter.web import Page, serve
from watcher_preemptible.pricing.price_file import PriceFile
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords

LOG = logging.getLogger(__name__)


class Exporter(Collector):
    def __init__(self, clients: Clients, options: argparse.Namespace) -> None:
        self._options = options
        file = PriceFile.load(options.prices) if options.prices else None
        records = ApiRecords(clients)
        reader = LiveReader(clients, records)
        counter = PreemptionCounter(records, file.interruption.reach_seconds if file else 0)
        self._actions = Source("actions", counter.read, Tally(), options.refresh)
        self._audits: Source[list[Metric]] = Source(
            "audits", lambda: audit_metrics(clients), [], options.refresh
        )
        self._capacity: Source[list[Metric]] = Source(
            "capacity",
            lambda: capacity_metrics(reader, options.min_instance_age),
            [],
            options.capacity_refresh,
        )
        self._sources: list[Source[Any]] = [self._actions, self._audits, self._capacity]
        self._public_pages = {}
        if file:
            book = PriceBook(file, clients, self._actions, options.price_refresh)
            self._sources += book.sources
            self._public_pages["/prices"] = Page("application/json", lambda: _json(book.document()))

    def start(self) -> None:
        options = self._options
        metrics = Page("text/plain; version=0.0.4; charset=utf-8", lambda: generate_latest(self))
        listeners = [(options.bind, options.port, {"/metrics": metrics, **self._public_pages})]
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
        yield from self._actions.value.metrics
        yield from self._audits.value
        yield from self._capacity.value


def _json(document: object) -> bytes | None:
    return None if document is None else json.dumps(document).encode()
