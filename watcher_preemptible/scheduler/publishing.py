"""Keeps this scheduler's record in Watcher, for the doctor and the tenants' API."""

import threading
import time

from oslo_log import log

from watcher_preemptible.clients.calls import API_ERRORS, describe
from watcher_preemptible.records.schedulers import PUBLISH_SECONDS, SchedulerRecord, publish
from watcher_preemptible.scheduler import connection, options
from watcher_preemptible.scheduler.connection import CONF, SECTION

LOG = log.getLogger(__name__)

_FIRST_RETRY_SECONDS = 2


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
    )
