"""Reads the server groups of the servers that may be moved, with their members' hosts."""

from collections.abc import Collection, Iterable, Mapping

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import ServerGroupListing
from watcher_preemptible.model.server_group import ServerGroup
from watcher_preemptible.records.model import ActionRecord, routes_of


def groups_of_all(
    clients: Clients,
    movers: Collection[str],
    hosts: Mapping[str, str],
    claims: Iterable[ActionRecord],
) -> list[ServerGroup]:
    """``hosts`` has those of the servers that were read already, by id."""
    listed = [
        g for g in clients.nova.server_groups() if any(each in movers for each in g["members"])
    ]
    return _with_hosts(clients, listed, {**hosts, **routes_of(claims)})


def group_of_one(
    clients: Clients, mover: str, hosts: Mapping[str, str], claims: Iterable[ActionRecord]
) -> list[ServerGroup]:
    """Do the same for one server, at a cost that does not grow with the cloud."""
    if not (listed := clients.nova.server_group_of(mover)):
        return []
    of_members = {member: hosts[member] for member in listed["members"] if member in hosts}
    return _with_hosts(clients, [listed], {**of_members, **routes_of(claims)})


def _with_hosts(
    clients: Clients, listed: list[ServerGroupListing], known: Mapping[str, str]
) -> list[ServerGroup]:
    unknown = [member for group in listed for member in group["members"] if member not in known]
    shown = filter(None, clients.concurrently(clients.nova.server, unknown))
    hosts = {**known, **{each.id: each.host for each in shown if each.host}}
    return [
        ServerGroup(
            group["policy"],
            {member: hosts[member] for member in group["members"] if member in hosts},
            int(group["rules"].get("max_server_per_host", 1)),
        )
        for group in listed
    ]
