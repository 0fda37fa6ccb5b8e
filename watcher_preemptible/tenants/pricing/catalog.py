"""What is on sale: the flavors and the zones."""

from collections.abc import Sequence
from dataclasses import dataclass

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import flavor_of
from watcher_preemptible.model.flavor import Flavor


@dataclass(frozen=True)
class Catalog:
    public: Sequence[Flavor]
    private: Sequence[Flavor]
    zones: Sequence[str]

    @property
    def flavors(self) -> list[Flavor]:
        return [*self.public, *self.private]


def read_catalog(clients: Clients) -> Catalog:
    """Return what these credentials can see. A member's are enough."""
    public: list[Flavor] = []
    private: list[Flavor] = []
    for each in clients.nova.listing("/flavors/detail", "flavors", is_public="none"):
        (public if each["os-flavor-access:is_public"] else private).append(flavor_of(each))
    zones = clients.nova.listing("/os-availability-zone", "availabilityZoneInfo")
    return Catalog(public, private, sorted(zone["zoneName"] for zone in zones))
