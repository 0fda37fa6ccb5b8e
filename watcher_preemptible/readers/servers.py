"""Turns Nova's servers into the engine's instances."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.model.cloud import Allocation, Instance, allocation_of
from watcher_preemptible.model.flavor import MIGRATE, POLICY, SHELVE, Flavor
from watcher_preemptible.policy.pools import Policy
from watcher_preemptible.policy.scope import Scope


def read_servers_on(clients: Clients, hosts: Collection[str]) -> list[Server]:
    lists = clients.concurrently(lambda host: clients.nova.servers(host=host), hosts)
    # One that moves between two calls is listed twice.
    return list({server.id: server for listed in lists for server in listed}.values())


class InstanceBuilder:
    """Protects the servers that must not go, and shares equal flavors and allocations."""

    def __init__(
        self,
        flavors: Mapping[str, Flavor],
        scope: Scope,
        shunned: Mapping[str, str],
        policy: Policy | None = None,
    ) -> None:
        self._current = flavors
        self._scope = scope
        self._shunned = shunned
        self._policy = policy
        self._binding: dict[Flavor, Flavor] = {}
        self._allocations: dict[Allocation, Allocation] = {}

    def build(self, server: Server, held: Mapping[str, Mapping[str, int]]) -> Instance:
        allocation = allocation_of(held, server.host)
        return self.holding(server, self._allocations.setdefault(allocation, allocation))

    def holding(self, server: Server, allocation: Allocation) -> Instance:
        flavor = self._flavor(server.flavor)
        return Instance(
            id=server.id,
            name=server.name,
            host=server.host,
            flavor=flavor,
            allocation=allocation,
            created=server.created,
            updated=server.updated,
            project_id=server.project_id,
            status=server.status,
            task_state=server.task_state,
            locked=server.locked,
            protected=self._protection(server, flavor),
        )

    def _flavor(self, embedded: Flavor) -> Flavor:
        if embedded not in self._binding:
            flavor, current = embedded, self._current.get(embedded.name)
            # These reach a flavor's older servers, since they only protect.
            if flavor.preemptible and current and current.terms.policy == SHELVE:
                flavor = replace(flavor, extra_specs={**flavor.extra_specs, POLICY: SHELVE})
            if flavor.preemptible and current and current.terms.movable:
                flavor = replace(flavor, extra_specs={**flavor.extra_specs, MIGRATE: "true"})
            self._binding[embedded] = flavor
        return self._binding[embedded]

    def _protection(self, server: Server, flavor: Flavor) -> str | None:
        current = self._current.get(flavor.name)
        if flavor.preemptible and current and not current.preemptible:
            return "its flavor is no longer preemptible"
        if flavor.preemptible and current and POLICY in current.terms.invalid:
            return f"its flavor now has an invalid {POLICY}"
        traits = server.id, server.project_id, server.metadata
        if why := self._shunned.get(server.id) or self._scope.protection(*traits):
            return why
        return self._policy.protection(str(server.host), *traits) if self._policy else None
