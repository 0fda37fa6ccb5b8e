"""One host as Nova's filters would see it without some of its servers."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import combinations, islice, product
from typing import Any

from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import flavor_resources
from watcher_preemptible.scheduler.filters.cpu_usage import wanted_cpu_time
from watcher_preemptible.scheduler.nova_compat import host_states
from watcher_preemptible.scheduler.waiting.request import Serving

# The most ways to choose among a host's free PCI devices that are tried.
MAX_CANDIDATES = 64


class NovaTrial:
    """``passes`` runs the filters on a state, for a request spec and a server's number in it."""

    def __init__(
        self,
        state: Any,
        spec: Any,
        servers: Sequence[str],
        flavors: Mapping[str, Flavor],
        serving: Serving,
        passes: Callable[[Any, Any, int], bool],
    ) -> None:
        self._state, self._spec, self._servers = state, spec, servers
        self._flavors, self._serving, self._passes = flavors, serving, passes

    def accepts(self, gone: Collection[str], most: int) -> int:
        state = without(self._state, gone, self._flavors)
        for server in filter(None, map(self._fitted.get, gone)):
            host_states.unfit(state, server)
        spec = self._spec.obj_clone() if most > 1 else self._spec  # Placing a server changes it.
        for number, server_id in enumerate(self._servers[:most]):
            spec.instance_uuid = server_id
            state.allocation_candidates = list(self._candidates(state))
            if not (state.allocation_candidates and self._passes(state, spec, number)):
                return number
            if number + 1 < most:
                host_states.consume(state, spec, server_id)
                state.cpu_time_change += wanted_cpu_time(spec)
        return most

    def has(self, server_id: str) -> bool:
        return server_id in self._fitted or not needs_fitting(self._spec)

    def nodes_of(self, server_id: str) -> tuple[int, ...]:
        return tuple(cell.id for cell in self._cells(server_id))

    def footprint(self, server_id: str) -> Hashable:
        cells = tuple((cell.id, cell.pagesize, cell.memory) for cell in self._cells(server_id))
        devices = self._fitted[server_id].pci_devices if server_id in self._fitted else ()
        flavor = self._flavors.get(server_id)
        return cells, tuple(d.parent_addr or d.address for d in devices), flavor and flavor.cpu_time

    def _cells(self, server_id: str) -> list[Any]:
        topology = server_id in self._fitted and self._fitted[server_id].numa_topology
        return list(topology.cells) if topology else []

    @cached_property
    def _fitted(self) -> dict[str, Any]:
        # After the state: a server that is still here then cannot be freed twice.
        return host_states.fitted_servers(self._state) if needs_fitting(self._spec) else {}

    def _candidates(self, state: Any) -> Iterator[dict[str, Any]]:
        """Do Placement's part for the PCI devices that it tracks. No filter reads the rest."""
        ways = []
        for request in pci_requests(self._spec):
            if groups := [name for name in self._serving if name.startswith(request.request_id)]:
                free = host_states.free_devices(state, self._serving[groups[0]], len(groups))
                chosen = dict.fromkeys(islice(combinations(free, len(groups)), MAX_CANDIDATES**2))
                ways.append([list(zip(groups, each, strict=True)) for each in chosen])
        for way in islice(product(*ways), MAX_CANDIDATES):
            mappings = {group: [provider] for pairs in way for group, provider in pairs}
            yield {"allocations": {}, "mappings": mappings}


def pci_requests(spec: Any) -> list[Any]:
    return list(spec.pci_requests.requests) if spec.pci_requests else []


def needs_fitting(spec: Any) -> bool:
    """Whether it matters where on a host the victims are."""
    return bool(spec.numa_topology or pci_requests(spec))


def without(state: Any, gone: Collection[str], flavors: Mapping[str, Flavor]) -> Any:
    """Return a copy of a host's state that no longer counts those servers."""
    here = [flavors[each] for each in gone if each in flavors and each in state.instances]
    other = host_states.copy_without(state, gone, here)
    other.cpu_time_change = -sum(map(_shared_cpu_time, here))
    return other


def _shared_cpu_time(flavor: Flavor) -> Fraction:
    return flavor.cpu_time * flavor_resources(flavor).get("VCPU", 0) / (flavor.vcpus or 1)
