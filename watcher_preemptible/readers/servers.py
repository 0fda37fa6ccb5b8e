"""Turns Nova's servers and flavors into the engine's instances."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from watcher_preemptible.clients import Clients, Json, concurrently
from watcher_preemptible.engine.cloud import Allocation, Instance, allocation_of
from watcher_preemptible.engine.errors import CloudUnreadable
from watcher_preemptible.engine.flavor import POLICY, SHELVE, Flavor
from watcher_preemptible.engine.times import to_seconds, to_text
from watcher_preemptible.readers.scope import Scope

HOST = "OS-EXT-SRV-ATTR:host"
TASK_STATE = "OS-EXT-STS:task_state"
_SCHEDULING_TASKS = ("scheduling", "unshelving", "resize_prep", "rebuilding")


def read_flavors(clients: Clients) -> dict[str, Flavor]:
    """Return every flavor by name, private ones included."""
    listed = clients.nova_list("/flavors/detail", "flavors", is_public="None")
    return {
        each["name"]: _flavor(each, each["name"], each["OS-FLV-EXT-DATA:ephemeral"], each["id"])
        for each in listed
    }


def read_servers(
    clients: Clients, hosts: Collection[str] | None = None, **query: str
) -> list[Json]:
    """Return the servers of all projects, on those hosts or on any."""

    def listed(**more: str) -> list[Json]:
        return clients.nova_list("/servers/detail", "servers", all_tenants=1, **query, **more)

    pages = [listed()] if hosts is None else concurrently(lambda host: listed(host=host), hosts)
    # One that moves between two calls is listed twice.
    return [whole(server) for server in {s["id"]: s for page in pages for s in page}.values()]


def read_changed_servers(clients: Clients, since: float, also: Collection[str]) -> list[Json]:
    """Return the servers that changed since then, and those with these ids that still exist."""
    changed = read_servers(clients, None, deleted="false", **{"changes-since": to_text(since)})
    others = concurrently(clients.server, set(also).difference(each["id"] for each in changed))
    return changed + [whole(server) for server in others if server]


def whole(server: Json) -> Json:
    """Return the server, unless Nova could show only a part of it."""
    if server["status"] == "UNKNOWN" and "name" not in server:
        raise CloudUnreadable(f"the cell of server {server['id']} is down")
    if HOST not in server or "extra_specs" not in server["flavor"]:
        raise CloudUnreadable("Nova hides servers' hosts or flavors: the admin role is needed")
    return server


def is_waiting(server: Json | None) -> bool:
    """Return whether Nova is still looking for a host for this server."""
    return bool(server and server.get(TASK_STATE) in _SCHEDULING_TASKS)


class InstanceBuilder:
    """Protects the servers that must not go, and shares equal flavors and allocations."""

    def __init__(
        self, flavors: Mapping[str, Flavor], scope: Scope, failed: Iterable[str] = ()
    ) -> None:
        self._current = flavors
        self._scope = scope
        self._failed = set(failed)
        self._embedded: dict[str, Flavor] = {}
        self._allocations: dict[Allocation, Allocation] = {}

    def build(self, server: Json, held: Mapping[str, Mapping[str, int]]) -> Instance:
        flavor = self.flavor_of(server)
        allocation = allocation_of(held, server[HOST])
        return Instance(
            id=server["id"],
            name=server["name"],
            host=server[HOST],
            flavor=flavor,
            allocation=self._allocations.setdefault(allocation, allocation),
            created=to_seconds(server["created"]),
            updated=to_seconds(server["updated"]),
            project_id=server["tenant_id"],
            status=server["status"],
            task_state=server[TASK_STATE],
            locked=server["locked"],
            protected=self._protection(server, flavor),
        )

    def flavor_of(self, server: Json) -> Flavor:
        embedded = server["flavor"]
        key = repr(embedded)
        if key not in self._embedded:
            flavor = _flavor(embedded, embedded["original_name"], embedded["ephemeral"])
            current = self._current.get(flavor.name)
            if flavor.preemptible and current and current.terms.policy == SHELVE:
                flavor = replace(flavor, extra_specs={**flavor.extra_specs, POLICY: SHELVE})
            self._embedded[key] = flavor
        return self._embedded[key]

    def _protection(self, server: Json, flavor: Flavor) -> str | None:
        current = self._current.get(flavor.name)
        if flavor.preemptible and current and not current.preemptible:
            return "its flavor is no longer preemptible"
        if flavor.preemptible and current and POLICY in current.terms.invalid:
            return f"its flavor now has an invalid {POLICY}"
        if server["id"] in self._failed:
            return "its preemption failed in the last hour"
        return self._scope.protection(server)


def _flavor(fields: Json, name: str, ephemeral: int, id_: str | None = None) -> Flavor:
    sizes = fields["vcpus"], fields["ram"], fields["disk"], ephemeral, fields["swap"] or 0
    return Flavor(name, *sizes, extra_specs=fields.get("extra_specs", {}), id=id_)
