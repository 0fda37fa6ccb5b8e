"""A fleet file with its names looked up in the cloud."""

import base64
import contextlib
import logging
import math
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from keystoneauth1.exceptions import EndpointNotFound

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json, reading
from watcher_preemptible.common.documents import KeyPath, mistake
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.tenants.fleet.fleet_file import CHEAPEST, Fleet, FleetProvider
from watcher_preemptible.tenants.pricing import sources
from watcher_preemptible.tenants.pricing.catalog import Catalog, read_listed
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
        self._fetched: dict[str | None, list[Quote]] = {}

    def resolve(self, fleet: Fleet) -> Blueprint:
        catalog = read_listed(self._clients)
        offers = [
            offer
            for index, provider in enumerate(fleet.providers)
            for offer in _offers(fleet, index, provider, catalog)
        ]
        costs = self._costs(fleet, offers, catalog) if fleet.placement == CHEAPEST else {}
        return Blueprint(fleet, offers, self._request(fleet), costs)

    def _request(self, fleet: Fleet) -> Json:
        request: Json = {"server": self._server(fleet)}
        if name := fleet.server_group:
            groups = self._clients.nova.listing("/os-server-groups", "server_groups")
            found = [group for group in groups if name in (group["id"], group["name"])]
            group = _only_id(fleet, ["server_group"], "server group", name, found)
            request["os:scheduler_hints"] = {"group": group}
        return request

    def _server(self, fleet: Fleet) -> Json:
        request = self._disks(fleet)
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
        if fleet.metadata:
            request["metadata"] = dict(fleet.metadata)
        return request

    def _disks(self, fleet: Fleet) -> Json:
        image = self._id_of(fleet, ["image"], "image", fleet.image)
        if not fleet.volumes:
            return {"imageRef": image}
        root = {"source_type": "image", "uuid": image, "boot_index": 0}
        types = self._volume_types(fleet)
        mappings = []
        for index, volume in enumerate(fleet.volumes):
            mapping: Json = {
                **(root if volume.boot else {"source_type": "blank"}),
                "destination_type": "volume",
                "volume_size": volume.size,
                "delete_on_termination": True,
            }
            if name := volume.type:
                found = [each for each in types if name in (each["id"], each["name"])]
                keys = ("volumes", index, "type")
                mapping["volume_type"] = _only_id(fleet, keys, "volume type", name, found)
            mappings.append(mapping)
        if any(volume.boot for volume in fleet.volumes):
            return {"block_device_mapping_v2": mappings}
        local = {**root, "destination_type": "local"}
        return {"imageRef": image, "block_device_mapping_v2": [local, *mappings]}

    def _volume_types(self, fleet: Fleet) -> list[Json]:
        with reading("Cinder"):
            try:
                cinder = self._clients.adapter("block-storage", version="3")
                return list(cinder.get("/types", raise_exc=True).json()["volume_types"])
            except EndpointNotFound:
                raise mistake(fleet.path, ["volumes"], "the cloud has no volume service") from None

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
        return _only_id(fleet, keys, kind.replace("_", " "), name_or_id, found)

    def _costs(self, fleet: Fleet, offers: Sequence[Offer], catalog: Catalog) -> dict[Offer, float]:
        table = self._table(fleet, catalog)
        costs = {}
        for offer in offers:
            rows = [quote for quote in table if quote.flavor == offer.flavor]
            if not rows:
                source = fleet.prices or "the cloud"
                raise mistake(fleet.path, ["prices"], f"{source} has no price for {offer}")
            here = [q.effective_cost(fleet.penalty) for q in rows if offer.zone in (None, q.zone)]
            # A table leaves out the zones that cannot run a flavor today. They are tried last.
            costs[offer] = max(here, default=math.inf)
        return costs

    def _table(self, fleet: Fleet, catalog: Catalog) -> list[Quote]:
        location = fleet.prices
        if location and not is_url(location):
            check_seed(file := PriceFile.load(location), catalog)
            return quotes(file, catalog)
        try:
            self._fetched[location] = self._fetch(fleet)
        except CloudUnreadable as error:
            if location not in self._fetched:
                raise
            LOG.warning("The last prices stay in use: %s", error)
        return self._fetched[location]

    def _fetch(self, fleet: Fleet) -> list[Quote]:
        if fleet.prices:
            return sources.fetch_table(fleet.prices)
        if (table := sources.catalog_table(self._clients)) is None:
            problem = "is missing; cheapest needs a price file or URL, as the cloud publishes none"
            raise mistake(fleet.path, ["prices"], problem)
        return table


def _only_id(fleet: Fleet, keys: KeyPath, noun: str, name: str, found: Sequence[Json]) -> str:
    if len(found) != 1:
        count = "more than one" if found else "no"
        raise mistake(fleet.path, keys, f"{count} {noun} is named {name}")
    return str(found[0]["id"])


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
