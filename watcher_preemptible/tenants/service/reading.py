"""What the API reads of the cloud. Each part is cached apart, so an outage ages only its own."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from cachetools import LRUCache

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.nova import SHOWS_PINNED_ZONE
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.fresh import Fresh
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.model.flavor import SHELVE
from watcher_preemptible.readers.limits import read_limits
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.readers.shelved import to_be_resumed
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.audits import RESUMPTION_STRATEGY, pools_among
from watcher_preemptible.records.history import PreemptionRow, RecentActions, preempted
from watcher_preemptible.records.model import SAME_ORDER_SECONDS, ActionRecord, Stamp
from watcher_preemptible.records.schedulers import running_schedulers
from watcher_preemptible.tenants.pricing.catalog import Catalog, read_catalog
from watcher_preemptible.tenants.pricing.cloudkitty import LiveRates, read_rates
from watcher_preemptible.tenants.pricing.price_file import PriceFile
from watcher_preemptible.tenants.pricing.risk import read_server_hours
from watcher_preemptible.tenants.service.events import events_by_project
from watcher_preemptible.tenants.service.outlook import CloudOutlook
from watcher_preemptible.tenants.service.terms import Guarantees

_DAY = 86400
_CATALOG_READS = 6
"""Flavors and who may use them are read once for that many reads of the servers."""
_Value = TypeVar("_Value")

_BILLING_SECONDS = 2700


@dataclass(frozen=True)
class RecentHistory:
    as_of: float
    since: float
    records: Sequence[ActionRecord]

    @cached_property
    def events(self) -> Mapping[str, list[Json]]:
        return events_by_project(self.records, self.since)

    @cached_property
    def victims(self) -> list[PreemptionRow]:
        return preempted(self.records)


@dataclass(frozen=True)
class Offered:
    as_of: float
    catalog: Catalog
    access: Mapping[str, Collection[str]]
    """The projects that may use each private flavor, by its name."""

    @cached_property
    def _public(self) -> set[str]:
        return {flavor.name for flavor in self.catalog.public}

    def is_open(self, flavor_name: str, project_id: str) -> bool:
        return flavor_name in self._public or project_id in self.access.get(flavor_name, ())


class _KnownRecords(ApiRecords):
    """Spares Watcher a second listing of the actions that were just read."""

    known: Sequence[ActionRecord] = ()

    def actions_since(self, moment: float, stamp: Stamp = "updated_at") -> list[ActionRecord]:
        return [r for r in self.known if (r.updated, r.created)[stamp == "created_at"] >= moment]


class Reads:
    def __init__(self, clients: Clients, options: Any) -> None:
        self._clients = clients
        self.has_prices = bool(options.price_file)
        self.price_file = PriceFile.load(options.price_file) if self.has_prices else PriceFile(0, 0)
        risk, seconds = self.price_file.interruption, options.cache_seconds
        self._window = options.history_days * _DAY
        self._recent = RecentActions(ApiRecords(clients), max(self._window, risk.reach_seconds))
        self._records = _KnownRecords(clients)
        self._reader = LiveReader(clients, self._records)
        self._shelvers = LRUCache[tuple[str, float], Json | None](100_000)
        rates = partial(read_rates, clients, self.price_file.cloudkitty)
        hours = partial(read_server_hours, clients, risk.history_seconds)
        self.history = _unread("history", self._read_history, seconds)
        self.outlook = _unread("servers", self._read_outlook, seconds)
        self.limits = _unread("limits", partial(read_limits, clients), seconds)
        self.offered = _unread("flavors", self._read_offered, _CATALOG_READS * seconds)
        self.rates = _unread("rates", rates if self.has_prices else LiveRates, _BILLING_SECONDS, 5)
        self.hours = _unread("usage", hours, _BILLING_SECONDS, 5)

    def _read_history(self) -> RecentHistory:
        now = time.time()
        return RecentHistory(now, now - self._window, self._recent.read(now))

    def _read_offered(self) -> Offered:
        now, catalog = time.time(), read_catalog(self._clients, self._reader)
        users = self._clients.concurrently(self._clients.nova.projects_with_access, catalog.private)
        return Offered(
            now, catalog, {f.name: u for f, u in zip(catalog.private, users, strict=True)}
        )

    def _read_outlook(self) -> CloudOutlook:
        # The records come first. If they are old, so is the time from which a server is safe.
        if not (history := self.history.get()):
            raise CloudUnreadable("Watcher's actions have not been read yet")
        records, nova, now = self._records, self._clients.nova, history.as_of
        records.known = history.records
        audits, resumption = records.continuous(), records.continuous(RESUMPTION_STRATEGY)
        cloud = self._reader.read()
        # After the others, so that one that is shelved meanwhile is in at least one list.
        offloaded = nova.servers(SHOWS_PINNED_ZONE, status="SHELVED_OFFLOADED")
        on_hosts = (nova.server(each.id) for each in cloud.instances if each.status == "SHELVED")
        shelved = [*offloaded, *filter(None, on_hosts)]
        our_shelves = self._our_shelves(shelved, history.records)
        policy, activity = self._reader.policy(cloud.flavors), self._reader.activity()
        return CloudOutlook(
            as_of=now,
            cloud=cloud,
            guarantees=Guarantees(policy, audits, now),
            claims={c.server_id: c for c in activity.claims() if c.action},
            failed=activity.failed().keys(),
            offloaded=offloaded,
            our_shelves=our_shelves,
            resuming=to_be_resumed(
                shelved, our_shelves, pools_among(resumption, now), policy.places
            ),
            keeps_headroom=bool(running_schedulers(self._clients.watcher, now)),
        )

    def _our_shelves(
        self, servers: Sequence[Server], records: Sequence[ActionRecord]
    ) -> dict[str, ActionRecord]:
        shelves = (r for r in records if r.action == SHELVE and r.done_at)
        latest = {r.server_id: r for r in sorted(shelves, key=lambda r: r.done_at or 0)}
        found: dict[str, ActionRecord] = {}
        for server in servers:
            if record := latest.get(server.id):
                # Its owner may have unshelved it and shelved it again.
                if (key := (server.id, server.updated)) not in self._shelvers:
                    self._shelvers[key] = self._clients.nova.last_action(server.id, SHELVE)
                order = self._shelvers[key]
                if order and order["project_id"] != server.project_id:
                    apart = to_seconds(order["start_time"]) - (record.done_at or 0)
                    if abs(apart) <= SAME_ORDER_SECONDS:
                        found[server.id] = record
        return found


def _unread(
    name: str, read: Callable[[], _Value], seconds: float, patience: float = 15
) -> Fresh[_Value | None]:
    """Return a value that is ``None`` at first. An API that nobody asks reads nothing."""
    return Fresh(name, read, None, seconds, patience)
