"""Builds a cloud from Nova, Placement and Watcher's records."""

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.clock import REAL_CLOCK, Clock
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.engine.targets.admission import Admission, headroom_of
from watcher_preemptible.model.cloud import (
    Cloud,
    Instance,
    Summary,
)
from watcher_preemptible.model.flavor import DELETE, Flavor
from watcher_preemptible.model.host_owners import HostOwners, owners_by_host
from watcher_preemptible.model.request import Request
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.pools import Pool
from watcher_preemptible.policy.reservations import Reservation
from watcher_preemptible.policy.scope import Places, Scope
from watcher_preemptible.readers import relevance
from watcher_preemptible.readers.assembly import CloudBuilder, ReadSettings
from watcher_preemptible.readers.cache import CloudCache, Remembered
from watcher_preemptible.readers.group_members import (
    GroupIdsOf,
    own_group_ids,
    with_group_rule,
    with_groups,
)
from watcher_preemptible.readers.hosts import HostReader, ServersOn, of_victims
from watcher_preemptible.readers.mirror.changes import by_changes
from watcher_preemptible.readers.nominated import with_nominated
from watcher_preemptible.readers.observation import Observation
from watcher_preemptible.readers.placement import PlacementReader
from watcher_preemptible.readers.policy import PolicyReader
from watcher_preemptible.readers.queue import ahead_of, still_waiting, unserved
from watcher_preemptible.readers.reservations import OtherReservations, read_still_to_come
from watcher_preemptible.readers.topology import Topology, TopologyReader, state_of_host
from watcher_preemptible.records.activity import Activity
from watcher_preemptible.records.boot_plan import BootPlan
from watcher_preemptible.records.model import ActionRecord, Records
from watcher_preemptible.records.requests import QueuedRequest, RequestQueue

EVERYTHING = Scope()
_REPORT = Parameters()


class LiveReader:
    """Raises :class:`CloudUnreadable` rather than return a part. Keep it, or else its cache."""

    def __init__(
        self,
        clients: Clients,
        records: Records,
        settings: ReadSettings | None = None,
        clock: Clock = REAL_CLOCK,
        cache: CloudCache | None = None,
    ) -> None:
        self.clients = clients
        self.records = records
        self.settings = settings or ReadSettings()
        self.queue = RequestQueue(records)
        self._clock = clock
        self._cache = cache or CloudCache()

    def summary(self, scope: Scope = EVERYTHING, exact: bool = False) -> tuple[Summary, Places]:
        """Read capacity and use, and no server. Unless ``exact``, ``max_unit`` is overstated."""
        topology = self._read_topology(scope)
        summaries = PlacementReader(self.clients, self._memory).summaries(topology.providers, exact)
        return topology.summary(self._clock.now(), summaries), topology.places

    def policy(self, flavors: Mapping[str, Flavor] | None = None) -> Policy:
        """Read the whole cloud's policy. The flavors are read too, unless they are given."""
        flavors = self.clients.nova.flavors() if flavors is None else flavors
        return self._policies.on(self.places(), self.pools(), flavors, self.reservations())

    def policy_around(
        self,
        own: Places,
        pools: Sequence[Pool],
        flavors: Mapping[str, Flavor],
        owners: HostOwners,
        reservations: Sequence[Reservation] = (),
    ) -> Policy:
        """Return the policy of some hosts, without reading any other."""
        return self._policies.around(own, pools, flavors, owners, reservations)

    def places(self) -> Places:
        return self._topology.places()

    def read(
        self,
        scope: Scope = EVERYTHING,
        parameters: Parameters | None = None,
        plan_id: str | None = None,
        victims: Collection[str] = (),
        just_read: Collection[Server] = (),
    ) -> Cloud:
        """Return the cloud in scope, or with ``parameters`` the part that can matter to them.

        With ``plan_id``, it is the cloud as that running plan must see it. With its ``victims``,
        it may lack the instances that are neither among those nor leaving. Those that the caller
        has ``just_read`` are not asked for again.
        """
        now, parameters, flavors = self._clock.now(), parameters or _REPORT, self._flavors()

        # 1. Our records: the requests that are ahead of this one, and who is about to go.
        ahead = ahead_of(parameters, self.queue.read(now)) if parameters.has_request else []
        waiting_ids = self.waiting([each for q in ahead for each in q.parameters.request_servers])
        activity = self.activity()
        claims = [
            each
            for each in self.claims(activity, plan_id)
            if not (each.plan_id == plan_id and each.server_id in victims)
        ]

        # 2. Nova and Placement, as far as they can matter.
        topology = self._read_topology(scope)
        policy = self._policies.on(topology.places, self.pools(), flavors, self.reservations())
        named = victims and {*victims, *(claim.server_id for claim in claims)}
        requests = _requests(parameters, ahead, flavors)
        # Rivals need victims of their own, and a reservation's plan may have become too small.
        needs_all = bool(waiting_ids or parameters.occurrence)
        seen = self._observe(topology, policy, parameters, requests, named, needs_all, just_read)

        # 3. A request that was served during the read counts as use, and so no longer as waiting.
        up = {name for name, host in seen.topology.hosts.items() if host.up}
        waiting_ids = {each for each in waiting_ids if up.isdisjoint(seen.held.get(each, ()))}
        waiting, planned = unserved(ahead, waiting_ids, flavors)

        # 4. The server groups, whose members may be on any host.
        seen = self._with_groups(seen, policy, scope)

        builder = self.builder(policy, scope, parameters, activity, claims + planned)
        cloud = replace(builder.build(seen, victims or None), waiting=waiting)

        # 5. The reservations, whose room may be on any host.
        others = OtherReservations(
            self.clients, partial(self._read_whole, plan_id), lambda: self.summary(exact=True)[0]
        )
        return others.left_out_of(cloud, policy, parameters, victims)

    def read_hosts(
        self,
        provider_ids: Mapping[str, str],
        parameters: Parameters,
        rivals: Collection[BootPlan],
        activity: Activity,
        *,
        policy: Policy | None = None,
        scope: Scope = EVERYTHING,
        servers_on: ServersOn | None = None,
        group_ids_of: GroupIdsOf | None = None,
        plan_id: str | None = None,
        victims: Collection[str] | None = None,
        with_owners: bool = True,
    ) -> Cloud:
        """Read those hosts afresh for a boot, as if the other boots' plans had been carried out.

        ``rivals`` and ``activity`` must have been read before. The policy is read unless given.
        ``servers_on`` and ``group_ids_of`` stand in for Nova's API, for one who has its database.
        """
        clients, request = self.clients, parameters.request({})
        assert request
        reader = HostReader(clients, self._memory, request.demand, parameters.may_move)
        observe = partial(reader.read, provider_ids, self._lately(), servers_on)
        if policy:
            seen = observe()
        else:
            seen, flavors = clients.together(observe, self._flavors)
            owners = owners_by_host(clients.nova.aggregates() if with_owners else ())
            policy = self.policy_around(seen.topology.places, self.pools(), flavors, owners)
        ruled = {each.id for each in with_group_rule(seen.servers, policy)}
        if ruled := ruled.intersection(ruled if victims is None else victims):
            group_ids = group_ids_of(ruled) if group_ids_of else own_group_ids(clients, ruled)
            seen = replace(seen, group_ids=group_ids)
        claims = activity.claims_beside(rivals, plan_id)
        cloud = self.builder(policy, scope, parameters, activity, claims).build(seen, victims)
        return with_nominated(cloud, rivals, seen.held)

    def is_first_read(self) -> bool:
        """Return whether no read has wanted servers in this memory, and note that one has."""
        memory = self._memory
        is_first = not (memory.has_wanted_servers or memory.servers.unmatched)
        memory.has_wanted_servers = True
        return is_first

    def report(self, scope: Scope, mode: str = DELETE) -> Cloud:
        """Return all that is in scope, as an audit with that ``preemption_mode`` would see it."""
        return self.read(scope, Parameters(preemption_mode=mode))

    def read_server(
        self, server: Server, scope: Scope, parameters: Parameters, just_read: Cloud | None = None
    ) -> Cloud:
        """Return a cloud of one server and its host, enough for the candidate filter.

        Hosts and flavors are taken from ``just_read``, if it is given, and so is the word that the
        services answer.
        """
        name = str(server.host)
        if just_read:
            hosts, flavors = just_read.hosts, just_read.flavors
        else:
            host = state_of_host(self.clients, name, server, self._lately())
            hosts, flavors = [host] if host else [], self.clients.nova.flavors()
        own = Places({name: str(server.zone)}, [], {name: server.node or name})
        # Whose request may preempt on its host is a matter for the plan's verification.
        policy = self.policy_around(own, self.pools(), flavors, owners={})
        known = [i for i in just_read.instances if i.id == server.id] if just_read else []
        held = known[0].allocations() if known else self.clients.placement.allocations_of(server.id)
        activity = self.activity()
        # Never from memory: Nova's times are whole seconds, so they can hide a second lock.
        builder = replace(self.builder(policy, scope, parameters, activity), memory=Remembered(0))
        cloud = Cloud(
            taken_at=self._clock.now(),
            hosts=hosts,
            delete_timeout=self.settings.delete_timeout,
            shelve_timeout=self.settings.shelve_timeout,
            policies=policy.by_host([name], activity.victim_hosts()),
        )
        servers, screened = {server.id: server}, () if just_read else None
        return replace(
            cloud, instances=builder.instances(cloud, servers, {server.id: held}, screened)
        )

    def builder(
        self,
        policy: Policy,
        scope: Scope,
        parameters: Parameters,
        activity: Activity,
        claims: Sequence[ActionRecord] = (),
    ) -> CloudBuilder:
        own = self.clients, self.records, self.settings, self._memory
        return CloudBuilder(*own, policy, scope, parameters, activity, claims)

    def claims(self, activity: Activity, plan_id: str | None = None) -> list[ActionRecord]:
        """Return the actions whose servers count as leaving. A lapsed boot's no longer do."""
        claims = activity.claims(plan_id)
        if not any(each.inputs.leased for each in claims):
            return claims
        live = self.queue.boot_plans(activity.now)
        return [
            each for each in claims if activity.needs_no_lease(each) or each.inputs.audit_id in live
        ]

    def waiting(self, server_ids: Collection[str]) -> set[str]:
        """Return those of these servers that still wait for room."""
        return still_waiting(self.clients, server_ids)

    def still_to_come(self, parameters: Parameters, on_their_way: bool = True) -> int:
        """Return for how many servers a reservation's parameters still need room.

        Call it after reading the cloud, so that none of them counts as use and as still to come.
        """
        own, now = parameters.occurrence, self._clock.now()
        if not own or now < own.start:
            return parameters.request_count
        occurrences = self.policy().occurrences(now, beside=own)
        left = read_still_to_come(self.clients, occurrences, now, on_their_way)
        return sum(each.request.count for each in left if each.id == own)

    def admission(self, policy: Policy) -> Admission:
        """Return who keeps room now. It reads the servers only if some of that room is missing."""

        @cache
        def spot() -> list[Instance]:
            return [each for each in self._read_whole().instances if each.flavor.preemptible]

        now = self._clock.now()
        left = read_still_to_come(self.clients, policy.occurrences(now), now, on_their_way=False)
        return Admission(headroom_of(policy), left, now, lambda usage: usage.after(spot()))

    def activity(self) -> Activity:
        """Return the actions that are recent enough to bear on a decision."""
        now = self._clock.now()
        return self.settings.activity(self.records.actions_since(now - self.settings.reach), now)

    def _flavors(self) -> dict[str, Flavor]:
        """Read the flavors, and check that Keystone answers."""
        return self.clients.together(self.clients.keystone.check, self.clients.nova.flavors)[1]

    def _observe(
        self,
        whole: Topology,
        policy: Policy,
        parameters: Parameters,
        requests: Sequence[Request],
        named: Collection[str],
        needs_all: bool,
        just_read: Collection[Server],
    ) -> Observation:
        """Read the servers and allocations that can matter to the parameters and the requests.

        ``named`` are a running plan's victims, and those of the plans that it yields to.
        """
        clients, memory = self.clients, self._memory
        topology, weighs_all = whole, relevance.weighs_every_instance(parameters, policy)
        if not (weighs_all or parameters.percentages or parameters.max_instance_age):
            hosts = set(parameters.drain_hosts)
            if requests:
                summaries = PlacementReader(clients, memory).summaries(topology.providers)
                summary = topology.summary(self._clock.now(), summaries)
                hosts |= relevance.serving(topology, summary, requests, policy.owners)
            topology = topology.of(hosts) if hosts else topology
        now, exact = self._clock.now(), relevance.needs_whole_inventories(parameters)
        if named and not (weighs_all or needs_all):
            # One that began to leave before then is stuck, and counts as use like any other.
            since = now - max(self.settings.delete_timeout, self.settings.shelve_timeout)
            seen = of_victims(clients, memory, topology, named, since, exact, just_read)
        else:
            seen = by_changes(clients, memory, topology, now, exact, named)
        servers = [each for each in seen.servers if each.host in topology.hosts]
        if not (movers := _movable(servers, policy) if parameters.seeks_moves else []):
            return seen

        # Of a destination, Placement's summary is enough, unless a pool may then take victims.
        summaries = PlacementReader(clients, memory).summaries(whole.providers, exact=True)
        summary = whole.summary(now, summaries)
        hosts = relevance.with_headroom_at_stake(summary, policy, parameters, movers, requests)
        topology = whole.of(hosts.union(topology.hosts))
        # A running plan too needs every server, since it asks who would be moved now.
        if topology.hosts.keys() - seen.listed_hosts:
            seen = by_changes(clients, memory, topology, now, exact=True, victims=named)
        return replace(
            seen,
            topology=whole,
            servers=[each for each in seen.servers if each.host in topology.hosts],
            summaries={**summaries, **seen.summaries},
        )

    def _read_whole(self, plan_id: str | None = None) -> Cloud:
        parameters = Parameters(initiator=Initiator.RESERVATION, may_move=False)
        return self.read(EVERYTHING, parameters, plan_id)

    def _with_groups(self, seen: Observation, policy: Policy, scope: Scope) -> Observation:
        return with_groups(self.clients, seen, policy, scope, self._lately())

    @property
    def _memory(self) -> Remembered:
        return self._cache.at(self._clock.now())

    @property
    def _topology(self) -> TopologyReader:
        return TopologyReader(self.clients, self._memory)

    @property
    def _policies(self) -> PolicyReader:
        return PolicyReader(self.clients, self._cache, self._clock.now())

    def pools(self) -> list[Pool]:
        return self.records.pools(self._clock.now())

    def reservations(self) -> list[Reservation]:
        return self.records.reservations(self._clock.now())

    def _lately(self) -> float:
        """Return the time after which a host's last heartbeat must lie, for it to be waited for."""
        return self._clock.now() - self.settings.host_grace_period

    def _read_topology(self, scope: Scope) -> Topology:
        self._policies.check(scope)
        return self._topology.read(scope, self.settings.cpu_used_ratio, self._lately())


def _movable(servers: Sequence[Server], policy: Policy) -> list[Server]:
    embedded = {server.flavor for server in servers}
    movable = {each for each in embedded if policy.flavor_of(each).terms.movable}
    return [server for server in servers if server.flavor in movable]


def _requests(
    own: Parameters, ahead: Iterable[QueuedRequest], flavors: Mapping[str, Flavor]
) -> list[Request]:
    requests = [own.request(flavors)]
    for queued in ahead:
        with contextlib.suppress(InvalidParameters):  # Its own audit says what is wrong.
            requests.append(queued.parameters.request(flavors))
    return list(filter(None, requests))
