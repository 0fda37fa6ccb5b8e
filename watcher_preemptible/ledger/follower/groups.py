"""Notes the Nova server group of each server whose flavor has a rule for groups."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import islice

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.ledger import store
from watcher_preemptible.ledger.store import Turn
from watcher_preemptible.ledger.stored_server import StoredServer

LOG = logging.getLogger(__name__)

# Each costs Nova one or two calls, and a backlog must not keep the next round waiting.
_LOOKUPS_A_ROUND = 50
# A server never changes its group, but Nova does not report that a group was deleted.
_RECHECK_SECONDS = 60
_GROUPS_A_RECHECK = 10


def note_groups(clients: Clients, turn: Turn) -> None:
    """Ask about the servers that are new, and now and then whether a few groups still exist."""
    servers = turn.ledger.present().under_a_group_rule
    members: dict[str, list[str]] = defaultdict(list)
    for server_id, each in servers.items():
        if each.notes.group:
            members[each.notes.group["id"]].append(server_id)
    asked = [members[group_id][0] for group_id in _next_groups(turn, members)]
    # Race: Nova lists a new server a moment before it adds it to its group.
    asked += (key for key, each in servers.items() if each.notes.group is None and each.has_run)

    found: dict[str, Json | None] = {}
    # One answer tells of all the members, so the later ones need no call.
    for server_id in islice((each for each in asked if each not in found), _LOOKUPS_A_ROUND):
        try:
            answers = _look_up(clients, server_id, servers)
        except CloudUnreadable as error:
            # Groups are only shown, so they must not hold up the round, on which bills rest.
            LOG.warning("Cannot follow the server groups: %s", error)
            break
        if (before := servers[server_id].notes.group) and not answers[server_id]:
            # Race: it may be the server that was just deleted. So the others are asked next.
            found |= dict.fromkeys(members[before["id"]])
        found |= answers

    changed = [
        StoredServer(servers[key].body, replace(servers[key].notes, group=group))
        for key, group in found.items()
        if group != servers[key].notes.group
    ]
    if changed:
        with turn.writing() as connection:
            store.save_servers(connection, changed)


def _next_groups(turn: Turn, group_ids: Collection[str]) -> list[str]:
    """Return those whose turn it is to be checked, and move the bookmark past them."""
    bookmark = turn.bookmark
    if not group_ids or turn.began < bookmark.get("groups_checked", 0) + _RECHECK_SECONDS:
        return []
    rest = [each for each in group_ids if each > bookmark.get("last_group", "")] or group_ids
    chosen = sorted(rest)[:_GROUPS_A_RECHECK]
    bookmark |= {"groups_checked": turn.began, "last_group": chosen[-1]}
    return chosen


def _look_up(
    clients: Clients, server_id: str, servers: Mapping[str, StoredServer]
) -> dict[str, Json]:
    """Return the note for a server, and for the other members of its group among those."""
    listed: Json = dict(clients.nova.server_group_of(server_id) or {})
    if not listed:
        return {server_id: {}}
    group = {key: listed[key] for key in ("id", "name", "project_id")}
    return dict.fromkeys({server_id, *(servers.keys() & listed["members"])}, group)
