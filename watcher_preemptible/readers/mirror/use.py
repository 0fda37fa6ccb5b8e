"""The capacity and use of every host, kept up to date at a cost that follows the changes."""

import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from oslo_log import log

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.clock import REAL_CLOCK, Clock
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.model.cloud import Summary
from watcher_preemptible.readers.cache import ProviderSummary, Remembered
from watcher_preemptible.readers.placement import PlacementReader
from watcher_preemptible.readers.topology import ProviderRef, Topology, TopologyReader

LOG = log.getLogger(__name__)

# Nova notes that a server has left its host just before it frees the allocation.
SETTLE_SECONDS = 10
# Nova's records show no consumer that is not a server, and no inventory that it does not own.
REFRESH_SECONDS = 300
# With more hosts than these, a thread follows the changes, so that they do not pile up for a boot.
FEW_HOSTS = 50
_FOLLOW_SECONDS = 30


class NodeState(NamedTuple):
    """What Nova's database says of a compute node."""

    provider_id: str
    host: str
    counts: bool
    """Whether it is enabled and up."""
    mark: Hashable
    """Changes whenever a server comes or goes."""
    is_changing: bool
    """Whether a server is arriving, which Placement shows before the mark does."""


@dataclass(frozen=True)
class _Reading:
    """When a host's providers were read, and since when it has had that mark."""

    at: float
    mark: Hashable
    marked_at: float


class UseMirror:
    """Reads Placement's summary of the whole cloud at first, and again when a provider is new.

    ``node_states`` gives those of some hosts, or of all for ``None``.
    """

    def __init__(
        self,
        clients: Clients,
        node_states: Callable[[Collection[str] | None], Sequence[NodeState]],
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self._clients, self._node_states, self._clock = clients, node_states, clock
        # One reader at a time, or an older answer could replace a newer one.
        self._lock = threading.Lock()
        self._topology: Topology | None = None
        self._known_ids: set[str] = set()
        self._summaries: dict[str, ProviderSummary] = {}
        self._readings: dict[str, _Reading] = {}
        self._is_followed = False

    def read(self, hints: Mapping[str, Json]) -> Summary:
        """Return the enabled, up hosts as they are now. Raises ``CloudUnreadable``.

        ``hints`` are recent summaries by provider id. One that differs has its host read again.
        """
        with self._lock:
            nodes = self._node_states(None)
            ids = {node.provider_id for node in nodes}.union(hints)
            if not (self._topology and ids <= self._known_ids):
                self._adopt(*self._read_whole(nodes))
                self._known_ids |= ids
            if len(nodes) > FEW_HOSTS and not self._is_followed:
                self._is_followed = True
                self._clients.in_background(self._follow_for_ever)
            return self._summary_of(nodes, hints)

    def read_again(self, hosts: Collection[str]) -> Summary:
        """Do the same for only some of the hosts that an earlier read has returned."""
        with self._lock:
            return self._summary_of(self._node_states(hosts), {})

    def _summary_of(self, nodes: Sequence[NodeState], hints: Mapping[str, Json]) -> Summary:
        assert self._topology
        topology = self._topology.of({node.host for node in nodes if node.counts})
        self._catch_up(topology, nodes, hints)
        return topology.summary(self._clock.now(), self._summaries)

    def _read_whole(
        self, nodes: Sequence[NodeState]
    ) -> tuple[Topology, dict[str, ProviderSummary], dict[str, _Reading]]:
        """Read every provider. The nodes must have been read before."""
        now = self._clock.now()
        memory = Remembered(now)
        topology = TopologyReader(self._clients, memory).as_if_all_counted()
        summaries = PlacementReader(self._clients, memory).summaries(topology.providers)
        return topology, summaries, {n.host: _Reading(now, n.mark, 0) for n in nodes}

    def _adopt(
        self, topology: Topology, summaries: dict[str, ProviderSummary], read: dict[str, _Reading]
    ) -> None:
        self._topology, self._summaries, self._readings = topology, summaries, read
        self._known_ids |= {provider.uuid for provider in topology.providers}

    def _catch_up(
        self, topology: Topology, nodes: Sequence[NodeState], hints: Mapping[str, Json]
    ) -> None:
        now, readings = self._clock.now(), {}
        for node in nodes:
            last = self._readings.get(node.host)
            if not last or last.mark != node.mark or node.is_changing:
                readings[node.host] = _Reading(now, node.mark, now)
            elif last.at < max(last.marked_at + SETTLE_SECONDS, now - 2 * REFRESH_SECONDS):
                readings[node.host] = replace(last, at=now)
        stale = [
            provider
            for provider in topology.providers
            if not readings.keys().isdisjoint(provider.hosts)
            or (provider.uuid in hints and self._differs(provider, hints[provider.uuid]))
        ]
        found = self._clients.concurrently(self._read_provider, stale) if stale else []
        self._summaries.update(zip((provider.name for provider in stale), found, strict=True))
        # A host that does not count was not read, and must be when it counts again.
        self._readings.update({host: readings[host] for host in readings.keys() & topology.hosts})

    def _differs(self, provider: ProviderRef, hint: Json) -> bool:
        known = self._summaries[provider.name].inventories
        hinted = {name: (own["capacity"], own["used"]) for name, own in hint["resources"].items()}
        return hinted != {name: (each.capacity, each.used) for name, each in known.items()}

    def _read_provider(self, provider: ProviderRef) -> ProviderSummary:
        placement, known = self._clients.placement, self._summaries[provider.name]
        whole = replace(known, inventories=placement.inventories(provider.uuid), exact=True)
        return whole.with_use(placement.part_of(provider.uuid, "usages"))

    def _follow_for_ever(self) -> None:
        refresh_due = self._clock.every(REFRESH_SECONDS)
        while True:
            self._clock.sleep(_FOLLOW_SECONDS)
            try:
                if refresh_due():
                    # Outside the lock. A host that changes meanwhile has another mark by then.
                    whole = self._read_whole(self._node_states(None))
                    with self._lock:
                        self._adopt(*whole)
                self.read({})
            except CloudUnreadable as error:
                LOG.warning("Cannot read the hosts' resource usage: %s", error)
