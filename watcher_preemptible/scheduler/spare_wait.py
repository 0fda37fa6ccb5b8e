"""Lets a migration or an evacuation wait for an operator to release a spare host."""

from oslo_log import log

from watcher_preemptible.common.times import to_text
from watcher_preemptible.model.request import Operation
from watcher_preemptible.scheduler.nova_compat import hooks
from watcher_preemptible.scheduler.nova_filters import NovaFilters
from watcher_preemptible.scheduler.preemption.request import Selections
from watcher_preemptible.scheduler.preemption.waiter import Waiter
from watcher_preemptible.scheduler.preemption.watch import LOOK_SECONDS

LOG = log.getLogger(__name__)

WAITING = "preemptible.waiting_for_spare"


def wait_for_spare(waiter: Waiter, filters: NovaFilters, operation: Operation) -> Selections | None:
    """Return where the server goes, or ``None`` at once if no spare could take it."""
    request = waiter.request
    if not (spares := filters.spares()):
        return None
    waiter.announce(usable_hosts=spares, hosts={}, plan=None, notice_ends_at=None)
    payload = {
        "resource_id": request.servers[0],
        "project_id": request.project_id,
        "operation": operation.name.lower(),
        "spares": spares,
        "until": to_text(waiter.deadline),
    }
    LOG.warning("The %(operation)s of %(resource_id)s waits for one of %(spares)s", payload)
    hooks.notify(filters.context, WAITING, payload)
    while not (selections := waiter.claim(anywhere=True)):
        waiter.sleep(LOOK_SECONDS)
    return selections
