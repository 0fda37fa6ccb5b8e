"""``PreemptibleHeadroomFilter``."""

from collections.abc import Iterable
from typing import Any

from nova import exception
from nova.scheduler import filters

from watcher_preemptible.model.flavor import is_preemptible
from watcher_preemptible.scheduler import refusals
from watcher_preemptible.scheduler.admission.headroom import HeadroomAdmission


class PreemptibleHeadroomFilter(filters.BaseHostFilter):
    """Makes a stock scheduler keep servers out of the pools' headroom and reservations' room.

    Where it leaves no host it raises, which alone can carry our reason to the server's owner.
    """

    run_filter_once_per_request = True

    def __init__(self) -> None:
        self._admission = HeadroomAdmission()

    def filter_all(self, hosts: Iterable[Any], spec: Any) -> Iterable[Any]:
        offered = list(hosts)
        # Nothing here stops Nova from putting all of a request's servers on one host.
        closed = self._admission.limits(spec, offered)
        kept = [state for state in offered if state.host not in closed]
        if closed and not kept and is_preemptible(spec.flavor.extra_specs):
            raise exception.NoValidHost(reason=refusals.NO_ROOM)
        return kept
