"""Turns an entry's scope into Watcher's, once the cloud has confirmed each name in it."""

import uuid
from functools import cached_property

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.ops.audit_file.entries import Entry
from watcher_preemptible.ops.projects import Projects

# Watcher's name for each kind, and the key that names one of the kind.
_RULES = {
    "aggregates": ("host_aggregates", "name"),
    "zones": ("availability_zones", "name"),
    "hosts": ("compute_nodes", "name"),
    "projects": ("projects", "uuid"),
    "servers": ("instances", "uuid"),
}


class Scopes:
    """A misspelt exclusion would protect nothing, so every name must exist."""

    def __init__(self, clients: Clients) -> None:
        self._clients, self._projects = clients, Projects(clients)

    def of(self, entry: Entry) -> list[Json]:
        rules = [self._rule(entry, names, kind) for kind, names in entry.included.items()]
        if entry.excluded:
            excluded = entry.excluded.items()
            rules.append({"exclude": [self._rule(entry, n, "exclude", k) for k, n in excluded]})
        return [{"compute": rules}] if rules else []

    def _rule(self, entry: Entry, names: list[str], *keys: str) -> Json:
        rule, key = _RULES[keys[-1]]
        try:
            values = {self._resolved(keys[-1], name) for name in names}
        except LookupError as error:
            raise entry.mistake(str(error), "scope", *keys) from None
        return {rule: [{key: value} for value in sorted(values)]}

    def _resolved(self, kind: str, name: str) -> str:
        if kind == "projects":
            return self._projects.id_of(name)
        if kind == "servers":
            return self._server_id(name)
        if name not in self._in_nova[kind]:
            raise LookupError(f"Nova has no {kind.removesuffix('s')} named {name}")
        return name

    def _server_id(self, text: str) -> str:
        try:
            server_id = str(uuid.UUID(text))
        except ValueError:
            raise LookupError(f"{text} is not the id of a server") from None
        # Nova shows a server by its id even if it is shelved or soft-deleted. Lists can hide those.
        if not self._clients.nova.show(server_id):
            raise LookupError(
                f"Nova has no server with the id {text}; "
                "correct the id, or remove it if the server is gone"
            )
        return server_id

    @cached_property
    def _in_nova(self) -> dict[str, set[str]]:
        aggregates = self._clients.nova.listing("/os-aggregates", "aggregates")
        services = self._clients.nova.listing("/os-services", "services", binary="nova-compute")
        return {
            "aggregates": {aggregate["name"] for aggregate in aggregates},
            "zones": {aggregate["availability_zone"] for aggregate in aggregates}
            | {service.get("zone") for service in services},
            "hosts": {service["host"] for service in services},
        }
