"""Keeps this scheduler's options in Watcher, for the doctor and the other readers of a policy."""

import threading
import time

from oslo_log import log

from watcher_preemptible.clients.calls import API_ERRORS, describe
from watcher_preemptible.records.schedulers import PUBLISH_SECONDS, SchedulerOptions, publish
from watcher_preemptible.scheduler import connection, options
from watcher_preemptible.scheduler.connection import CONF, SECTION

LOG = log.getLogger(__name__)

_FIRST_RETRY_SECONDS = 2


def keep_publishing() -> None:
    def publish_for_ever() -> None:
        retry = _FIRST_RETRY_SECONDS
        while True:
            try:
                publish(connection.new_clients().watcher, _options())
            except API_ERRORS as error:
                LOG.warning("Cannot publish the options in Watcher: %s", describe(error))
                time.sleep(retry)
                retry = min(2 * retry, PUBLISH_SECONDS)
            else:
                time.sleep(PUBLISH_SECONDS)

    threading.Thread(target=publish_for_ever, daemon=True).start()


def _options() -> SchedulerOptions:
    written = {name: SECTION[name] for name in options.written(CONF)}
    headroom = None
    if "PreemptibleHeadroomFilter" in CONF.filter_scheduler.enabled_filters:
        headroom = {name: float(share) for name, share in options.headroom(SECTION).items()}
    waiting = SECTION.enabled, SECTION.time_limit, SECTION.audit_template
    return SchedulerOptions(CONF.host, time.time(), *waiting, written, headroom)
