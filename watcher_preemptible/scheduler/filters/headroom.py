"""``PreemptibleHeadroomFilter``."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from nova.scheduler import filters, utils
from oslo_log import log

from watcher_preemptible.engine.errors import CloudUnreadable
from watcher_preemptible.engine.flavor import is_preemptible
from watcher_preemptible.engine.stock import Stock
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.scheduler import connection, options
from watcher_preemptible.scheduler.operation import Operation, operation_of

LOG = log.getLogger(__name__)


class PreemptibleHeadroomFilter(filters.BaseHostFilter):
    """Refuses a spot boot or unshelve that would eat the cloud's headroom, on every host."""

    run_filter_once_per_request = True

    def __init__(self) -> None:
        self._percentages = options.headroom(connection.SECTION)

    def filter_all(self, hosts: Iterable[Any], spec: Any) -> Iterable[Any]:
        if self._percentages and (why := self._objection(spec)):
            LOG.info("Spot server %s is refused: %s", spec.instance_uuid, why)
            return []
        return hosts

    def _objection(self, spec: Any) -> str | None:
        if not is_preemptible(spec.flavor.extra_specs):
            return None
        counts = {Operation.BOOT: spec.num_instances, Operation.UNSHELVE: 1}
        if (operation := operation_of(spec.instance_uuid, spec)) not in counts:
            return None
        asked = utils.ResourceRequest.from_request_spec(spec).merged_resources()
        if not (guarded := sorted(asked.keys() & self._percentages.keys())):
            return None
        try:
            stock = Stock(self._reader.read_capacity())
        except CloudUnreadable as error:
            return f"the headroom is unknown: {error}"
        for name in guarded:
            capacity, free = stock.totals(name)
            if (free - counts[operation] * asked[name]) * 100 < self._percentages[name] * capacity:
                return f"less than {float(self._percentages[name]):g}% of {name} would be free"
        return None

    @cached_property
    def _reader(self) -> LiveReader:
        clients = connection.new_clients()
        return LiveReader(clients, ApiRecords(clients))
