"""Reads what the server groups of shelved servers mean for their return."""

from collections.abc import Collection

from watcher_preemptible.clients import Clients
from watcher_preemptible.model.flavor import SHELVE
from watcher_preemptible.model.server_group import AFFINITY, ANTI_AFFINITY, ServerGroup
from watcher_preemptible.readers.group_members import listings_of
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.activity import Activity


def strict_groups(clients: Clients, shelved_ids: Collection[str]) -> dict[str, ServerGroup]:
    """Return, by the id of any member, the groups whose policy binds those servers."""
    listed = listings_of(clients, shelved_ids)
    strict = [each for each in listed if each["policy"] in (AFFINITY, ANTI_AFFINITY)]
    others = {member for each in strict for member in each["members"]}.difference(shelved_ids)
    shown = filter(None, clients.concurrently(clients.nova.server, others))
    hosts = {server.id: server.host for server in shown if server.host}
    found: dict[str, ServerGroup] = {}
    for each in strict:
        on_hosts = {member: hosts[member] for member in each["members"] if member in hosts}
        most = int(each["rules"].get("max_server_per_host", 1))
        found |= dict.fromkeys(each["members"], ServerGroup(each["policy"], on_hosts, most))
    return found


def still_leaving(
    reader: LiveReader, activity: Activity, group_ids: Collection[str], offloaded: Collection[str]
) -> set[str]:
    """Return those of the groups of which a member has yet to join the ``offloaded`` servers."""
    if not group_ids:
        return set()
    due = [each for each in reader.claims(activity) if each.action]
    # Its applier may have died. Race: or its shelve has ended since those servers were listed.
    ordered = [
        record
        for record in activity.records
        if record.inputs.group_id in group_ids and record.server_id not in offloaded
        if record.action == SHELVE and record.done_at and record.state != "FAILED"
    ]
    shown = reader.clients.concurrently(reader.clients.nova.server, [r.server_id for r in ordered])
    due += [
        record
        for record, server in zip(ordered, shown, strict=True)
        if server and (server.is_shelved or (server.task_state or "").startswith("shelving"))
    ]
    return {key for record in due if (key := record.inputs.group_id) and key in group_ids}
