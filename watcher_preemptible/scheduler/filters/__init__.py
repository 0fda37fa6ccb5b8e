"""Host filters, for ``nova-scheduler-preemptible`` and for stock ``nova-scheduler``."""

from watcher_preemptible.scheduler.filters.cpu_usage import CpuUsageFilter
from watcher_preemptible.scheduler.filters.headroom import PreemptibleHeadroomFilter
from watcher_preemptible.scheduler.filters.owners import PreemptibleOwnersFilter
from watcher_preemptible.scheduler.filters.quota import PreemptibleQuotaFilter

__all__ = [
    "CpuUsageFilter",
    "PreemptibleHeadroomFilter",
    "PreemptibleOwnersFilter",
    "PreemptibleQuotaFilter",
    "all_filters",
]


def all_filters() -> list[type]:
    """For ``[filter_scheduler] available_filters``."""
    return [
        CpuUsageFilter,
        PreemptibleHeadroomFilter,
        PreemptibleOwnersFilter,
        PreemptibleQuotaFilter,
    ]
