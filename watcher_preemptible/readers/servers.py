"""Turns Nova's servers into the engine's instances."""

from collections.abc import Collection, Mapping
from functools import cache

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.model.cloud import UNCONFIRMED, Allocation, Instance, allocation_of
from watcher_preemptible.model.rank import rank_in
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.scope import Scope


def read_servers_on(clients: Clients, hosts: Collection[str]) -> list[Server]:
    lists = clients.concurrently(lambda host: clients.nova.servers(host=host), hosts)
    # One that moves between two calls is listed twice.
    return list({server.id: server for listed in lists for server in listed}.values())


class InstanceBuilder:
    """Protects the servers that must not go, and shares equal flavors and allocations.

    ``protected`` has the reasons that were found elsewhere, and ``group_ids`` the server groups.
    Both are by server id.
    """

    def __init__(
        self,
        policy: Policy,
        scope: Scope,
        protected: Mapping[str, str],
        group_ids: Mapping[str, str] | None = None,
    ) -> None:
        self._group_ids = group_ids or {}
        self._policy = policy
        self._scope = scope
        self._protected = protected
        self._flavor_of, self._has_left_spot = cache(policy.flavor_of), cache(policy.has_left_spot)
        # Mostly nobody is excluded, and asking about each of many servers takes a while.
        scopes = scope, *(pool.scope for pool in policy.pools)
        self._any_excluded = any(any(each.excluded.values()) for each in scopes)
        self._allocations: dict[Allocation, Allocation] = {}

    def build(self, server: Server, held: Mapping[str, Mapping[str, int]]) -> Instance:
        allocation = allocation_of(held, server.host)
        return self.holding(server, self._allocations.setdefault(allocation, allocation))

    def holding(self, server: Server, allocation: Allocation) -> Instance:
        return Instance(
            id=server.id,
            name=server.name,
            host=server.host,
            flavor=self._flavor_of(server.flavor),
            allocation=allocation,
            created=server.created,
            updated=server.updated,
            project_id=server.project_id,
            status=server.status,
            task_state=server.task_state,
            locked=server.locked,
            protected=self._protection(server),
            # A first guess. Only its instance actions tell a resize from a cold migration.
            resized=server.launched if server.status == UNCONFIRMED else None,
            group_id=self._group_ids.get(server.id),
            rank=rank_in(server.metadata) or 0,
            launched=server.launched or None,
        )

    def _protection(self, server: Server) -> str | None:
        if self._has_left_spot(server.flavor):
            return "its flavor is no longer preemptible"
        if not self._any_excluded:
            return self._protected.get(server.id)
        return (
            self._protected.get(server.id)
            or self._scope.protection(server.id, server.project_id, server.metadata)
            or self._policy.exclusion(
                str(server.host), server.id, server.project_id, server.metadata
            )
        )
