"""Lets a migration or an evacuation wait for an operator to release a spare host."""

from oslo_log import log

from watcher_preemptible.common.times import to_text
from watcher_preemptible.model.request import Operation
from watcher_preemptible.scheduler.nova_compat import hooks
from watcher_preemptible.scheduler.nova_filters import NovaFilters
from watcher_preemptible.scheduler.preemption.claim import claim
from watcher_preemptible.scheduler.preemption.request import Selections
from watcher_preemptible.scheduler.preemption.waiter import Waiter
from watcher_preemptible.scheduler.preemption.watch import LOOK_SECONDS

LOG = log.getLogger(__name__)

WAITING = "preemptible.waiting_for_spare"


def ask_for_spare(waiter: Waiter, filters: NovaFilters, operation: Operation) -> list[str]:
    """Return the spares that could take the server, and tell the operator if there are any."""
    if spares := filters.spares():
        payload = {
            "resource_id": waiter.request.servers[0],
            "project_id": waiter.request.project_id,
            "operation": operation.name.lower(),
            "spares": spares,
            "until": to_text(waiter.deadline),
        }
        # Before the operator hears of it, so that no spot server takes the released host.
        waiter.announce(usable_hosts=spares, hosts={}, plan=None, notice_ends_at=None)
        LOG.warning("The %(operation)s of %(resource_id)s waits for one of %(spares)s", payload)
        hooks.notify(filters.context, WAITING, payload)
    return spares


def wait_for_spare(waiter: Waiter, spares: list[str]) -> Selections | None:
    """Return where the server goes, or ``None`` at once if there is no spare to wait for."""
    while spares:
        if selections := claim(waiter, anywhere=True):
            return selections
        waiter.sleep(LOOK_SECONDS)
    return None
