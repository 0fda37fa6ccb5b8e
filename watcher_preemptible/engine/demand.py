"""What one server asks of Placement, and a request for several of them."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from watcher_preemptible.engine.errors import InvalidParameters
from watcher_preemptible.engine.flavor import Flavor

_GROUPED_SPEC = re.compile(r"(resources|trait)([\w-]{0,64}):(.+)")
_HYPERTHREADING = "HW_CPU_HYPERTHREADING"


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


@dataclass(frozen=True, slots=True)
class Demand:
    needs: tuple[Need, ...]
    traits: Traits = Traits()
    """Traits of the providers that serve the needs, taken together."""

    @classmethod
    def of_resources(cls, resources: Mapping[str, int], traits: Iterable[str] = ()) -> "Demand":
        needs = tuple(Need(name, amount) for name, amount in sorted(resources.items()) if amount)
        return cls(needs, Traits.parse(traits))

    @classmethod
    def of_flavor(cls, flavor: Flavor) -> "Demand":
        asked, traits = _groups(flavor)
        needs: dict[str, Need] = {}
        for (group, name), amount in sorted(asked.items()):
            if name in needs:
                # Which providers would serve which group is Placement's choice, not ours.
                raise InvalidParameters(
                    f"request_flavor: {flavor.name} asks for {name} in several groups, "
                    "which is not supported"
                )
            needs[name] = Need(name, amount, Traits.parse(traits.get(group, ()) if group else ()))
        if not needs:
            raise InvalidParameters(f"request_flavor: {flavor.name} asks for no resources")
        return cls(tuple(needs.values()), Traits.parse(traits[""]))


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


def flavor_resources(flavor: Flavor) -> dict[str, int]:
    """Return what a server of this flavor is allocated, by resource class."""
    totals: dict[str, int] = {}
    for (_group, name), amount in _groups(flavor)[0].items():
        totals[name] = totals.get(name, 0) + amount
    return totals


def flavor_traits(flavor: Flavor) -> list[str]:
    """Return the traits that a flavor requires, and with a leading ``!`` forbids."""
    return _groups(flavor)[1][""]


def _groups(flavor: Flavor) -> tuple[dict[tuple[str, str], int], dict[str, list[str]]]:
    """Return amounts by request group and class, and traits by group, as Nova derives them."""
    asked: dict[tuple[str, str], int] = {}
    traits: dict[str, list[str]] = {"": []}
    for key, value in flavor.extra_specs.items():
        if not (match := _GROUPED_SPEC.fullmatch(key)):
            continue
        kind, group, name = match.groups()
        # Nova ignores the values that it cannot read, too.
        if kind == "resources" and re.fullmatch(r"\s*[0-9]{1,15}\s*", value):
            asked[group, name] = int(value)
        elif kind == "trait" and value in ("required", "forbidden"):
            traits.setdefault(group, []).append(name if value == "required" else f"!{name}")
    asked.update({("", name): amount for name, amount in _pinned_cpus(flavor).items()})
    thread_policy = flavor.extra_specs.get("hw:cpu_thread_policy")
    if thread_policy in ("require", "isolate"):
        traits[""].append(_HYPERTHREADING if thread_policy == "require" else f"!{_HYPERTHREADING}")

    named = {name for _group, name in asked}
    if named.isdisjoint(("VCPU", "PCPU")):
        asked["", "VCPU"] = flavor.vcpus
    if "MEMORY_MB" not in named:
        asked["", "MEMORY_MB"] = flavor.ram
    if "DISK_GB" not in named:
        asked["", "DISK_GB"] = flavor.disk + flavor.ephemeral + math.ceil(flavor.swap / 1024)
    return {key: amount for key, amount in asked.items() if amount}, traits


def _pinned_cpus(flavor: Flavor) -> dict[str, int]:
    specs = flavor.extra_specs
    policy = specs.get("hw:cpu_policy")
    if policy == "dedicated":
        pinned = flavor.vcpus
    elif policy == "mixed":
        mask = specs.get("hw:cpu_dedicated_mask") or specs.get("hw:cpu_realtime_mask", "")
        pinned = _cpus_in_mask(mask, flavor.vcpus)
    else:
        return {}
    emulator = specs.get("hw:emulator_threads_policy") == "isolate"
    return {"VCPU": flavor.vcpus - pinned, "PCPU": pinned + emulator}


def _cpus_in_mask(mask: str, vcpus: int) -> int:
    """Count the CPUs in a mask like ``0-3,^2``. One that starts by excluding starts from all."""
    included = set(range(vcpus)) if mask.strip().startswith("^") else set()
    excluded: set[int] = set()
    for negated, first, last in re.findall(r"(\^?)\s*(\d+)(?:\s*-\s*(\d+))?", mask):
        cpus = range(int(first), min(int(last or first) + 1, vcpus))
        (excluded if negated else included).update(cpus)
    return len(included - excluded)
