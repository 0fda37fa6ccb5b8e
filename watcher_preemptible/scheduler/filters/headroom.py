"""``PreemptibleHeadroomFilter``."""

from collections.abc import Iterable
from typing import Any

from nova import exception
from nova.scheduler import filters

from watcher_preemptible.scheduler import refusals
from watcher_preemptible.scheduler.admission.headroom import HeadroomAdmission


class PreemptibleHeadroomFilter(filters.BaseHostFilter):
    """Makes a stock scheduler keep spot servers out of the pools' headroom.

    Where it leaves no host it raises, which alone can carry our reason to the server's owner.
    """

    run_filter_once_per_request = True

    def __init__(self) -> None:
        self._admission = HeadroomAdmission()

    def filter_all(self, hosts: Iterable[Any], spec: Any) -> Iterable[Any]:
        offered = list(hosts)
        closed = self._admission.closed_hosts(spec, {state.host for state in offered})
        kept = [state for state in offered if state.host not in closed]
        if closed and not kept:
            raise exception.NoValidHost(reason=refusals.NO_ROOM)
        return kept
