"""Keeps this scheduler's record in Watcher, for the doctor and the tenants' API."""

import threading
import time

from nova.scheduler import weights
from oslo_log import log

from watcher_preemptible.clients.calls import API_ERRORS, describe
from watcher_preemptible.records.schedulers import PUBLISH_SECONDS, SchedulerRecord, publish
from watcher_preemptible.scheduler import connection, options
from watcher_preemptible.scheduler.connection import CONF, SECTION

LOG = log.getLogger(__name__)

_FIRST_RETRY_SECONDS = 2
_MULTIPLIER_OF_WEIGHER = {
    "CPUWeigher": "cpu_weight_multiplier",
    "RAMWeigher": "ram_weight_multiplier",
    "DiskWeigher": "disk_weight_multiplier",
    "IoOpsWeigher": "io_ops_weight_multiplier",
    "NumInstancesWeigher": "num_instances_weight_multiplier",
}


def keep_publishing() -> None:
    def publish_for_ever() -> None:
        retry = _FIRST_RETRY_SECONDS
        while True:
            try:
                publish(connection.new_clients().watcher, _record())
            except API_ERRORS as error:
                LOG.warning("Cannot publish the options in Watcher: %s", describe(error))
                time.sleep(retry)
                retry = min(2 * retry, PUBLISH_SECONDS)
            else:
                time.sleep(PUBLISH_SECONDS)

    threading.Thread(target=publish_for_ever, daemon=True).start()


def _record() -> SchedulerRecord:
    return SchedulerRecord(
        host=CONF.host,
        published=time.time(),
        enabled=SECTION.enabled,
        time_limit=SECTION.time_limit,
        rpc_timeout=CONF.long_rpc_timeout,
        removed_options=options.removed_but_written(SECTION),
        multipliers=configured_multipliers(),
        host_subset_size=CONF.filter_scheduler.host_subset_size,
    )


def configured_multipliers() -> dict[str, float] | None:
    """Return those that go by how full a host is, or ``None`` if a site's own weigher may too."""
    section = CONF.filter_scheduler
    weighers = weights.HostWeightHandler().get_matching_classes(section.weight_classes)
    if not all(each.__module__.startswith(f"{weights.__name__}.") for each in weighers):
        return None
    names = (_MULTIPLIER_OF_WEIGHER.get(each.__name__) for each in weighers)
    return {name: section[name] for name in names if name}
