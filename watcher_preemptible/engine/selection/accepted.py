"""Takes a set of victims that Nova has accepted, whole or not at all."""

from collections.abc import Sequence
from dataclasses import replace

from watcher_preemptible.engine.candidates import without
from watcher_preemptible.engine.selection.cap import VictimLimits
from watcher_preemptible.engine.selection.select import Selection
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.engine.targets.headroom import Headroom
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud, Instance
from watcher_preemptible.model.request import Request


def first_accepted(
    cloud: Cloud,
    request: Request,
    usage: Usage,
    candidates: Sequence[Instance],
    leaving: Sequence[Instance],
    limits: VictimLimits,
) -> tuple[Targets, Selection]:
    """Return the request as a target, and the first set that can go.

    Nobody in it is spared, since only Nova knows who is needed. For the same reason, a set for
    more servers than still wait is no use.
    """
    staying = without(list(cloud.instances), leaving)
    headroom, fit = Headroom(usage, {}), RequestFit(usage, request)
    over_the_cap: list[Instance] = []
    for each in cloud.accepted or ():
        # One that has left its host, or is leaving, has done its part.
        victims, left = (
            [i for i in some if each.victims.get(i.id) == i.host] for some in (candidates, staying)
        )
        whole = len(victims) == len(left)
        if whole and each.count == request.count and fit.after(victims).met:
            if limits.allow(victims):
                return Targets(headroom, fit), Selection(victims, proven=True)
            over_the_cap = over_the_cap or victims
    # Whatever room Placement has is of no use.
    fit = RequestFit(usage, replace(request, hosts=frozenset()))
    return Targets(headroom, fit), Selection([], True, over_the_cap)
