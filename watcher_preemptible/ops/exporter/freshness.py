"""How old the exporter's data is."""

from collections.abc import Iterator, Sequence
from typing import Any

from prometheus_client.core import Metric

from watcher_preemptible.common.fresh import Fresh
from watcher_preemptible.ops.exporter.families import counter, gauge


def freshness(sources: Sequence[Fresh[Any]]) -> Iterator[Metric]:
    yield counter(
        "refresh",
        "Background refreshes.",
        ("source", "outcome"),
        [(each.name, *outcome) for each in sources for outcome in each.outcomes.items()],
    )
    yield gauge(
        "refresh_last_success_timestamp_seconds",
        "When the source was last read, or 0.",
        ("source",),
        [(each.name, each.last_success or 0) for each in sources],
    )
    yield gauge(
        "refresh_interval_seconds",
        "How often the source is read.",
        ("source",),
        [(each.name, each.interval) for each in sources],
    )
