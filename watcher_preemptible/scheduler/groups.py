"""What a server group allows, counting members that have a claim but no host yet."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from nova import context as nova_context
from nova import objects

from watcher_preemptible.clients import Clients
from watcher_preemptible.model.server_group import AFFINITY, ANTI_AFFINITY
from watcher_preemptible.scheduler.preemption.request import GroupRule


def strict_group_id(spec: Any) -> str | None:
    group = spec.instance_group
    return group.uuid if group and group.policy in (AFFINITY, ANTI_AFFINITY) else None


def partners(spec: Any) -> set[str]:
    """Return the servers by which a request is placed. Taking one would defeat its purpose."""
    hints = ("scheduler_hints" in spec and spec.scheduler_hints) or {}
    named = [*hints.get("same_host", ()), *hints.get("different_host", ())]
    group = spec.instance_group
    return {*named, *((group and "members" in group and group.members) or ())}


def group_rule(
    clients: Clients, spec: Any, servers: Collection[str], host_of_root: Mapping[str, str]
) -> GroupRule:
    if not (group_id := strict_group_id(spec)):
        return GroupRule()
    group = objects.InstanceGroup.get_by_uuid(nova_context.get_admin_context(), group_id)
    members = Counter(
        host_of_root[provider]
        for member in set(group.members).difference(servers)
        for provider in clients.placement.allocations_of(member)
        if provider in host_of_root
    )
    if group.policy == AFFINITY:
        elsewhere = set(host_of_root.values()).difference(members) if members else ()
        return GroupRule(frozenset(elsewhere), same_host=True)
    limit = int(group.rules.get("max_server_per_host", 1))
    # The strategy takes one limit for all hosts, so it gets that of the fullest.
    fullest = max((count for count in members.values() if count < limit), default=0)
    return GroupRule(
        frozenset(h for h, count in members.items() if count >= limit), limit - fullest
    )
