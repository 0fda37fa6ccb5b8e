"""What Nova and Placement say of a request that did not fit."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from http import HTTPStatus
from typing import Any

from nova.scheduler import request_filter, utils
from nova.scheduler.filters import numa_topology_filter, pci_passthrough_filter

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json, status_of
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.engine.targets.providers import large_enough
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import Demand
from watcher_preemptible.scheduler.census import take_census
from watcher_preemptible.scheduler.connection import CONF
from watcher_preemptible.scheduler.groups import group_rule, partners
from watcher_preemptible.scheduler.nova_compat import database, host_states
from watcher_preemptible.scheduler.query import Query
from watcher_preemptible.scheduler.trial import NovaTrial, needs_fitting, pci_requests, without
from watcher_preemptible.scheduler.waiting.request import GroupRule, HostTrial, Serving, Situation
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


class Survey:
    """One look at the cloud for one request. Raises ``CloudUnreadable`` if a service fails."""

    def __init__(self, host_manager: Any, clients: Clients, context: Any, spec: Any) -> None:
        self._host_manager = host_manager
        self._clients = clients
        self.context = context
        self._spec = spec.obj_clone()
        request_filter.process_reqspec(context, self._spec)
        asked = utils.resources_from_request_spec(context, self._spec, host_manager)
        self._query = Query.parse(asked.to_querystring())
        self._cells = host_states.cells_for(host_manager, self._spec)
        self._seen: dict[str, Any] = {}

    def situation(self, servers: Sequence[str]) -> Situation:
        demand = self._query.demand()
        traits = demand.required_anywhere
        self._servers = servers
        zones = host_states.zones_of(self._host_manager)
        self._census = census = take_census(self._clients, self._cells, zones, traits)
        host_of_root = {key: host for host, key in census.provider_ids.items()}
        group = group_rule(self._clients, self._spec, servers, host_of_root)
        named = partners(self._spec)
        return Situation(
            demand,
            group,
            not self._query.relates_groups,
            census,
            self._with_room,
            self._might_pass,
            partial(self._room_suffices, demand, group),
            self._trials,
            [each.id for each in census.servers if each.id in named and each.flavor.preemptible],
        )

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
        return repr((self._query, spec.flavor.id, spec.project_id, image, alone))

    def fits_an_empty_host(self) -> bool:
        """Return whether any host, even one that is down or disabled, could take one server."""
        demand = self._query.demand()
        traits, needs = demand.required_anywhere, Demand.of_resources(demand.resources).needs
        census = take_census(self._clients, self._cells, {}, traits)
        ids = self._allowed(
            [
                census.provider_ids[host.name]
                for host in census.hosts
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

    def _with_room(self) -> set[str]:
        # After the census: a server that is deleted in between then shows as room, not as use.
        candidates = self._candidates(self._query)
        ids = [key for key in self._census.provider_ids.values() if key in candidates]
        return {state.host for state in self._passing(self._states(ids, candidates), self._spec)}

    def _might_pass(self, hosts: Collection[str]) -> list[str]:
        states = self._states(self._allowed([self._census.provider_ids[h] for h in hosts]), {})
        self._seen.update({state.host: state for state in states})
        relieved = [
            host_states.with_empty_nodes(without(s, self._spot[s.host], self._spot[s.host]))
            for s in states
        ]
        if not pci_requests(self._spec):
            return [state.host for state in self._passing(relieved, self._spec)]
        # Whether a spot server's devices are the right ones is left to a trial.
        holding = [s for s in relieved if not self._holders.isdisjoint(self._spot[s.host])]
        anyhow = self._spec.obj_clone()
        anyhow.pci_requests = None
        passed = self._passing(relieved, self._spec) + self._passing(holding, anyhow)
        return list({state.host for state in passed})

    def _room_suffices(self, demand: Demand, group: GroupRule, hosts: Collection[str]) -> bool:
        """It does where the filters accept, with no victim, all the servers that could ever fit."""
        if needs_fitting(self._spec):
            return False
        for host in (each for each in self._census.hosts if each.name in hosts):
            sizes = host.inventories
            room = [sizes[k].capacity // n for k, n in demand.resources.items() if k in sizes]
            most = min(len(self._servers), group.max_per_host or len(self._servers), *room)
            if self._trial(self._seen[host.name], {}).accepts((), most) < most:
                return False
        return True

    def _trials(self, serving: Mapping[str, Serving]) -> dict[str, HostTrial]:
        states = self._states([self._census.provider_ids[host] for host in serving], {})
        return {state.host: self._trial(state, serving[state.host]) for state in states}

    def _trial(self, state: Any, serving: Serving) -> NovaTrial:
        spot = self._spot[state.host]
        return NovaTrial(state, self._spec, self._servers, spot, serving, self._fits)

    def _fits(self, state: Any, spec: Any, number: int) -> bool:
        """A compute fits a server to its nodes and devices even if no filter has done so."""
        if not list(self._host_manager.get_filtered_hosts([state], spec, number) or ()):
            return False
        ran = () if spec.force_hosts or spec.force_nodes else CONF.filter_scheduler.enabled_filters
        left = [each for each in _FITTING if type(each).__name__ not in ran]
        return not needs_fitting(spec) or all(each.host_passes(state, spec) for each in left)

    @cached_property
    def _spot(self) -> Mapping[str | None, dict[str, Flavor]]:
        """The flavors of the servers that may go, by host and id."""
        found: dict[str | None, dict[str, Flavor]] = defaultdict(dict)
        for server in self._census.servers:
            if server.flavor.preemptible or server.is_leaving:
                found[server.host][server.id] = server.flavor
        return found

    @cached_property
    def _holders(self) -> set[str]:
        return database.device_holders(self._cells)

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
                # Watcher knows whether a silent host was lately up, and then preempts nobody.
                host_states.as_heard_from(state)
        return states

    def _passing(self, states: list[Any], spec: Any) -> list[Any]:
        return list(self._host_manager.get_filtered_hosts(states, spec) or ()) if states else []
