"""Hosts as Nova's filters would see them without some of their servers."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cache
from itertools import combinations, islice, product
from typing import Any

from oslo_utils import uuidutils

from watcher_preemptible.engine.targets.providers import providers_for
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import Demand, Footprint, flavor_resources
from watcher_preemptible.scheduler.filters.cpu_usage import wanted_cpu_time
from watcher_preemptible.scheduler.nova_compat import host_states

# The most ways to choose among a host's free PCI devices that are tried.
MAX_CANDIDATES = 64


class NovaFitTest:
    """``passes`` runs the filters on a state, for a request spec and a server's number in it."""

    def __init__(
        self,
        cloud: Cloud,
        states: Sequence[Any],
        spec: Any,
        demand: Demand,
        passes: Callable[[Any, Any, int], bool],
    ) -> None:
        self._states, self._spec = {state.host: state for state in states}, spec
        self._usage, self._demand, self._passes = Usage(cloud, count_silent=True), demand, passes
        self._flavors = {each.id: each.flavor for each in cloud.instances}
        self._host_of = {each.id: each.host for each in cloud.instances}
        self._accepts, self._fitted = cache(self._try), cache(self._load_fitted)

    def accepts(self, host: str, gone: frozenset[str], most: int) -> int:
        here = frozenset(each for each in gone if self._host_of.get(each) == host)
        return self._accepts(host, here, most) if host in self._states else 0

    def footprint(self, host: str, server_id: str) -> Footprint:
        server = self._fitted(host).get(server_id)
        cells = server.numa_topology.cells if server and server.numa_topology else ()
        devices = tuple(d.parent_addr or d.address for d in (server.pci_devices if server else ()))
        pages = tuple((cell.pagesize, cell.memory) for cell in cells)
        cpu_time = self._flavors[server_id].cpu_time
        return Footprint(tuple(cell.id for cell in cells), (pages, devices, cpu_time))

    def _try(self, host: str, gone: frozenset[str], most: int) -> int:
        state = without(self._states[host], gone, self._flavors)
        for server in filter(None, map(self._fitted(host).get, gone)):
            host_states.unfit(state, server)
        spec = self._spec.obj_clone() if most > 1 else self._spec  # Placing a server changes it.
        for number in range(most):
            state.allocation_candidates = list(self._candidates(state))
            if not (state.allocation_candidates and self._passes(state, spec, number)):
                return number
            if number + 1 < most:
                # To a group's filters, each is another member.
                host_states.consume(state, spec, uuidutils.generate_uuid())
                state.cpu_time_change += wanted_cpu_time(spec)
        return most

    def _load_fitted(self, host: str) -> dict[str, Any]:
        # After the state: a server that is still here then cannot be freed twice.
        wanted = needs_fitting(self._spec) and host in self._states
        return host_states.fitted_servers(self._states[host]) if wanted else {}

    def _serving(self, host: str, group: str) -> list[str]:
        """Return the providers of a host that could serve a numbered request group."""
        by_need = providers_for(self._usage.hosts[host], self._usage, self._demand) or ()
        pairs = zip(self._demand.needs, by_need, strict=False)
        return [each.name for need, providers in pairs if need.group == group for each in providers]

    def _candidates(self, state: Any) -> Iterator[dict[str, Any]]:
        """Do Placement's part for the PCI devices that it tracks. No filter reads the rest."""
        ways = []
        for request in pci_requests(self._spec):
            named = (need.group for need in self._demand.needs)
            if groups := sorted({name for name in named if name.startswith(request.request_id)}):
                providers = self._serving(state.host, groups[0])
                free = host_states.free_devices(state, providers, len(groups))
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
