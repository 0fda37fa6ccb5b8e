"""Puts the other reservations into a cloud, so that a decision leaves them their room."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from watcher_preemptible.engine.targets.admission import Admission
from watcher_preemptible.engine.targets.kept_room import Newcomers, largest_first
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.occurrence import Occurrence, OccurrenceId
from watcher_preemptible.model.request import Request, flavor_resources


def with_earlier_reservations(
    cloud: Cloud, own: Request, ahead: Sequence[Occurrence], everywhere: Usage
) -> Cloud:
    """Return a cloud in which they wait for room where that costs its ``own`` request least."""
    inside = frozenset(host.name for host in cloud.hosts if host.in_scope)
    outside = everywhere.within(everywhere.hosts.keys() - inside)
    beside_own = Usage(cloud).after(each for each in cloud.instances if each.is_going)
    RequestFit(beside_own, own).place_all(beside_own)

    def place(request: Request, count: int, usage: Usage) -> Counter[str]:
        return (
            RequestFit(usage, replace(request, count=count)).place_all(usage)
            if count
            else Counter()
        )

    in_gaps, left = [], {}
    for each in sorted(ahead, key=lambda each: largest_first(each.request)):
        request = each.request
        count = request.count - place(request, request.count, outside).total()
        gaps = place(request, count, beside_own)
        in_gaps += [replace(request, count=n, hosts=frozenset([host])) for host, n in gaps.items()]
        left[each.id] = count - gaps.total()
    anywhere = [
        replace(each.request, count=left[each.id], hosts=hosts)
        for each in ahead
        if left[each.id] and (hosts := inside.intersection(each.request.hosts or ()))
    ]
    return replace(cloud, waiting=[*cloud.waiting, *in_gaps, *anywhere])


def reserved_from_moves(
    cloud: Cloud, admission: Admission, everywhere: Usage, besides: Sequence[OccurrenceId] = ()
) -> dict[str, dict[str, int]]:
    """Return the free room on a cloud's hosts that its movable servers must leave alone."""
    movers = [each.flavor for each in cloud.instances if each.flavor.terms.movable]
    if not (movers and admission.occurrences):
        return {}
    flavors, hosts = set(movers), {host.name for host in cloud.hosts}

    def counts(occurrence: Occurrence) -> bool:
        keeps_out = any(occurrence.keeps_out(each, None, admission.now) for each in flavors)
        return keeps_out and occurrence.id not in besides

    # Nobody knows yet which of them will move, so each counts as the largest.
    sizes = list(map(flavor_resources, flavors))
    largest = {name: max(each.get(name, 0) for each in sizes) for size in sizes for name in size}
    reserved = admission.reserved(
        everywhere, counts, Newcomers(largest, len(movers), offered=hosts)
    )
    return {host: amounts for host, amounts in reserved.items() if host in hosts}
