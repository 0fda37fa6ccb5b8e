"""Holds a selection to the limits on preemptions."""

import math
from collections.abc import Callable
from functools import cache

from watcher_preemptible.engine.candidates import without
from watcher_preemptible.engine.selection.select import Method, Selection, select
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.engine.targets.headroom import Headroom
from watcher_preemptible.model.cloud import Cloud, Instance
from watcher_preemptible.model.terms import Terms


def cap_of(cloud: Cloud, terms: Terms) -> int | None:
    caps = [] if terms.max_preemptions is None else [terms.max_preemptions]
    if terms.max_preemptions_per_hour is not None:
        caps.append(max(0, terms.max_preemptions_per_hour - cloud.preemptions_last_hour))
    return min(caps, default=None)


def caps_in(cloud: Cloud, parameters: Terms) -> Callable[[str | None], int | None]:
    """Return the cap of a plan that has a victim on a given host."""
    return cache(lambda host: cap_of(cloud, cloud.terms.get(host, parameters)))


def capped_by_pools(
    wanted: Selection,
    cap_on: Callable[[str | None], int | None],
    candidates: list[Instance],
    targets: Targets,
    method: Method,
    due: list[Instance],
) -> Selection:
    """Hold a plan to the cap of each host on which it has a victim."""

    def cap(instance: Instance) -> float:
        return math.inf if (own := cap_on(instance.host)) is None else own

    chosen = wanted
    while (lowest := min(map(cap, chosen.victims), default=0)) < len(chosen.victims):
        if lowest and not targets.fit:
            chosen = capped(chosen, int(lowest), candidates, targets, method, due)
            break
        # A request is served whole, so it turns to the hosts that allow a plan of this size.
        least = len(chosen.victims) if targets.fit else 1
        candidates, due = ([i for i in some if cap(i) >= least] for some in (candidates, due))
        chosen = select(candidates, targets, method, due)
    if targets.fit and chosen.victims:
        return chosen
    return chosen._replace(over_the_cap=without(wanted.victims, chosen.victims))


def capped(
    wanted: Selection,
    cap: int | None,
    candidates: list[Instance],
    targets: Targets,
    method: Method,
    due: list[Instance],
) -> Selection:
    """Serve the request whole or not at all, then those that are due, then the percentages."""
    if cap is None or len(wanted.victims) <= cap:
        return wanted
    usage = targets.headroom.usage
    request = select(usage.on_hosts(candidates), Targets(Headroom(usage, {}), targets.fit), method)
    first = request.victims if len(request.victims) <= cap else []
    rest = select(candidates, Targets(targets.headroom, None), method, first + without(due, first))
    victims = without(candidates, without(candidates, rest.victims[:cap]))
    proven = wanted.proven and request.proven and rest.proven
    # Serving the request first can meet every target with fewer victims.
    if targets.after(usage.counted_parts(victims)).met and not without(due, victims):
        return Selection(victims, proven)
    held_back = without(wanted.victims, victims)[: len(wanted.victims) - len(victims)]
    return Selection(victims, proven, held_back)
