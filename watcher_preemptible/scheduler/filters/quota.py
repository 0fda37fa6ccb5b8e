"""``PreemptibleQuotaFilter``."""

from collections.abc import Iterable
from typing import Any

from nova.scheduler import filters, utils

from watcher_preemptible.scheduler.admission.quota import QuotaAdmission


class PreemptibleQuotaFilter(filters.BaseHostFilter):
    """Makes a stock scheduler refuse what would take a project over one of our limits."""

    run_filter_once_per_request = True

    def __init__(self) -> None:
        self._admission = QuotaAdmission()

    def filter_all(self, hosts: Iterable[Any], spec: Any) -> Iterable[Any]:
        if not utils.request_is_rebuild(spec):
            self._admission.enforce(spec, [spec.instance_uuid])
        return hosts
