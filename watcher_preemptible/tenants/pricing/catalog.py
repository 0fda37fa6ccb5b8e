"""What is on sale: the flavors, and the zones whose hosts can run each."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.nova_types import flavor_of
from watcher_preemptible.engine.offers import hosts_able_to_run
from watcher_preemptible.model.cloud import Summary
from watcher_preemptible.model.flavor import Flavor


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
    zones = clients.nova.listing("/os-availability-zone", "availabilityZoneInfo")
    return catalog_of(list_flavors(clients), (zone["zoneName"] for zone in zones))


def list_flavors(clients: Clients) -> list[Json]:
    return clients.nova.listing("/flavors/detail", "flavors", is_public="none")


def catalog_of(flavors: Iterable[Json], zones: Iterable[str]) -> Catalog:
    public: list[Flavor] = []
    private: list[Flavor] = []
    for each in flavors:
        (public if each["os-flavor-access:is_public"] else private).append(flavor_of(each))
    return Catalog(public, private, sorted(set(zones)))


def with_zones(catalog: Catalog, summary: Summary) -> Catalog:
    """Add where each flavor can run."""
    zone_of = {host.name: host.zone for host in summary.hosts}
    able = hosts_able_to_run(catalog.flavors, summary)
    zones_of = {flavor.name: set(map(zone_of.get, hosts)) for flavor, hosts in able.items()}
    return replace(catalog, zones_of=zones_of)
