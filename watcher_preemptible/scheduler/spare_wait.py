"""Lets a migration or an evacuation wait for an operator to release a spare host."""

from nova import rpc
from oslo_log import log

from watcher_preemptible.engine.times import to_text
from watcher_preemptible.scheduler.connection import CONF
from watcher_preemptible.scheduler.waiter import Selections, Waiter

LOG = log.getLogger(__name__)

WAITING = "preemptible.waiting_for_spare"


def wait_for_spare(waiter: Waiter) -> Selections | None:
    """Return where the server goes, or ``None`` at once if no spare could take it."""
    request = waiter.request
    if not (spares := waiter.survey().spares()):
        return None
    waiter.announce(hosts=spares, resources={}, planned_hosts=())
    payload = {
        "resource_id": request.servers[0],
        "project_id": request.spec.project_id,
        "operation": request.operation.value,
        "spares": spares,
        "until": to_text(waiter.deadline),
    }
    LOG.warning("The %(operation)s of %(resource_id)s waits for one of %(spares)s", payload)
    notifier = rpc.LEGACY_NOTIFIER.prepare(publisher_id=f"scheduler.{CONF.host}")
    notifier.warn(request.context, WAITING, payload)
    return waiter.poll(waiter.schedule)
