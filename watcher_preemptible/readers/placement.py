"""Reads capacity, use and allocations from Placement, in few calls."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.placement import Amounts
from watcher_preemptible.model.cloud import Inventory
from watcher_preemptible.readers.cache import ProviderSummary, Remembered
from watcher_preemptible.readers.topology import ProviderRef

Allocations = dict[str, dict[str, Amounts]]
"""Amounts by consumer id, provider name and resource class."""
Summaries = dict[str, ProviderSummary]
"""By provider name."""

# Allocation candidates omit a host that has none of the class left, so these are asked in turn.
USUAL_CLASSES = ("MEMORY_MB", "DISK_GB", "VCPU")


class PlacementReader:
    """Remembers each provider until its generation changes.

    Deleting an allocation leaves the generation as it is, so use is never taken from memory alone.
    """

    def __init__(self, clients: Clients, memory: Remembered) -> None:
        self._api = clients.placement
        self._concurrently = clients.concurrently
        self._memory = memory

    def summaries(self, providers: Sequence[ProviderRef], exact: bool = False) -> Summaries:
        """Return capacity and use. If ``exact``, the inventories are whole."""
        listed: dict[str, Json] = {}
        for resource_class in USUAL_CLASSES:
            if any(provider.uuid not in listed for provider in providers):
                listed.update(self._api.summaries(resource_class))
        summaries = {
            p.name: self._summed_up(p, listed[p.uuid]) for p in providers if p.uuid in listed
        }
        full = [provider for provider in providers if provider.uuid not in listed]
        summaries.update(
            zip((p.name for p in full), self._concurrently(self._full, full), strict=True)
        )
        rough = [provider for provider in providers if exact and not summaries[provider.name].exact]
        for provider, whole in zip(
            rough, self._concurrently(self._api.inventories, [p.uuid for p in rough]), strict=True
        ):
            summary = summaries[provider.name]
            summaries[provider.name] = replace(summary, inventories=whole, exact=True).with_use(
                summary.used
            )
        self._memory.summaries.update({p.uuid: summaries[p.name] for p in providers})
        return summaries

    def allocations(
        self, providers: Sequence[ProviderRef], summaries: Summaries, anew: Collection[str]
    ) -> tuple[Allocations, Summaries]:
        """Return those providers' allocations, and all summaries with the use that they add up to.

        Those of the hosts in ``anew`` are read in any case, and the others if they have changed.
        """
        consumers, stale = {}, []
        for provider in providers:
            generation, known = self._memory.consumers.get(provider.uuid, (None, {}))
            used = summaries[provider.name].used
            same = generation == provider.generation and total_of(known) == used
            if used and (not same or any(host in anew for host in provider.hosts)):
                stale.append(provider)
            else:
                consumers[provider.name] = known if used else {}
        summaries = dict(summaries)
        for provider, found in zip(
            stale,
            self._concurrently(self._api.allocations_on, [p.uuid for p in stale]),
            strict=True,
        ):
            consumers[provider.name] = found
            summaries[provider.name] = summaries[provider.name].with_use(total_of(found))
            self._memory.consumers[provider.uuid] = provider.generation, found
        return by_consumer(consumers), summaries

    def _summed_up(self, provider: ProviderRef, listed: Json) -> ProviderSummary:
        resources = listed["resources"]
        known = self._remembered(provider)
        if not known:
            sizes = {name: each["capacity"] for name, each in resources.items()}
            inventories = {name: Inventory(size, max_unit=size) for name, size in sizes.items()}
            known = ProviderSummary(
                provider.generation, inventories, frozenset(listed["traits"]), exact=False
            )
        used = {name: each["used"] for name, each in resources.items() if each["used"]}
        return known if known.used == used else known.with_use(used)

    def _full(self, provider: ProviderRef) -> ProviderSummary:
        """Read one that Placement's summary leaves out."""
        if known := self._remembered(provider):
            usual = [each for name, each in known.inventories.items() if name in USUAL_CLASSES]
            # If it was just full, any delete would have brought it into the summary.
            if usual and all(each.used == each.capacity for each in usual):
                return known
        else:
            traits = frozenset(self._api.part_of(provider.uuid, "traits"))
            inventories = self._api.inventories(provider.uuid)
            known = ProviderSummary(provider.generation, inventories, traits, exact=True)
        return known.with_use(self._api.part_of(provider.uuid, "usages"))

    def _remembered(self, provider: ProviderRef) -> ProviderSummary | None:
        known = self._memory.summaries.get(provider.uuid)
        return known if known and known.generation == provider.generation else None


def total_of(consumers: Mapping[str, Amounts]) -> Amounts:
    used: dict[str, int] = defaultdict(int)
    for amounts in consumers.values():
        for name, amount in amounts.items():
            used[name] += amount
    return dict(used)


def by_consumer(by_provider: Mapping[str, Mapping[str, Amounts]]) -> Allocations:
    held: Allocations = defaultdict(dict)
    for name, consumers in by_provider.items():
        for consumer, amounts in consumers.items():
            held[consumer][name] = amounts
    return dict(held)
