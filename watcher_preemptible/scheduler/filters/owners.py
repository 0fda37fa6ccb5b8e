"""``PreemptibleOwnersFilter``."""

from collections.abc import Iterable
from typing import Any

from nova.scheduler import filters, utils

from watcher_preemptible.scheduler.admission.owners import closed_by_owners


class PreemptibleOwnersFilter(filters.BaseHostFilter):
    """Keeps on-demand servers off the hosts that ``lifecycle:owners`` gives to other projects.

    Our scheduler runs it whether or not it is enabled.
    """

    run_filter_once_per_request = True

    def filter_all(self, hosts: Iterable[Any], spec: Any) -> Iterable[Any]:
        if utils.request_is_rebuild(spec):
            return hosts
        offered = list(hosts)
        closed = closed_by_owners(spec, offered)
        return [state for state in offered if state.host not in closed]
