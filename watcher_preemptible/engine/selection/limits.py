"""Applies the limits on preemptions to a selection, and serves its request first."""

from watcher_preemptible.engine.candidates import without
from watcher_preemptible.engine.selection.cap import (
    VictimLimits,
    gangs_in_turn,
    with_held_back,
    within_limits,
)
from watcher_preemptible.engine.selection.gang_limits import gangs_within_limits, whole_or_as_needed
from watcher_preemptible.engine.selection.select import Method, Selection, select
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.engine.targets.headroom import Headroom
from watcher_preemptible.model.cloud import Instance


def apply_limits(
    wanted: Selection,
    limits: VictimLimits,
    candidates: list[Instance],
    targets: Targets,
    method: Method,
    due: list[Instance],
) -> Selection:
    """Return a selection that the limits allow.

    If cutting down the wanted victims leaves the request without room, choose others for it.
    """
    hold = gangs_within_limits if method.has_groups else within_limits
    chosen = hold(wanted, limits, candidates, targets, method, due)
    fit, usage = targets.fit, targets.headroom.usage
    if not (fit and chosen.over_the_cap and any(map(limits.cap_on, usage.hosts))):
        return chosen
    if fit.after(chosen.victims).met or not fit.after(wanted.victims).met:
        return chosen

    # The other targets may have used up the limit. If not, the request needs a smaller set.
    names = [method.name] if due or not targets.headroom.met else []
    names += ["fewest"] if method.name != "fewest" else []
    request = Targets(Headroom(usage, {}), fit)
    useful = [each for each in candidates if each.host in usage.hosts or each.goes_with]
    for name in names:
        way = method._replace(name=name)
        own = hold(select(useful, request, way), limits, useful, request, way, [])
        if victims := own.victims:
            # The other targets get what is left of the limits.
            for gang in gangs_in_turn(without(chosen.victims, victims), due):
                victims = [*victims, *gang] if limits.allow([*victims, *gang]) else victims
            victims = whole_or_as_needed(victims, limits, candidates, targets, due)
            # Only ``fewest`` claims to be the smallest.
            proven = own.proven or method.name != "fewest"
            return with_held_back(Selection(victims, proven), wanted, targets, due)
    return chosen
