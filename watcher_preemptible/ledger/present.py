"""The cloud as the ledger last saw it. No I/O, so the service's clients use it too."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import takewhile
from typing import Any

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.nova_types import flavor_of
from watcher_preemptible.clients.placement import Amounts
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.ledger.stored_hosts import StoredHosts
from watcher_preemptible.ledger.stored_server import Notes, StoredServer
from watcher_preemptible.model.cloud import SOFT_DELETED
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.readers.observation import Observation
from watcher_preemptible.readers.placement import by_consumer, total_of

# The names of the sources. Some write a document of the same name.
HOSTS = "hosts"
SERVERS = "servers"
ACTIONS = "actions"
AUDITS = "audits"
BOOTS = "boots"
POOLS = "pools"
OWNERS = "owners"
RETENTION = "retention"
FLAVORS = "flavors"


class NotReadYet(CloudUnreadable):
    """The ledger has never read a source. The cause may name a host, so tenants are not told."""


def allocations_document(provider_id: str) -> str:
    return f"allocations:{provider_id}"


@dataclass(frozen=True)
class Present:
    identity: str = ""
    revision: int = 0
    documents: Mapping[str, Any] = field(default_factory=dict)
    servers: Mapping[str, StoredServer] = field(default_factory=dict)
    """By id, those that have not been deleted."""

    @classmethod
    def parse(cls, sent: Json) -> "Present":
        servers = (StoredServer(body, Notes(**notes)) for body, notes in sent["servers"])
        return cls(documents=sent["documents"], servers={s.body["id"]: s for s in servers})

    def to_send(self) -> Json:
        """Return what a ``LedgerReader`` needs."""
        names = (allocations_document(each.uuid) for each in self.hosts.topology.providers)
        return {
            "documents": {name: self.documents.get(name) for name in (HOSTS, *names)},
            "servers": [
                (each.body, _sent(each.notes)) for each in self.servers.values() if each.server.host
            ],
        }

    def document(self, name: str) -> Any:
        if name not in self.documents:
            raise NotReadYet(f"the ledger has not read the {name} yet")
        return self.documents[name]

    @cached_property
    def hosts(self) -> StoredHosts:
        return StoredHosts.parse(self.document(HOSTS))

    def ids_on(self, host: str) -> frozenset[str]:
        return frozenset(self._ids_by_host.get(host, ()))

    def updated_after(self, moment: float) -> set[str]:
        """Return the ids of the servers that Nova has changed since then."""
        return {key for _, key in takewhile(lambda each: each[0] > moment, self._latest_first)}

    # With these two, a round in which nothing has changed need not go through all servers.
    @cached_property
    def _ids_by_host(self) -> Mapping[str | None, list[str]]:
        found = defaultdict(list)
        for server_id, each in self.servers.items():
            found[each.server.host].append(server_id)
        return found

    @cached_property
    def _latest_first(self) -> list[tuple[float, str]]:
        return sorted(((s.server.updated, key) for key, s in self.servers.items()), reverse=True)

    @cached_property
    def under_a_group_rule(self) -> Mapping[str, StoredServer]:
        """By id, the servers whose flavor has a rule for groups."""
        listed = map(flavor_of, self.documents.get(FLAVORS, {}).get("flavors", ()))
        current = {flavor.name: flavor for flavor in listed}

        @cache
        def has_rule(booted_with: Flavor) -> bool:
            return bool(booted_with.with_changes_of(current.get(booted_with.name)).terms.group)

        return {
            server_id: each
            for server_id, each in self.servers.items()
            if has_rule(each.server.flavor) and each.server.status != SOFT_DELETED
        }

    def consumers_of(self, provider_id: str) -> Mapping[str, Amounts] | None:
        """Return what each holds of a provider, or ``None`` if that has not been read yet."""
        return self.documents.get(allocations_document(provider_id))

    @cached_property
    def observation(self) -> Observation:
        topology, summaries, consumers = self.hosts.topology, dict(self.hosts.summaries), {}
        for provider in topology.providers:
            # The allocations follow each server's changes, so they are newer than the summary.
            if (found := self.consumers_of(provider.uuid)) is not None:
                consumers[provider.name] = found
                summaries[provider.name] = summaries[provider.name].with_use(total_of(found))
        servers = [each.server for each in self.servers.values()]
        held = by_consumer(consumers)
        return Observation(topology, servers, held, summaries, frozenset(topology.hosts))


def _sent(notes: Notes) -> Json:
    return {"resumed": notes.resumed, "resized": notes.resized, "group": notes.group}
