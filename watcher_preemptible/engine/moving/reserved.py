"""The room that moves must leave to reservations."""

from collections import Counter
from collections.abc import Sequence

from watcher_preemptible.engine.targets.admission import Admission
from watcher_preemptible.engine.targets.kept_room import Newcomers
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.occurrence import Occurrence, OccurrenceId
from watcher_preemptible.model.request import AmountsByHost, flavor_resources


def reserved_from_moves(
    cloud: Cloud, admission: Admission, everywhere: Usage, besides: Sequence[OccurrenceId] = ()
) -> AmountsByHost:
    """Return the free room on a cloud's hosts that its movable servers must leave alone."""
    movers = [each.flavor for each in cloud.instances if each.flavor.terms.movable]
    if not (movers and admission.occurrences):
        return cloud.reserved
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
    return {
        host: Counter(reserved.get(host, {})) + Counter(cloud.reserved.get(host, {}))
        for host in hosts & {*reserved, *cloud.reserved}
    }
