"""What the routes read of the ledger. No tenant's request waits for the cloud."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from watcher_preemptible.common.fresh import Fresh
from watcher_preemptible.ledger import queries, tables
from watcher_preemptible.ledger.present import (
    ACTIONS,
    AUDITS,
    FLAVORS,
    HOSTS,
    SERVERS,
    NotReadYet,
    Present,
)
from watcher_preemptible.ledger.report.sample import take_sample
from watcher_preemptible.ledger.risk import RiskSample
from watcher_preemptible.ledger.store import Ledger
from watcher_preemptible.model.cloud import SOFT_DELETED, Cloud
from watcher_preemptible.model.host_owners import owners_by_host
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.quota import Limits
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.assembly import ReadSettings
from watcher_preemptible.readers.servers import InstanceBuilder
from watcher_preemptible.readers.shelved import to_be_resumed
from watcher_preemptible.records.activity import Activity
from watcher_preemptible.records.audits import AuditRecord, pools_among, reservations_among
from watcher_preemptible.tenants.pricing.catalog import Catalog, catalog_of
from watcher_preemptible.tenants.pricing.cloudkitty import LiveRates
from watcher_preemptible.tenants.pricing.price_file import PriceFile
from watcher_preemptible.tenants.service import following
from watcher_preemptible.tenants.service.begun import claims_to_show, earliest_orders
from watcher_preemptible.tenants.service.outlook import CloudOutlook
from watcher_preemptible.tenants.service.terms import Guarantees

_DAY = 86400
_VIEWED = (SERVERS, ACTIONS, AUDITS, HOSTS, FLAVORS)
# In a large cloud it takes seconds to work out a new view. Requests get the last one meanwhile.
_PATIENCE_SECONDS = 0.5
_FIRST_PATIENCE_SECONDS = 15


@dataclass(frozen=True)
class CloudView:
    """All that tenants can be shown of one state of the ledger."""

    present: Present
    outlook: CloudOutlook
    listed: Catalog

    def catalog_for(self, project_id: str | None) -> Catalog:
        """Return what a project may use, and in which zones. ``None`` stands for any project."""
        private = [each for each in self.listed.private if self.is_open(each.name, project_id)]
        return replace(self.listed, private=private, zones_of=self.outlook.zones_for(project_id))

    @cached_property
    def limits(self) -> Limits | None:
        stored = self.present.documents.get(following.LIMITS)
        return Limits(**stored) if stored else None

    @cached_property
    def rates(self) -> LiveRates:
        return rates_in(self.present)

    def is_open(self, flavor_name: str, project_id: str | None) -> bool:
        """Return whether a project may use a flavor. ``None`` stands for any project."""
        allowed = self.present.document(FLAVORS)["access"].get(flavor_name)
        return allowed is None or project_id is None or project_id in allowed


class Reads:
    def __init__(self, ledger: Ledger, options: Any, prices: PriceFile | None) -> None:
        self.ledger, self.prices = ledger, prices
        self.history_seconds = options.history_days * _DAY
        self._view = Fresh[CloudView | None]("view", self._read_view, None, 0, _PATIENCE_SECONDS)
        self._times: Mapping[str, float] = {}
        sample = partial(take_sample, ledger, self.price_file.interruption.history_seconds)
        self._sample = Fresh("risk", sample, RiskSample(), options.cache_seconds, _PATIENCE_SECONDS)

    @property
    def price_file(self) -> PriceFile:
        """The operator's, or else one with the default forecast and no prices."""
        return self.prices or PriceFile(0, 0)

    def view(self) -> CloudView:
        """Raises :class:`NotReadYet`."""
        if view := self._view.get():
            return view
        self.ledger.as_of(*_VIEWED)
        if view := self.ledger.clock.wait_until(self._view.get, _FIRST_PATIENCE_SECONDS):
            return view
        raise NotReadYet("the ledger is still being loaded")

    def sample(self) -> RiskSample:
        return self._sample.get()

    def _read_view(self) -> CloudView | None:
        ledger = self.ledger
        # The times first, so that what follows is at least as new as they say.
        times = {name: ledger.as_of(name) for name in _VIEWED}
        present = ledger.present()
        if (last := self._view.value) and last.present is present and times == self._times:
            return last
        listed = catalog_in(present)
        view = CloudView(present, _outlook(ledger, present, listed, times), listed)
        self._times = times
        return view


def catalog_in(present: Present) -> Catalog:
    """Take the zones from the hosts. To list them, Nova would load every service again."""
    zones = filter(None, present.hosts.topology.places.zones.values())
    return catalog_of(present.document(FLAVORS)["flavors"], zones)


def rates_in(present: Present) -> LiveRates:
    stored = present.documents.get(following.RATES)
    return LiveRates.parse(stored) if stored else LiveRates()


def _outlook(
    ledger: Ledger, present: Present, listed: Catalog, times: Mapping[str, float]
) -> CloudOutlook:
    # No notice that is missing here began earlier, and no pool has changed earlier.
    as_of = min(times[SERVERS], times[ACTIONS], times[AUDITS])
    stored = present.document(AUDITS)
    audits = list(map(AuditRecord.parse, stored["rows"]))
    places = present.hosts.topology.places
    policy = Policy(
        pools_among(audits, as_of),
        places,
        flavors={flavor.name: flavor for flavor in listed.flavors},
        unknown_projects=stored["unknown_projects"],
        owners=owners_by_host(places.aggregates),
        reservations=reservations_among(map(AuditRecord.parse, stored["reservations"]), as_of),
        unknown_to_reservations=stored["unknown_to_reservations"],
    )

    settings = ReadSettings()
    with ledger.reading() as connection:
        recent = queries.actions(connection, tables.actions.c.updated >= as_of - settings.reach)
    activity = settings.activity(recent, times[ACTIONS])

    shelved = [each.server for each in present.servers.values() if each.server.is_shelved]
    our_shelves = queries.our_shelves(ledger, present)
    resuming = map(AuditRecord.parse, present.documents.get(following.RESUMPTION, ()))
    return CloudOutlook(
        as_of=as_of,
        cloud=_cloud(present, policy, activity),
        guarantees=Guarantees(policy, audits, as_of),
        claims=claims_to_show(activity, times[SERVERS]),
        earliest_orders=earliest_orders(activity, times[SERVERS]),
        offloaded=[server for server in shelved if not server.host],
        our_shelves=our_shelves,
        resuming=to_be_resumed(shelved, our_shelves, pools_among(resuming, as_of), places),
        keeps_headroom=bool(present.documents.get(following.SCHEDULERS)),
        stored=present.servers,
    )


def _cloud(present: Present, policy: Policy, activity: Activity) -> Cloud:
    """Return the hosts and their servers. Tenants are promised nothing that would need a call."""
    seen, builder, instances = present.observation, InstanceBuilder(policy, Scope(), {}), []
    # Race: an unshelve is noted before Nova gets it. If Nova refuses it, the note is taken back.
    succeeded = [each for each in activity.records if each.state == "SUCCEEDED"]
    resumed = replace(activity, records=succeeded).resumed()
    for server_id, stored in present.servers.items():
        if stored.server.host in seen.topology.hosts and stored.server.status != SOFT_DELETED:
            instance, notes = (
                builder.build(stored.server, seen.held.get(server_id, {})),
                stored.notes,
            )
            if notes.resumed or notes.resized or instance.resized or server_id in resumed:
                last_resumed = max(notes.resumed or 0, resumed.get(server_id, 0)) or None
                # Race: the change that the notes have yet to allow for may be a revert.
                resized = None if stored.is_pending else notes.resized
                instance = replace(instance, resumed=last_resumed, resized=resized)
            instances.append(instance)
    summary = seen.topology.summary(activity.now, seen.summaries)
    return Cloud(activity.now, summary.hosts, instances, summary.providers, policy.flavors)
