"""Builds metric families under the exporter's prefix."""

from collections.abc import Iterable, Sequence
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

PREFIX = "watcher_preemptible_"

Rows = Iterable[Sequence[Any]]
"""Each row holds the values of the labels, and then the sample's value."""


def gauge(name: str, description: str, labels: Sequence[str], rows: Rows) -> Metric:
    return _filled(GaugeMetricFamily(PREFIX + name, description, labels=labels), rows)


def counter(name: str, description: str, labels: Sequence[str], rows: Rows) -> Metric:
    return _filled(CounterMetricFamily(PREFIX + name, description, labels=labels), rows)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, rows: Rows) -> Metric:
    for *labels, value in rows:
        family.add_metric(labels, float(value))
    return family
