"""What a process remembers of the cloud between reads. It only ever proposes victims."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.clients.placement import Amounts
from watcher_preemptible.model.cloud import Inventory

FULL_REFRESH_SECONDS = 3600


@dataclass(frozen=True)
class ProviderSummary:
    """One provider's inventories, with their use, and its traits."""

    generation: int
    inventories: Mapping[str, Inventory]
    traits: frozenset[str]
    exact: bool
    """False while the inventories know only their capacity, and so overstate ``max_unit``."""

    @property
    def used(self) -> Amounts:
        return {name: each.used for name, each in self.inventories.items() if each.used}

    def with_use(self, used: Mapping[str, int]) -> "ProviderSummary":
        inventories = {
            name: Inventory(i.total, i.max_unit, i.reserved, i.allocation_ratio, used.get(name, 0))
            for name, i in self.inventories.items()
        }
        return ProviderSummary(self.generation, inventories, self.traits, self.exact)


@dataclass(frozen=True)
class KnownServers:
    read_at: float = 0
    by_id: Mapping[str, Server] = field(default_factory=dict)
    unmatched: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """For each host that was listed, the ids that only one of Nova and Placement had there."""


@dataclass(frozen=True)
class Renewal:
    """When a server's age began anew, as known at the time of its last launch."""

    launched: float
    resumed: float | None
    resized: float | None


@dataclass
class Remembered:
    """Threads share it without a lock: each value is replaced whole, and is true by itself."""

    began: float
    hypervisors: tuple[object, Mapping[str, Json]] | None = None
    """With the services and providers for which they were listed."""
    zones: tuple[object, Mapping[str, str]] | None = None
    """Each host's, with the aggregates for which they were listed."""
    sharing: Mapping[str, list[str]] | None = None
    """The aggregates of each sharing provider."""
    summaries: dict[str, ProviderSummary] = field(default_factory=dict)
    consumers: dict[str, tuple[int, Mapping[str, Amounts]]] = field(default_factory=dict)
    """Each provider's, with its generation then."""
    inventories: dict[str, tuple[int, Mapping[str, Inventory]]] = field(default_factory=dict)
    """The same."""
    servers: KnownServers = field(default_factory=KnownServers)
    has_wanted_servers: bool = False
    """From the second time on, it pays to read them all, and then to follow their changes."""
    projects: dict[str, tuple[float, bool]] = field(default_factory=dict)
    """Whether each excluded project exists, with the time when Keystone was asked."""
    locks: dict[str, tuple[float, bool]] = field(default_factory=dict)
    """Whether another project has locked each server, with the time of its last change."""
    renewals: dict[str, Renewal] = field(default_factory=dict)


class CloudCache:
    """Forgets everything now and then, since Nova does not report every change."""

    def __init__(self) -> None:
        self._memory: Remembered | None = None

    def at(self, now: float) -> Remembered:
        memory = self._memory
        if not (memory and memory.began <= now < memory.began + FULL_REFRESH_SECONDS):
            memory = self._memory = Remembered(now)
        return memory
