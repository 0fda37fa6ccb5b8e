"""A fleet file with its names looked up in the cloud."""

import base64
import contextlib
import logging
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json, reading
from watcher_preemptible.common.documents import KeyPath, mistake
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.tenants.fleet.fleet_file import CHEAPEST, Fleet, FleetProvider
from watcher_preemptible.tenants.pricing import sources
from watcher_preemptible.tenants.pricing.catalog import Catalog, read_catalog
from watcher_preemptible.tenants.pricing.price import check_seed
from watcher_preemptible.tenants.pricing.price_file import PriceFile, is_url
from watcher_preemptible.tenants.pricing.table import Quote, quotes

LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Offer:
    """One way to get a server."""

    provider: str
    flavor: str
    zone: str | None
    flavor_id: str
    spot: bool

    def __str__(self) -> str:
        return f"{self.flavor} in {self.zone}" if self.zone else self.flavor


@dataclass(frozen=True)
class Blueprint:
    fleet: Fleet
    offers: Sequence[Offer]
    """In the file's order: every flavor in a zone, then the next zone, then the next provider."""
    request: Json
    """What every request for a server says."""
    costs: Mapping[Offer, float]


class Resolver:
    """A name that the cloud does not know is a mistake in the file."""

    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._fetched: dict[str, list[Quote]] = {}

    def resolve(self, fleet: Fleet) -> Blueprint:
        catalog = read_catalog(self._clients)
        offers = [
            offer
            for index, provider in enumerate(fleet.providers)
            for offer in _offers(fleet, index, provider, catalog)
        ]
        costs = self._costs(fleet, offers, catalog) if fleet.placement == CHEAPEST else {}
        return Blueprint(fleet, offers, self._request(fleet), costs)

    def _request(self, fleet: Fleet) -> Json:
        request: Json = {"imageRef": self._id_of(fleet, ["image"], "image", fleet.image)}
        words = [name.lower() for name in fleet.networks] or ["none"]
        if words in (["none"], ["auto"]):
            request["networks"] = words[0]
        else:
            request["networks"] = [
                {"uuid": self._id_of(fleet, ("networks", index), "network", name)}
                for index, name in enumerate(fleet.networks)
            ]
        if fleet.security_groups:
            request["security_groups"] = [
                {"name": self._id_of(fleet, ("security_groups", index), "security_group", name)}
                for index, name in enumerate(fleet.security_groups)
            ]
        if fleet.key_name:
            pairs = self._clients.nova.listing("/os-keypairs", "keypairs")
            if fleet.key_name not in [each["keypair"]["name"] for each in pairs]:
                raise mistake(fleet.path, ["key_name"], f"no key pair is named {fleet.key_name}")
            request["key_name"] = fleet.key_name
        if fleet.user_data:
            request["user_data"] = base64.b64encode(fleet.user_data).decode()
        return request

    def _id_of(self, fleet: Fleet, keys: KeyPath, kind: str, name_or_id: str) -> str:
        with contextlib.suppress(ValueError):
            return str(uuid.UUID(name_or_id))
        query = {"name": name_or_id}
        with reading("Glance" if kind == "image" else "Neutron"):
            if kind == "security_group":  # Every project has one named default.
                query["project_id"] = self._clients.session.get_project_id() or ""
            if kind == "image":
                service = self._clients.adapter("image", version="2")
            else:
                service = self._clients.adapter("network", version="2")
            path = f"/{kind.replace('_', '-')}s"
            found = service.get(path, params=query, raise_exc=True).json()[f"{kind}s"]
        if len(found) != 1:
            count = "more than one" if found else "no"
            noun = kind.replace("_", " ")
            raise mistake(fleet.path, keys, f"{count} {noun} is named {name_or_id}")
        return str(found[0]["id"])

    def _costs(self, fleet: Fleet, offers: Sequence[Offer], catalog: Catalog) -> dict[Offer, float]:
        table = self._table(str(fleet.prices), catalog)
        costs = {}
        for offer in offers:
            rows = [q for q in table if q.flavor == offer.flavor and offer.zone in (None, q.zone)]
            if not rows:
                raise mistake(fleet.path, ["prices"], f"{fleet.prices} has no price for {offer}")
            costs[offer] = max(quote.effective_cost(fleet.penalty) for quote in rows)
        return costs

    def _table(self, location: str, catalog: Catalog) -> list[Quote]:
        if not is_url(location):
            check_seed(file := PriceFile.load(location), catalog)
            return quotes(file, catalog)
        try:
            self._fetched[location] = sources.fetch_table(location)
        except CloudUnreadable as error:
            if location not in self._fetched:
                raise
            LOG.warning("The last prices stay in use: %s", error)
        return self._fetched[location]


def _offers(fleet: Fleet, index: int, provider: FleetProvider, catalog: Catalog) -> list[Offer]:
    known: dict[str | None, Flavor] = {flavor.name: flavor for flavor in catalog.flavors}
    known |= {flavor.id: flavor for flavor in catalog.flavors}
    for key, names, choices in (
        ("flavors", provider.flavors, known),
        ("zones", provider.zones, catalog.zones),
    ):
        for name in names:
            if name not in choices:
                problem = f"the cloud offers no {key.removesuffix('s')} named {name}"
                raise mistake(fleet.path, ("providers", index, key), problem)
    return [
        Offer(provider.name, flavor.name, zone, str(flavor.id), flavor.preemptible)
        for zone in provider.zones or [None]
        for flavor in (known[name] for name in provider.flavors)
    ]
