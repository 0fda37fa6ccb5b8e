"""What is on sale: the flavors and the zones."""

from collections.abc import Sequence
from dataclasses import dataclass

from watcher_preemptible.clients import Clients
from watcher_preemptible.engine.flavor import Flavor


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
    for each in clients.nova_list("/flavors/detail", "flavors", is_public="none"):
        flavor = Flavor(
            name=each["name"],
            vcpus=each["vcpus"],
            ram=each["ram"],
            disk=each["disk"],
            ephemeral=each["OS-FLV-EXT-DATA:ephemeral"],
            swap=each["swap"],
            extra_specs=each.get("extra_specs", {}),
            id=each["id"],
        )
        (public if each["os-flavor-access:is_public"] else private).append(flavor)
    zones = clients.nova_list("/os-availability-zone", "availabilityZoneInfo")
    return Catalog(public, private, sorted(zone["zoneName"] for zone in zones))
