"""Asks Nova's own filters which hosts a request could use, if only they had room."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from nova import objects
from nova.scheduler import request_filter, utils

from watcher_preemptible.clients import Clients, Json
from watcher_preemptible.engine.demand import flavor_resources
from watcher_preemptible.engine.schema import MAX_REQUEST_HOSTS
from watcher_preemptible.scheduler import database
from watcher_preemptible.scheduler.connection import CONF
from watcher_preemptible.scheduler.errors import NoRoom
from watcher_preemptible.scheduler.groups import GroupRule, group_rule
from watcher_preemptible.scheduler.query import Query
from watcher_preemptible.spares import REASON


@dataclass(frozen=True)
class Need:
    resources: dict[str, int]
    traits: list[str]
    hosts: list[str]
    group: GroupRule
    certain: bool
    """False if the server may not fit even where Placement has room for it."""


class Survey:
    """One look at the cloud for one request. Raises ``CloudUnreadable`` if Placement fails."""

    def __init__(self, host_manager: Any, clients: Clients, context: Any, spec: Any) -> None:
        self._host_manager = host_manager
        self._clients = clients
        self._admin = context.elevated()
        self._spec = spec.obj_clone()
        request_filter.process_reqspec(context, self._spec)
        asked = utils.resources_from_request_spec(context, self._spec, host_manager)
        self._query = Query.parse(asked.to_querystring())

    def need(self, servers: Collection[str]) -> Need:
        """Return what to ask Watcher for, or raise :class:`NoRoom`."""
        resources = self._query.resources()
        states = self._states(self._roots(**self._query.for_roots()), self._query)
        with_room = [state for state in states if state.allocation_candidates]
        full = [_relieved(state) for state in states if not state.allocation_candidates]
        # A host that has room and is refused all the same would gain nothing from a victim.
        usable = self._passing(with_room, self._spec) + self._passing(full, self._spec_for_full())
        group = group_rule(self._clients, self._spec, servers, {s.uuid: s.host for s in states})
        usable = [state for state in usable if state.host not in group.closed_hosts]
        if not usable:
            raise NoRoom("No host could take this server, even after preemption.")
        if len(usable) > MAX_REQUEST_HOSTS:
            usable = self._most_promising(usable, with_room, resources)
        pci = self._spec.pci_requests and self._spec.pci_requests.requests
        return Need(
            resources,
            self._query.traits(),
            sorted({state.host for state in usable}),
            group,
            certain=not (self._spec.numa_topology or pci or self._query.has_several_groups),
        )

    def spares(self) -> list[str]:
        """Return the spare hosts that could take the server as soon as they were released."""
        query = self._query.with_disabled_hosts()
        spares = [
            state
            for state in self._states(self._roots(**query.for_roots()), query)
            if state.allocation_candidates and state.service["disabled_reason"] == REASON
        ]
        for state in spares:
            state.service = {**state.service, "disabled": False}
        return sorted(state.host for state in self._passing(spares, self._spec))

    def _roots(self, **query: Any) -> set[str]:
        providers = self._clients.placement_get("/resource_providers", **query)
        return {provider["uuid"] for provider in providers["resource_providers"]}

    def _states(self, roots: Iterable[str], query: Query) -> list[Any]:
        candidates: dict[str, list[Json]] = defaultdict(list)
        found = self._clients.placement_get("/allocation_candidates", **query.fields)
        for candidate in found["allocation_requests"]:
            for provider in candidate["allocations"]:
                candidates[provider].append(candidate)
        manager = self._host_manager
        states = list(manager.get_host_states_by_uuids(self._admin, list(roots), self._spec))
        for state in states:
            state.allocation_candidates = candidates[state.uuid]
        return states

    def _passing(self, states: list[Any], spec: Any) -> list[Any]:
        return list(self._host_manager.get_filtered_hosts(states, spec) or ()) if states else []

    def _spec_for_full(self) -> Any:
        """Leave out the PCI devices that Placement counts, since victims can free those."""
        spec = self._spec.obj_clone()
        if spec.pci_requests and CONF.filter_scheduler.pci_in_placement:
            port = objects.InstancePCIRequest.NEUTRON_PORT
            spec.pci_requests.requests = [r for r in spec.pci_requests.requests if r.source == port]
        return spec

    def _most_promising(
        self, states: list[Any], with_room: list[Any], resources: dict[str, int]
    ) -> list[Any]:
        """Keep the hosts with the traits, then with room, then whose spot servers hold most."""
        traits: Counter[str] = Counter()
        for trait in (name for name in self._query.traits() if not name.startswith("!")):
            having = self._clients.placement_get("/resource_providers", required=trait)
            traits.update({each["root_provider_uuid"] for each in having["resource_providers"]})
        spot: dict[str, Counter[str]] = defaultdict(Counter)
        for host, flavors in database.flavors_on([state.host for state in states]).items():
            for flavor in (each for each in flavors.values() if each.preemptible):
                spot[host].update(flavor_resources(flavor))
        roomy = {state.host for state in with_room}

        def promise(state: Any) -> tuple[Any, ...]:
            shares = sorted(spot[state.host][name] / amount for name, amount in resources.items())
            return traits[state.uuid], state.host in roomy, shares, state.host

        return sorted(states, key=promise)[-MAX_REQUEST_HOSTS:]


def _relieved(state: Any) -> Any:
    """Show a full host to the filters with a server fewer, and nothing on its NUMA nodes."""
    state.allocation_candidates = [{"allocations": {}, "mappings": {}}]
    state.num_instances = max(0, state.num_instances - 1)
    for cell in state.numa_topology.cells if state.numa_topology else ():
        cell.cpu_usage = cell.memory_usage = 0
        cell.pinned_cpus = set()
        for pages in cell.mempages:
            pages.used = 0
    return state
