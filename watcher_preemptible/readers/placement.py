"""Reads capacity, use and allocations from Placement, in few calls."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from watcher_preemptible.clients import Clients, Json, concurrently
from watcher_preemptible.engine.cloud import Inventory
from watcher_preemptible.readers.topology import Source

Allocations = dict[str, dict[str, dict[str, int]]]
"""Amounts by consumer id, provider name and resource class."""


@dataclass(frozen=True)
class Supply:
    """One provider's inventories, with their use, and its traits."""

    generation: int
    inventories: Mapping[str, Inventory]
    traits: frozenset[str]
    exact: bool
    """False while the inventories know only their capacity, and so overstate ``max_unit``."""

    def with_use(self, used: Mapping[str, int]) -> "Supply":
        inventories = {
            name: replace(i, used=used.get(name, 0)) for name, i in self.inventories.items()
        }
        return replace(self, inventories=inventories)


class PlacementReader:
    """Remembers each provider until its generation changes.

    Deleting an allocation leaves the generation as it is, so remembered use can be too high,
    never too low. It may show that a target is met, but only :meth:`allocations` chooses victims.
    """

    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._known: dict[str, Supply] = {}

    def survey(self, sources: Sequence[Source], tight: bool = True) -> dict[str, Supply]:
        """Return capacity and an upper bound on use, by provider name.

        Unless the bound must be ``tight``, what is remembered will do.
        """
        summaries: dict[str, Json] = {}
        # Allocation candidates omit a host that has none of the class left.
        for resource_class in ("MEMORY_MB", "DISK_GB", "VCPU"):
            missing = sum(s.uuid not in summaries and not self._remembered(s) for s in sources)
            # For a loose bound, a single provider is cheaper to read by itself.
            if missing > 1 or (tight and (missing or resource_class == "MEMORY_MB")):
                summaries.update(self._summaries(resource_class))
        supplies = {
            source.name: self._summed_up(source, summaries[source.uuid])
            if source.uuid in summaries
            else self._remembered(source)
            for source in sources
        }
        unknown = [source for source in sources if not supplies[source.name]]
        supplies.update(
            zip((s.name for s in unknown), concurrently(self._read, unknown), strict=True)
        )
        return self._remember(sources, {name: each for name, each in supplies.items() if each})

    def exactly(
        self, sources: Sequence[Source], surveyed: Mapping[str, Supply]
    ) -> dict[str, Supply]:
        """Return the surveyed supplies with their whole inventories."""

        def complete(source: Source) -> Supply:
            supply = surveyed[source.name]
            if supply.exact:
                return supply
            used = {name: inventory.used for name, inventory in supply.inventories.items()}
            return replace(supply, inventories=self._inventories(source), exact=True).with_use(used)

        names = [source.name for source in sources]
        return self._remember(
            sources, dict(zip(names, concurrently(complete, sources), strict=True))
        )

    def allocations(
        self, sources: Sequence[Source], supplies: Mapping[str, Supply]
    ) -> tuple[Allocations, dict[str, Supply]]:
        """Return the consumers' allocations, and the supplies with the use that they add up to."""
        held: Allocations = defaultdict(dict)
        fresh = {}

        def consumers_of(source: Source) -> Json:
            """An upper bound of nothing is exact."""
            in_use = any(each.used for each in supplies[source.name].inventories.values())
            return self._get(source, "allocations") if in_use else {}

        for source, consumers in zip(sources, concurrently(consumers_of, sources), strict=True):
            used: Counter[str] = Counter()
            for consumer, entry in consumers.items():
                held[consumer][source.name] = entry["resources"]
                used.update(entry["resources"])
            fresh[source.name] = supplies[source.name].with_use(used)
        return dict(held), self._remember(sources, fresh)

    def _summaries(self, resource_class: str) -> dict[str, Json]:
        found = self._clients.placement_get(
            "/allocation_candidates", resources=f"{resource_class}:1"
        )
        return found["provider_summaries"]

    def _summed_up(self, source: Source, summary: Json) -> Supply:
        resources = summary["resources"]
        known = self._remembered(source)
        if not known:
            sizes = {name: each["capacity"] for name, each in resources.items()}
            inventories = {name: Inventory(size, max_unit=size) for name, size in sizes.items()}
            known = Supply(
                source.generation, inventories, frozenset(summary["traits"]), exact=False
            )
        return known.with_use({name: each["used"] for name, each in resources.items()})

    def _read(self, source: Source) -> Supply:
        traits = frozenset(self._get(source, "traits"))
        supply = Supply(source.generation, self._inventories(source), traits, exact=True)
        return supply.with_use(self._get(source, "usages"))

    def _inventories(self, source: Source) -> dict[str, Inventory]:
        return {
            name: Inventory(
                each["total"], each["max_unit"], each["reserved"], each["allocation_ratio"]
            )
            for name, each in self._get(source, "inventories").items()
        }

    def _get(self, source: Source, part: str) -> Json:
        return self._clients.placement_get(f"/resource_providers/{source.uuid}/{part}")[part]

    def _remembered(self, source: Source) -> Supply | None:
        known = self._known.get(source.uuid)
        return known if known and known.generation == source.generation else None

    def _remember(
        self, sources: Sequence[Source], supplies: dict[str, Supply]
    ) -> dict[str, Supply]:
        self._known.update({source.uuid: supplies[source.name] for source in sources})
        return supplies
