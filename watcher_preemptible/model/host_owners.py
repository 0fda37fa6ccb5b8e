"""Hosts that belong to projects. Any other project is a guest there, and may run only spot."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from watcher_preemptible.common.text import bare_id

OWNERS_KEY = "lifecycle:owners"

HostOwners = Mapping[str, frozenset[str]]
"""The bare ids of each owned host's projects. A host that is not listed is shared."""


def owners_named_in(value: str) -> list[str]:
    """Return the projects in a value of the key, as they are written."""
    return re.findall(r"""[^\s,;'"\[\]]+""", value)


def owners_by_host(aggregates: Iterable[Mapping[str, Any]]) -> dict[str, frozenset[str]]:
    """Return the owners of each host. A value that names no real project still closes it."""
    owners: dict[str, frozenset[str]] = {}
    for aggregate in aggregates:
        if (value := aggregate["metadata"].get(OWNERS_KEY)) is not None:
            named = frozenset(map(bare_id, owners_named_in(value)))
            owners.update({host: named.union(owners.get(host, ())) for host in aggregate["hosts"]})
    return owners


def is_owner(project_id: str | None, host: str | None, owners: HostOwners) -> bool:
    return host in owners and project_id is not None and bare_id(project_id) in owners[str(host)]


def hosts_of_others(
    project_id: str | None, owners: HostOwners, within: Iterable[str] = ()
) -> frozenset[str]:
    """Return the owned hosts that a project's on-demand servers may not use.

    Room that is made for no particular project must serve anybody, so it lies on shared hosts. But
    if all the hosts ``within`` its reach are owned, it can only be meant for their owners.
    """
    if project_id is not None:
        project = bare_id(project_id)
        return frozenset(host for host, projects in owners.items() if project not in projects)
    reach = set(within)
    return frozenset(owners.keys() - reach if reach <= owners.keys() else owners)
