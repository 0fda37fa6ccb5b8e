"""What Nova's filters and Placement say of a request that did not fit."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from http import HTTPStatus
from typing import Any

from nova import exception, objects
from nova.scheduler import request_filter, utils
from nova.scheduler.filters import numa_topology_filter, pci_passthrough_filter

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json, status_of
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.engine.targets.providers import large_enough
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.request import Demand, FitTest
from watcher_preemptible.readers.mirror.servers import NOTHING_MIRRORED, MirroredCloud
from watcher_preemptible.scheduler.connection import CONF
from watcher_preemptible.scheduler.fit_test import NovaFitTest, needs_fitting, pci_requests, without
from watcher_preemptible.scheduler.groups import group_rule, partners
from watcher_preemptible.scheduler.nova_compat import database, host_states
from watcher_preemptible.scheduler.preemption.request import Constraints
from watcher_preemptible.scheduler.query import Query
from watcher_preemptible.spares import REASON

# For more hosts than these, one list of all is cheaper than a question about each.
_FEW_PROVIDERS = 2
_FITTING = numa_topology_filter.NUMATopologyFilter(), pci_passthrough_filter.PciPassthroughFilter()
# These go by what a host holds, or how it fares, at the moment.
_MOMENTARY_FILTERS = (
    *("ComputeFilter", "IoOpsFilter", "MetricsFilter", "NumInstancesFilter"),
    *("PciPassthroughFilter", "CpuUsageFilter"),
)
# To find one host that would do, load a few, and only then more. Past the most, assume one.
_FIRST_TRIED, _MOST_TRIED = 4, 200


class NovaFilters:
    """One look at the cloud for one request. Raises ``CloudUnreadable`` if a service fails."""

    def __init__(
        self,
        host_manager: Any,
        clients: Clients,
        context: Any,
        spec: Any,
        servers: Sequence[str] = (),
        mirrored: MirroredCloud = NOTHING_MIRRORED,
    ) -> None:
        self._host_manager, self._clients, self.context = host_manager, clients, context
        self._servers, self._mirrored, self._spec = servers, mirrored, spec.obj_clone()
        request_filter.process_reqspec(context, self._spec)
        asked = utils.resources_from_request_spec(context, self._spec, host_manager)
        self._query = Query.parse(asked.to_querystring())
        self._loaded: dict[str, Any] = {}

    @cached_property
    def constraints(self) -> Constraints:
        host_of_root = {node.provider_id: host for host, node in self._mirrored.nodes.items()}
        return Constraints(
            demand=self._query.demand(),
            likeness=self.likeness,
            group=group_rule(self._clients, self._spec, self._servers, host_of_root),
            partners=partners(self._spec),
            needs_fitting=needs_fitting(self._spec),
            can_be_checked=not self._query.relates_groups,
        )

    def with_room(self) -> set[str]:
        # After the mirror: a server that is deleted in between then shows as room, not as use.
        candidates = self._candidates(self._query)
        ids = [key for key in self._ids_of(self._mirrored.nodes) if key in candidates]
        return {state.host for state in self._passing(self._states(ids, candidates), self._spec)}

    def might_pass(self, hosts: Collection[str]) -> set[str]:
        states = self._states(self._allowed(self._ids_of(hosts)), {})
        self._loaded.update({state.host: state for state in states})
        may_go = {
            server.id: server.flavor
            for server in self._mirrored.servers
            if server.host in hosts and (server.flavor.preemptible or server.is_leaving)
        }
        relieved = [host_states.with_empty_nodes(without(s, may_go, may_go)) for s in states]
        passed = self._passing(relieved, self._spec)
        if pci_requests(self._spec):
            # Whether a spot server's devices are the right ones is left to the test of fit.
            holders = database.device_holders().intersection(may_go)
            holding = [s for s in relieved if not holders.isdisjoint(s.real.instances)]
            anyhow = self._spec.obj_clone()
            anyhow.pci_requests = None
            passed += self._passing(holding, anyhow)
        return {state.host for state in passed}

    def fit_test(self, cloud: Cloud, hosts: Collection[str]) -> FitTest:
        # Those that were loaded a moment ago will do, unless servers' places on them matter.
        states = [self._loaded.pop(host) for host in self._loaded.keys() & hosts]
        if needs_fitting(self._spec) or len(states) < len(hosts):
            states = self._states(self._ids_of(hosts), {})
        return NovaFitTest(cloud, states, self._spec, self._query.demand(), self._fits)

    def refusing_move(self, server_id: str, hosts: Collection[str]) -> set[str]:
        context = self.context.elevated()
        try:
            # As the conductor prepares a live migration's.
            spec = objects.RequestSpec.get_by_instance_uuid(context, server_id)
            spec.reset_forced_destinations()
            spec.requested_destination, spec.requested_resources = None, []
            utils.setup_instance_group(context, spec)
            own = NovaFilters(self._host_manager, self._clients, context, spec)
        except (exception.NotFound, exception.RequestFilterFailed, exception.NoValidHost):
            return set(hosts)
        states = own._states(own._allowed(self._ids_of(hosts)), {})
        as_they_are = [without(state, (), {}) for state in states]
        return set(hosts).difference(state.host for state in own._passing(as_they_are, own._spec))

    def spares(self) -> list[str]:
        """Return the spare hosts that could take the server as soon as they were released."""
        query = self._query.with_disabled_hosts()
        candidates = self._candidates(query)
        spares = [
            state
            for state in self._states(list(candidates), candidates, heard=False)
            if state.service["disabled_reason"] == REASON
        ]
        released = list(map(host_states.as_enabled, spares))
        return sorted(state.host for state in self._passing(released, self._spec))

    def is_understood(self) -> bool:
        """Return whether Placement knows the request's traits and resource classes."""
        try:
            self._clients.placement.get("/allocation_candidates", limit=1, **self._query.fields)
        except CloudUnreadable as error:
            if status_of(error.__cause__) != HTTPStatus.BAD_REQUEST:
                raise
            return False
        return True

    @cached_property
    def likeness(self) -> str:
        """Equal for requests that the same empty hosts would take."""
        spec = self._spec
        image = spec.image and "id" in spec.image and spec.image.id
        # Where a member of a group may go changes with every other member.
        alone = spec.instance_uuid if spec.instance_group or spec.scheduler_hints else None
        forced = spec.force_hosts, spec.force_nodes, spec.ignore_hosts
        whole = self._query, spec.flavor.id, spec.project_id, image, alone, forced
        return hashlib.sha256(repr(whole).encode()).hexdigest()[:16]

    def fits_an_empty_host(self, mirrored: MirroredCloud) -> bool:
        """Return whether any host, even one that is down or disabled, could take one server."""
        demand = self._query.demand()
        traits, needs = demand.required_anywhere, Demand.of_resources(demand.resources).needs
        ids = self._allowed(
            [
                mirrored.nodes[host.name].provider_id
                for host in mirrored.hosts(traits, lately=0)
                if traits <= host.traits and demand.traits.forbidden.isdisjoint(host.traits)
                if all(large_enough(host, need) for need in needs)
            ]
        )
        manager = host_states.without_filters(self._host_manager, _MOMENTARY_FILTERS)
        spec = self._spec.obj_clone()
        spec.pci_requests = None  # The NUMA filter would look for free devices.
        for some in (ids[:_FIRST_TRIED], ids[_FIRST_TRIED:_MOST_TRIED]):
            empty = [
                host_states.with_empty_nodes(without(s, (), {})) for s in self._states(some, {})
            ]
            if empty and manager.get_filtered_hosts(empty, spec):
                return True
        return len(ids) > _MOST_TRIED

    def _fits(self, state: Any, spec: Any, number: int) -> bool:
        """A compute fits a server to its nodes and devices even if no filter has done so."""
        if not list(self._host_manager.get_filtered_hosts([state], spec, number) or ()):
            return False
        ran = () if spec.force_hosts or spec.force_nodes else CONF.filter_scheduler.enabled_filters
        left = [each for each in _FITTING if type(each).__name__ not in ran]
        return not needs_fitting(spec) or all(each.host_passes(state, spec) for each in left)

    def _ids_of(self, hosts: Collection[str]) -> list[str]:
        return [self._mirrored.nodes[host].provider_id for host in hosts]

    def _allowed(self, ids: list[str]) -> list[str]:
        """Keep the providers that have the aggregates and traits which Nova asks of a host."""
        if not (wanted := self._query.for_roots()):
            return ids
        if len(ids) > _FEW_PROVIDERS or "in_tree" in wanted:
            return [each for each in ids if each in self._all_allowed]
        return [
            each
            for each in ids
            if each in self._clients.placement.providers(in_tree=each, **wanted)
        ]

    @cached_property
    def _all_allowed(self) -> Collection[str]:
        return self._clients.placement.providers(**self._query.for_roots())

    def _candidates(self, query: Query) -> dict[str, list[Json]]:
        candidates: dict[str, list[Json]] = defaultdict(list)
        found = self._clients.placement.get("/allocation_candidates", **query.fields)
        summaries = found["provider_summaries"]
        for candidate in found["allocation_requests"]:
            for root in {
                summaries[each]["root_provider_uuid"] for each in candidate["allocations"]
            }:
                candidates[root].append(candidate)
        return dict(candidates)

    def _states(
        self, ids: list[str], candidates: Mapping[str, list[Json]], heard: bool = True
    ) -> list[Any]:
        context = self.context.elevated()
        states = host_states.load(self._host_manager, context, self._spec, ids) if ids else []
        for state in states:
            state.allocation_candidates = candidates.get(state.uuid, [])
            if heard:
                # The engine knows whether a silent host was lately up, and then preempts nobody.
                host_states.as_heard_from(state)
        return states

    def _passing(self, states: list[Any], spec: Any) -> list[Any]:
        return list(self._host_manager.get_filtered_hosts(states, spec) or ()) if states else []
