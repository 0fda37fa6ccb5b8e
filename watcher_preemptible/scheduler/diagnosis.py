"""Tells a lack of room for a spot server from the failures that no free room would cure."""

import threading
from typing import Any

from cachetools import TTLCache
from nova import exception
from oslo_log import log

from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.scheduler import connection, refusals
from watcher_preemptible.scheduler.mirrors import Mirrors
from watcher_preemptible.scheduler.nova_filters import NovaFilters

LOG = log.getLogger(__name__)

_CALL_SECONDS = 10
# On a full cloud, tenants try the same boots over and over.
_REMEMBERED_SECONDS = 60
_MOST_REMEMBERED = 1024


class Diagnosis:
    def __init__(self, host_manager: Any, mirrors: Mirrors) -> None:
        self._host_manager, self._mirrors = host_manager, mirrors
        self._could_fit = TTLCache[str, bool](_MOST_REMEMBERED, _REMEMBERED_SECONDS)
        self._lock = threading.Lock()

    def other_cause(self, context: Any, spec: Any) -> str | None:
        """Return why a request found no host, or ``None`` if it only lacks room."""
        clients = connection.new_clients()
        clients.limit_calls(_CALL_SECONDS)
        try:
            filters = NovaFilters(self._host_manager, clients, context, spec)
            # To Nova, a Placement that fails looks like one without candidates.
            if not filters.is_understood():
                return refusals.NEVER_FITS
        except exception.RequestFilterFailed as error:
            return str(error.message)
        except exception.NoValidHost:  # It names a host that does not exist.
            return refusals.NEVER_FITS
        except CloudUnreadable as error:
            LOG.warning("No host for server %s: %s", spec.instance_uuid, error)
            return refusals.SERVICE_FAILED
        try:
            return None if self._fits_an_empty_host(filters, spec) else refusals.NEVER_FITS
        except CloudUnreadable as error:
            LOG.warning(
                "Cannot check whether server %s fits an empty host; assuming that it does: %s",
                spec.instance_uuid,
                error,
            )
            return None

    def _fits_an_empty_host(self, filters: NovaFilters, spec: Any) -> bool:
        with self._lock:
            if filters.likeness in self._could_fit:
                return True
        if fits := filters.fits_an_empty_host(self._mirrors.of(spec).read(max_age=0)):
            with self._lock:
                self._could_fit[filters.likeness] = True
        return fits
