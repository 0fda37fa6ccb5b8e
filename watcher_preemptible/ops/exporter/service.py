"""Ties the sources to the pages."""

import argparse
import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

from prometheus_client import make_wsgi_app
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.fresh import Fresh
from watcher_preemptible.ops.exporter.audits import audit_metrics
from watcher_preemptible.ops.exporter.capacity import capacity_metrics
from watcher_preemptible.ops.exporter.freshness import freshness
from watcher_preemptible.ops.exporter.port import json_app, serve
from watcher_preemptible.ops.exporter.preemptions import PreemptionCounter, Tally
from watcher_preemptible.ops.exporter.prices import PriceBook
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.tenants.pricing.price_file import PriceFile

LOG = logging.getLogger(__name__)


class Exporter(Collector):
    def __init__(self, clients: Clients, options: argparse.Namespace) -> None:
        self._options = options
        file = PriceFile.load(options.prices) if options.prices else None
        records = ApiRecords(clients)
        reader = LiveReader(clients, records)
        counter = PreemptionCounter(records, file.interruption.reach_seconds if file else 0)
        self._actions = Fresh("actions", counter.read, Tally(), options.refresh)
        capacity = partial(capacity_metrics, reader, options.min_instance_age)
        self._gauges: list[Fresh[list[Metric]]] = [
            Fresh("audits", partial(audit_metrics, clients), [], options.refresh),
            Fresh("capacity", capacity, [], options.capacity_refresh),
        ]
        self._sources: list[Fresh[Any]] = [self._actions, *self._gauges]
        self._public_pages = {}
        if file:
            book = PriceBook(file, reader, self._actions, options.price_refresh)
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
        yield from self._actions.value.metrics
        for source in self._gauges:
            yield from source.value
