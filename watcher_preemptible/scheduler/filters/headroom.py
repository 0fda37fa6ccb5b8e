"""``PreemptibleHeadroomFilter``."""

import time
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from nova import exception
from nova.scheduler import filters, utils
from oslo_log import log

from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.engine.targets.admission import (
    eats_headroom,
    guarded_classes,
    pools_without_room,
)
from watcher_preemptible.model.flavor import is_preemptible
from watcher_preemptible.model.request import Operation
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.pools import Policy, Pool
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.scheduler import connection, options, refusals
from watcher_preemptible.scheduler.filters.last_known import FRESH_SECONDS, LastKnown
from watcher_preemptible.scheduler.operation import operation_of

LOG = log.getLogger(__name__)


class PreemptibleHeadroomFilter(filters.BaseHostFilter):
    """Keeps a spot boot or unshelve from eating the headroom of a pool, or of the cloud.

    Where it leaves no host it raises, so that a stock scheduler gives our reason too.
    """

    run_filter_once_per_request = True

    def __init__(self) -> None:
        self._percentages = options.headroom(connection.SECTION)
        self._pools = LastKnown[list[Pool]]("pools", lambda: self._records.pools(time.time()), [])

    def filter_all(self, hosts: Iterable[Any], spec: Any) -> Iterable[Any]:
        if not (hosts and is_preemptible(spec.flavor.extra_specs)):
            return hosts
        pools = self._pools.get()
        guarded = set(self._percentages).union(*map(guarded_classes, pools))
        if not guarded or guarded.isdisjoint(asked := _asked(spec)):
            return hosts
        try:
            summary, places = self._reader.summary()
            why = eats_headroom(summary, asked, self._percentages)
        except CloudUnreadable as error:
            LOG.warning("Spot server %s is refused: %s", spec.instance_uuid, error)
            raise exception.NoValidHost(reason=refusals.SERVICE_FAILED) from None
        if why:
            LOG.info("Spot server %s is refused: %s", spec.instance_uuid, why)
            raise exception.NoValidHost(reason=refusals.NO_ROOM)
        closed: set[str] = set()
        for pool, why in pools_without_room(summary, asked, Policy(pools, places, Parameters())):
            LOG.info("Spot server %s is kept from pool %s: %s", spec.instance_uuid, pool.name, why)
            closed.update(pool.hosts or ())
        if not (kept := [state for state in hosts if state.host not in closed]):
            raise exception.NoValidHost(reason=refusals.NO_ROOM)
        return kept

    @cached_property
    def _records(self) -> ApiRecords:
        clients = connection.new_clients()
        clients.limit_calls(FRESH_SECONDS)  # A Watcher that hangs must not hold up boots.
        return ApiRecords(clients)

    @cached_property
    def _reader(self) -> LiveReader:
        return LiveReader(connection.new_clients(), self._records)


def _asked(spec: Any) -> dict[str, int]:
    """Return what the request adds to the cloud's use. A move adds nothing."""
    counts = {Operation.BOOT: spec.num_instances, Operation.UNSHELVE: 1}
    if (operation := operation_of(spec.instance_uuid, spec)) not in counts:
        return {}
    each = utils.ResourceRequest.from_request_spec(spec).merged_resources()
    return {name: counts[operation] * amount for name, amount in each.items()}
