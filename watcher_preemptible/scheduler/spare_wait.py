"""Lets a migration or an evacuation wait for an operator to release a spare host."""

from oslo_log import log

from watcher_preemptible.common.times import to_text
from watcher_preemptible.model.request import Operation
from watcher_preemptible.scheduler.nova_compat import hooks
from watcher_preemptible.scheduler.survey import Survey
from watcher_preemptible.scheduler.waiting.request import Selections
from watcher_preemptible.scheduler.waiting.waiter import Waiter

LOG = log.getLogger(__name__)

WAITING = "preemptible.waiting_for_spare"


def wait_for_spare(waiter: Waiter, survey: Survey, operation: Operation) -> Selections | None:
    """Return where the server goes, or ``None`` at once if no spare could take it."""
    request = waiter.request
    if not (spares := survey.spares()):
        return None
    waiter.announce(hosts=spares, resources={}, planned_hosts=())
    payload = {
        "resource_id": request.servers[0],
        "project_id": request.project_id,
        "operation": operation.name.lower(),
        "spares": spares,
        "until": to_text(waiter.deadline),
    }
    LOG.warning("The %(operation)s of %(resource_id)s waits for one of %(spares)s", payload)
    hooks.notify(survey.context, WAITING, payload)
    return waiter.poll(waiter.schedule)
