"""What each host's tree of providers offers in all, whatever is in use."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.readers.placement import USUAL_CLASSES
from watcher_preemptible.readers.topology import SHARES


@dataclass(frozen=True)
class Provision:
    """Of one provider, or of several together."""

    capacity: Mapping[str, int]
    traits: frozenset[str]

    @classmethod
    def total(cls, provisions: Iterable["Provision"]) -> "Provision":
        capacity: Counter[str] = Counter()
        traits: set[str] = set()
        for provision in provisions:
            capacity.update(provision.capacity)
            traits |= provision.traits
        return cls(capacity, frozenset(traits))


@dataclass(frozen=True)
class Capacities:
    """Everything is by the id of a provider."""

    provisions: Mapping[str, Provision] = field(default_factory=dict)
    generations: Mapping[str, int] = field(default_factory=dict)
    roots: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def trees(self) -> Mapping[str, Provision]:
        members = defaultdict(list)
        for key, provision in self.provisions.items():
            members[self.roots[key]].append(provision)
        return {root: Provision.total(provisions) for root, provisions in members.items()}

    @cached_property
    def shared(self) -> Provision:
        return Provision.total(each for each in self.provisions.values() if SHARES in each.traits)

    def refreshed(self, clients: Clients) -> "Capacities":
        """Read again the providers whose generation has changed."""
        placement = clients.placement

        def provision_of(key: str) -> Provision:
            sizes = {name: each.capacity for name, each in placement.inventories(key).items()}
            return Provision(sizes, frozenset(placement.part_of(key, "traits")))

        # First, so that a change during the other reads is noticed next time.
        providers = placement.providers()
        generations = {key: each["generation"] for key, each in providers.items()}
        known = {k: self.provisions[k] for k, _ in generations.items() & self.generations.items()}
        for resource_class in USUAL_CLASSES:
            if len(known) < len(providers):
                listed = placement.summaries(resource_class)
                known |= {key: _summed_up(listed[key]) for key in listed.keys() & providers.keys()}
        others = [key for key in providers if key not in known]
        known.update(zip(others, clients.concurrently(provision_of, others), strict=True))
        roots = {key: each["root_provider_uuid"] for key, each in providers.items()}
        return Capacities(known, generations, roots)


def _summed_up(summary: Json) -> Provision:
    sizes = {name: each["capacity"] for name, each in summary["resources"].items()}
    return Provision(sizes, frozenset(summary["traits"]))
