"""What is on sale: the flavors, and the zones whose hosts can run each."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import flavor_of
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.engine.offers import hosts_able_to_run
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords

LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Catalog:
    public: Sequence[Flavor]
    private: Sequence[Flavor]
    zones: Sequence[str]
    zones_of: Mapping[str, Collection[str | None]] = field(default_factory=dict)
    """By a flavor's name, where that is known."""

    @property
    def flavors(self) -> list[Flavor]:
        return [*self.public, *self.private]

    def offers(self) -> Iterator[tuple[Flavor, str]]:
        for flavor in self.flavors:
            able = self.zones_of.get(flavor.name, self.zones)
            yield from ((flavor, zone) for zone in self.zones if zone in able)


def read_listed(clients: Clients) -> Catalog:
    """Return the flavors and zones that these credentials can see. A member's are enough."""
    public: list[Flavor] = []
    private: list[Flavor] = []
    for each in clients.nova.listing("/flavors/detail", "flavors", is_public="none"):
        (public if each["os-flavor-access:is_public"] else private).append(flavor_of(each))
    listed = clients.nova.listing("/os-availability-zone", "availabilityZoneInfo")
    return Catalog(public, private, sorted(zone["zoneName"] for zone in listed))


def read_catalog(clients: Clients, reader: LiveReader | None = None) -> Catalog:
    """Add where each flavor can run, which only an admin can see."""
    catalog = read_listed(clients)
    try:
        summary, _places = (reader or LiveReader(clients, ApiRecords(clients))).summary()
    except CloudUnreadable as error:
        LOG.warning("Every flavor is listed in every zone: %s", error)
        return catalog
    zone_of = {host.name: host.zone for host in summary.hosts}
    able = hosts_able_to_run(catalog.flavors, summary)
    zones_of = {flavor.name: set(map(zone_of.get, hosts)) for flavor, hosts in able.items()}
    return replace(catalog, zones_of=zones_of)
