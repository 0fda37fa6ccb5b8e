"""Sets room aside for the requests that came earlier."""

from collections.abc import Sequence

from watcher_preemptible.engine.candidates import in_order_of, without
from watcher_preemptible.engine.gangs import with_their_gangs
from watcher_preemptible.engine.selection.select import Method, select
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.engine.targets.headroom import Headroom
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Instance
from watcher_preemptible.model.request import Request


def reserve(
    waiting: Sequence[Request], candidates: list[Instance], usage: Usage, method: Method
) -> tuple[list[Instance], Usage]:
    """Return the candidates that those requests still need, and the usage once they are served."""
    held: list[Instance] = []
    candidates = [i for i in candidates if i.host in usage.hosts or i.goes_with] if waiting else []
    method = method._replace(lost_work=None)  # It is enough to know how many they take.
    for request in waiting:
        fit = RequestFit(usage, request)
        # Only through a shared pool can a server on another host be of use.
        useful = candidates if fit.pools else [i for i in candidates if i.host in fit.hosts]
        if method.has_groups:
            useful = in_order_of(candidates, with_their_gangs(useful, candidates))
        # Their own audits choose their victims, so most of the work goes to this one's.
        with method.budget.keeping(1 - 1 / (2 * len(waiting))):
            victims = select(useful, Targets(Headroom(usage, {}), fit), method).victims
        if not (fit := fit.after(victims)).met:
            continue
        held += victims
        candidates, usage = without(candidates, victims), usage.after(victims)
        fit.place_all(usage, request.planned_hosts)
    return held, usage
