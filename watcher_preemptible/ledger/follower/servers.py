"""Follows the servers and their allocations, by what Nova says has changed."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.nova import VERSION
from watcher_preemptible.clients.placement import Amounts
from watcher_preemptible.common.times import OVERLAP_SECONDS, to_text
from watcher_preemptible.ledger import store
from watcher_preemptible.ledger.follower import past
from watcher_preemptible.ledger.follower.groups import note_groups
from watcher_preemptible.ledger.follower.spans import write_down_pending, write_down_unchanged
from watcher_preemptible.ledger.present import HOSTS, allocations_document
from watcher_preemptible.ledger.store import Turn
from watcher_preemptible.ledger.stored_server import Notes, StoredServer
from watcher_preemptible.readers.placement import total_of
from watcher_preemptible.readers.topology import ProviderRef

# Stamps are whole seconds, and a row is saved a moment after its stamp. Now and then a round
# reaches much further back, for clocks that differ by more.
_USUAL_OVERLAP = 5
_LONG_OVERLAP_EVERY = 60
# Nova does not report every change. So each host is listed again within a day, a slice at a time.
_SLICE_SECONDS = 300
_SLICES_A_DAY = 86400 // _SLICE_SECONDS


def follow_servers(clients: Clients, kept_since: float, turn: Turn) -> None:
    """Make one round. The first reads every server, and later ones only what has changed."""
    hosts_as_of = turn.ledger.as_of(HOSTS)  # First: the hosts that follow are at least as new.
    servers = _Round(clients, turn, hosts_as_of)
    if turn.as_of is None:
        servers.read_everything()
    else:
        servers.read_changes(turn.as_of)
    past.fill_from_before_the_start(clients, kept_since, turn)
    write_down_pending(clients, turn)
    past.mark_an_outage(clients, turn)
    note_groups(clients, turn)
    turn.bookmark |= servers.bookmark


class _Round:
    def __init__(self, clients: Clients, turn: Turn, hosts_as_of: float) -> None:
        self._clients, self._nova, self._turn = clients, clients.nova, turn
        self._known, self._hosts_as_of = turn.ledger.present(), hosts_as_of
        #: Nova's answers of this round, by server id.
        self._bodies: dict[str, Json] = {}
        #: Placement's answers of this round, by provider id.
        self._consumers: dict[str, Mapping[str, Amounts]] = {}
        #: What the next round may rely on, once all of this one has succeeded.
        self.bookmark: Json = {}

    def read_everything(self) -> None:
        turn, hosts = self._turn, self._known.hosts
        self._take(self._nova.server_bodies(VERSION))  # Without a filter, a down cell shows.
        self._take(self._nova.server_bodies(status="SOFT_DELETED", soft_deleted="true"))
        self._take(self._nova.server_bodies(status="SHELVED_OFFLOADED"))  # With pinned zones.
        self._read_allocations(p for p in hosts.topology.providers if hosts.summaries[p.name].used)
        migrated = self._nova.migrated_ids()
        past.begin(self._clients, turn, self._bodies.values())
        self._save(missing=(), was_watched=False)
        # That saves a call for each of the many servers that are still as they were launched.
        write_down_unchanged(self._clients, turn, self._bodies.keys() - migrated)
        self.bookmark = dict.fromkeys(("compared", "looked_back", "sliced"), turn.began)

    def read_changes(self, as_of: float) -> None:
        known, turn = self._known, self._turn
        # 1. What Nova says has changed.
        since, has_new_hosts = as_of - _USUAL_OVERLAP, self._hosts_as_of > turn.bookmark["compared"]
        if has_new_hosts and turn.began >= turn.bookmark["looked_back"] + _LONG_OVERLAP_EVERY:
            # Lists leave a down cell out silently. The hosts were read, so all cells answer again.
            since = min(since, turn.bookmark["looked_back"]) - OVERLAP_SECONDS
            self.bookmark["looked_back"] = turn.began
        self._take(self._nova.server_bodies(**{"changes-since": to_text(int(since))}))
        # Nova no longer tells of a change that it told of before, so it may have archived the row.
        missing = known.updated_after(since)

        # 2. The allocations of their hosts, and of those whose use is not what we know.
        touched = {self._host_now(key) for key in self._bodies}
        touched |= {known.servers[k].server.host for k in self._bodies.keys() & known.servers}
        providers = [p for host in touched for p in known.hosts.own_providers.get(host, ())]
        if has_new_hosts:
            providers += filter(self._has_other_use, known.hosts.topology.providers)
            missing |= self._offloaded_and_unlisted()
            self.bookmark["compared"] = self._hosts_as_of
        self._read_allocations(providers)

        # 3. The hosts on which Placement shows what Nova has not reported, and the next slice.
        doubtful = self._surprising_hosts() | self._next_slice()
        for listed in self._clients.concurrently(self._list_host, doubtful):
            self._take(listed)
        self._read_allocations(p for h in doubtful for p in known.hosts.own_providers.get(h, ()))
        missing.update(key for host in doubtful for key in known.ids_on(host))

        # 4. Each server that should have been in one of those lists.
        for listed in self._clients.concurrently(self._look_up, missing - self._bodies.keys()):
            self._take(listed)
        self._save(missing - self._bodies.keys(), was_watched=turn.follows_on)

    def _take(self, bodies: Iterable[Json]) -> None:
        self._bodies.update((body["id"], StoredServer.trimmed(body)) for body in bodies)

    def _list_host(self, host: str) -> list[Json]:
        return self._nova.server_bodies(VERSION, host=host, soft_deleted="true")

    def _look_up(self, server_id: str) -> list[Json]:
        """Return Nova's answer for a server, deleted or not, or nothing if it is archived."""
        listed = self._nova.server_bodies(uuid=server_id, **{"changes-since": to_text(0)})
        # The list is empty for a server in a down cell too, but this call then shows a stub.
        return listed or list(filter(None, [self._nova.show(server_id)]))

    def _read_allocations(self, providers: Iterable[ProviderRef]) -> None:
        ids = list({provider.uuid for provider in providers} - self._consumers.keys())
        found = self._clients.concurrently(self._clients.placement.allocations_on_any, ids)
        self._consumers.update(zip(ids, found, strict=True))

    def _has_other_use(self, provider: ProviderRef) -> bool:
        known = total_of(self._known.consumers_of(provider.uuid) or {})
        return known != self._known.hosts.summaries[provider.name].used

    def _offloaded_and_unlisted(self) -> set[str]:
        """They hold no allocation, so Placement cannot tell that one of them has gone."""
        servers = (each.server for each in self._known.servers.values())
        offloaded = {server.id for server in servers if server.status == "SHELVED_OFFLOADED"}
        return offloaded and offloaded - self._nova.offloaded_ids()

    def _host_now(self, server_id: str) -> str | None:
        stored = StoredServer(self._bodies[server_id])
        return None if stored.ended else stored.server.host

    def _surprising_hosts(self) -> set[str]:
        """Return those where a consumer has come or gone, though Nova has reported nothing."""
        found = set()
        for provider in self._known.hosts.topology.providers:
            if provider.uuid in self._consumers and provider.name in provider.hosts:
                now = self._consumers[provider.uuid].keys()
                before = (self._known.consumers_of(provider.uuid) or {}).keys()
                on_host = self._known.ids_on(provider.name)
                gone, come = (before - now) & on_host, now - before - on_host
                if (gone | come) - self._bodies.keys():
                    found.add(provider.name)
        return found

    def _next_slice(self) -> set[str]:
        bookmark, hosts = self._turn.bookmark, sorted(self._known.hosts.topology.hosts)
        if self._turn.began < bookmark["sliced"] + _SLICE_SECONDS or not hosts:
            return set()
        rest = [host for host in hosts if host > bookmark.get("last_sliced", "")] or hosts
        chosen = rest[: math.ceil(len(hosts) / _SLICES_A_DAY)]
        self.bookmark |= {"sliced": self._turn.began, "last_sliced": chosen[-1]}
        return set(chosen)

    def _save(self, missing: Collection[str], was_watched: bool) -> None:
        known, turn = self._known, self._turn
        documents = {
            allocations_document(provider_id): consumers
            for provider_id, consumers in self._consumers.items()
            if consumers != known.consumers_of(provider_id)
        }
        with turn.ledger.reading() as connection:
            before = store.servers_by_id(connection, self._bodies.keys() - known.servers.keys())
        changed = [self._vanished(known.servers[server_id]) for server_id in missing]
        for server_id, body in self._bodies.items():
            old = known.servers.get(server_id) or before.get(server_id)
            if not old or old.body != body:
                notes = old.notes if old else Notes()
                is_watched = was_watched and notes.was_watched
                new = StoredServer(body, replace(notes, was_watched=is_watched, vanished=None))
                changed.append(new if new.is_pending else StoredServer(body, notes))
        if changed or documents:
            with turn.writing() as connection:
                store.save_documents(connection, documents)
                store.save_servers(connection, changed)

    def _vanished(self, stored: StoredServer) -> StoredServer:
        """It was there at its last change, and at the last comparison with Placement."""
        last_there = max(stored.server.updated, self._turn.bookmark["compared"])
        notes = replace(stored.notes, vanished=[last_there, self._turn.ledger.clock.now()])
        return StoredServer({**stored.body, "metadata": {}}, notes)
