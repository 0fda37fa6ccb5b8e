"""Placement. Calls raise ``CloudUnreadable``."""

from typing import Any, TypedDict, cast

from keystoneauth1.adapter import Adapter

from watcher_preemptible.clients.calls import Json, reading, status_of
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.model.cloud import Inventory

VERSION = "1.36"

Amounts = dict[str, int]
"""By resource class."""


class ResourceProvider(TypedDict):
    uuid: str
    name: str
    generation: int
    root_provider_uuid: str


class PlacementApi:
    def __init__(self, endpoint: Adapter) -> None:
        self._endpoint = endpoint

    def get(self, path: str, **query: Any) -> Json:
        with reading("Placement"):
            return cast(Json, self._endpoint.get(path, params=query, raise_exc=True).json())

    def providers(self, **query: Any) -> dict[str, ResourceProvider]:
        listed = self.get("/resource_providers", **query)["resource_providers"]
        return {provider["uuid"]: provider for provider in listed}

    def summaries(self, resource_class: str) -> dict[str, Json]:
        """Return capacity, use and traits of each provider in a tree that has some of it left."""
        found = self.get("/allocation_candidates", resources=f"{resource_class}:1")
        return dict(found["provider_summaries"])

    def part_of(self, provider_id: str, part: str) -> Any:
        """Return a provider's ``traits``, ``usages``, ``aggregates`` or the like."""
        return self.get(f"/resource_providers/{provider_id}/{part}")[part]

    def inventories(self, provider_id: str) -> dict[str, Inventory]:
        return {
            name: Inventory(i["total"], i["max_unit"], i["reserved"], i["allocation_ratio"])
            for name, i in self.part_of(provider_id, "inventories").items()
        }

    def allocations_on(self, provider_id: str) -> dict[str, Amounts]:
        """Return what each consumer holds of a provider."""
        held = self.part_of(provider_id, "allocations")
        return {consumer: entry["resources"] for consumer, entry in held.items()}

    def allocations_on_any(self, provider_id: str) -> dict[str, Amounts]:
        """Do the same for a provider that may have been deleted since it was listed."""
        try:
            return self.allocations_on(provider_id)
        except CloudUnreadable as error:
            if status_of(error.__cause__) == 404:
                return {}
            raise

    def allocations_of(self, consumer_id: str) -> dict[str, Amounts]:
        """Return what a consumer holds of each provider."""
        held = self.get(f"/allocations/{consumer_id}")["allocations"]
        return {provider: entry["resources"] for provider, entry in held.items()}
