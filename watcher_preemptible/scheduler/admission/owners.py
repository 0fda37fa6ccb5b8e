"""Keeps on-demand servers off the hosts that other projects own."""

from collections.abc import Iterable
from typing import Any

from watcher_preemptible.model.flavor import is_preemptible
from watcher_preemptible.model.host_owners import OWNERS_KEY, hosts_of_others, owners_by_host


def owners_among(aggregates: Iterable[Any]) -> dict[str, frozenset[str]]:
    """Return the owners of each host, from the aggregates that Nova's scheduler has in memory."""
    owned = (each for each in aggregates if OWNERS_KEY in each.metadata)
    return owners_by_host({"hosts": each.hosts, "metadata": each.metadata} for each in owned)


def closed_by_owners(spec: Any, states: Iterable[Any]) -> frozenset[str]:
    """Return the hosts that a request may not use, of those that have these states."""
    if is_preemptible(spec.flavor.extra_specs):
        return frozenset()
    # Many hosts share each aggregate, and Nova's objects are slow to read.
    aggregates = {id(each): each for state in states for each in state.aggregates}
    return hosts_of_others(spec.project_id, owners_among(aggregates.values()))
