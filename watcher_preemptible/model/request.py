"""What one server asks of Placement, and a request for several of them."""

import enum
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.flavor_demand import (
    UNNUMBERED,
    resources_by_group,
    traits_by_group,
    unresolvable,
)

_DEVICE_CLASSES = ("CUSTOM_", "PCI_DEVICE", "PGPU", "VGPU", "FPGA")

AmountsByHost = Mapping[str, Mapping[str, int]]
"""For each host, an amount of each resource class over all of its own providers."""


class Operation(enum.Enum):
    """What Nova wants a host for. The values are its task states meanwhile."""

    BOOT = "scheduling"
    UNSHELVE = "unshelving"
    RESIZE = "resize_prep"
    EVACUATION = "rebuilding"
    MIGRATION = "migrating"

    @classmethod
    def of(cls, task_state: str | None) -> "Operation | None":
        return next((each for each in cls if each.value == task_state), None)


@dataclass(frozen=True, slots=True)
class Traits:
    required: frozenset[str] = frozenset()
    forbidden: frozenset[str] = frozenset()

    @classmethod
    def parse(cls, names: Iterable[str]) -> "Traits":
        """Read Placement's notation, where ``!`` forbids."""
        names = set(names)
        forbidden = {name for name in names if name.startswith("!")}
        return cls(frozenset(names - forbidden), frozenset(name[1:] for name in forbidden))

    def names(self) -> list[str]:
        return sorted(self.required) + sorted(f"!{name}" for name in self.forbidden)

    def allow(self, traits: frozenset[str]) -> bool:
        return self.required <= traits and self.forbidden.isdisjoint(traits)


@dataclass(frozen=True, slots=True)
class Need:
    """An amount of one class, all from one provider that has the given traits."""

    resource_class: str
    amount: int
    traits: Traits = Traits()
    group: str = UNNUMBERED
    """One provider serves all needs of a numbered request group."""


@dataclass(frozen=True, slots=True)
class Demand:
    needs: tuple[Need, ...]
    traits: Traits = Traits()
    """Traits of the providers that serve the unnumbered needs, taken together."""
    isolate: bool = False
    """Whether each numbered group needs a provider of its own."""

    @classmethod
    def of_resources(cls, resources: Mapping[str, int], traits: Iterable[str] = ()) -> "Demand":
        needs = tuple(Need(name, amount) for name, amount in sorted(resources.items()) if amount)
        return cls(needs, Traits.parse(traits))

    @classmethod
    def of_flavor(cls, flavor: Flavor) -> "Demand":
        traits = traits_by_group(flavor)
        needs = tuple(
            Need(name, amount, Traits.parse(traits[group] if group else ()), group)
            for (group, name), amount in sorted(resources_by_group(flavor).items())
        )
        if not needs:
            raise InvalidParameters(f"request_flavor: {flavor.name} asks for no resources")
        isolate = flavor.extra_specs.get("group_policy") == "isolate"
        return cls(needs, Traits.parse(traits[UNNUMBERED]), isolate)

    @classmethod
    def of_returning(cls, flavor: Flavor, held: Mapping[str, int]) -> "Demand":
        """Return what a shelved server will ask for, given the sums that it held.

        Those show a root disk on a volume, and the devices of a PCI alias. The flavor has the
        groups, and leaves out what was held for a dead host or an unconfirmed resize.
        """
        asked = flavor_resources(flavor)
        sums = {name: min(amount, asked.get(name, amount)) for name, amount in held.items()}
        stored = cls.of_flavor(flavor).numbered() if asked else {}
        groups = stored.get("groups", {})
        if unresolvable(flavor):  # Each device is a group, and may come from another provider.
            for name in (n for n in sums if n not in asked and n.startswith(_DEVICE_CLASSES)):
                groups |= {f"_{name}_{n}": {"resources": {name: 1}} for n in range(sums[name])}
        return cls.of_resources(sums, flavor_traits(flavor)).split({**stored, "groups": groups})

    def split(self, stored: Mapping[str, Any]) -> "Demand":
        """Take numbered groups out of its sums. ``stored`` is what :meth:`numbered` returns."""
        needs = [
            Need(name, amount, Traits.parse(group.get("traits", ())), suffix)
            for suffix, group in sorted(stored.get("groups", {}).items())
            for name, amount in sorted(group["resources"].items())
            if amount
        ]
        rest = Counter(self.resources) - Counter(Demand(tuple(needs)).resources)
        isolate = stored.get("isolate", False)
        return replace(self, needs=(*Demand.of_resources(rest).needs, *needs), isolate=isolate)

    def numbered(self) -> dict[str, Any]:
        """Return what its sums and its traits leave out, ready for JSON."""
        groups: dict[str, Any] = {}
        for need in self.needs:
            if need.group:
                new = {"resources": {}, "traits": need.traits.names()}
                groups.setdefault(need.group, new)["resources"][need.resource_class] = need.amount
        return {"groups": groups, "isolate": self.isolate} if groups else {}

    @property
    def required_anywhere(self) -> frozenset[str]:
        return self.traits.required.union(*(need.traits.required for need in self.needs))

    @property
    def resources(self) -> dict[str, int]:
        """The amount of each class, over all groups."""
        totals: dict[str, int] = {}
        for need in self.needs:
            totals[need.resource_class] = totals.get(need.resource_class, 0) + need.amount
        return totals


class Footprint(NamedTuple):
    """What sets a server apart from others with the same allocation."""

    numa_nodes: tuple[int, ...] = ()
    details: Hashable = None


class FitTest(Protocol):
    """What a request needs of a host besides room in Placement: Nova's filters, and NUMA."""

    def accepts(self, host: str, gone: frozenset[str], most: int) -> int:
        """Return how many of its servers a host would take without those, up to ``most``."""

    def footprint(self, host: str, server_id: str) -> Footprint: ...


@dataclass(frozen=True, slots=True)
class Request:
    demand: Demand
    count: int = 1
    hosts: frozenset[str] | None = None
    """The hosts that it may use, or ``None`` for any."""
    max_per_host: int | None = None
    same_host: bool = False
    planned_hosts: frozenset[str] = frozenset()
    """Where room is being made for it already."""
    reserved: AmountsByHost = field(default_factory=dict, hash=False)
    """The room on its hosts that a waiting boot must leave to reservations."""
    fit_test: FitTest | None = None


@dataclass(frozen=True, slots=True)
class AcceptedSet:
    """Victims without whom Nova's filters accept ``count`` servers, as a snapshot has them."""

    victims: Mapping[str, str]
    """The host that each is to leave, by id."""
    count: int = 1

    def stored(self) -> dict[str, Any]:
        return {"victims": dict(self.victims), "count": self.count}


def flavor_resources(flavor: Flavor) -> dict[str, int]:
    """Return what a server of this flavor is allocated, by resource class."""
    totals: dict[str, int] = {}
    for (_group, name), amount in resources_by_group(flavor).items():
        totals[name] = totals.get(name, 0) + amount
    return totals


def flavor_traits(flavor: Flavor) -> list[str]:
    """Return the traits that a flavor requires, and with a leading ``!`` forbids."""
    return traits_by_group(flavor)[UNNUMBERED]
