"""Builds a cloud from Nova, Placement and Watcher's records."""

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.clock import REAL_CLOCK, Clock
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.model.cloud import (
    DEFAULT_DELETE_TIMEOUT,
    DEFAULT_SHELVE_TIMEOUT,
    SOFT_DELETED,
    Cloud,
    Summary,
)
from watcher_preemptible.model.flavor import DELETE, MAX_NOTICE_SECONDS, Flavor
from watcher_preemptible.model.request import Request
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.policy.in_force import TermsInForce
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.pools import Pool
from watcher_preemptible.policy.scope import Places, Scope
from watcher_preemptible.readers import observation, relevance
from watcher_preemptible.readers.cache import CloudCache, Remembered
from watcher_preemptible.readers.locks import locked_by_others
from watcher_preemptible.readers.mobility import (
    pinned_zones,
    with_mobility,
    with_moves_under_way,
)
from watcher_preemptible.readers.observation import Observation
from watcher_preemptible.readers.obstacles import is_frozen, screened
from watcher_preemptible.readers.placement import PlacementReader
from watcher_preemptible.readers.policy import PolicyReader
from watcher_preemptible.readers.queue import ahead_of, still_waiting, unserved
from watcher_preemptible.readers.recorded import less_vanished, reaching_back, with_history
from watcher_preemptible.readers.servers import InstanceBuilder
from watcher_preemptible.readers.shortlisted import ShortlistReader
from watcher_preemptible.readers.topology import Topology, TopologyReader, state_of_host
from watcher_preemptible.records.activity import DEFAULT_MOVE_TIMEOUT, Activity
from watcher_preemptible.records.model import Records
from watcher_preemptible.records.requests import QueuedRequest, RequestQueue

EVERYTHING = Scope()
_REPORT = Parameters()


@dataclass(frozen=True)
class ReadSettings:
    delete_timeout: int = DEFAULT_DELETE_TIMEOUT
    shelve_timeout: int = DEFAULT_SHELVE_TIMEOUT
    cpu_used_ratio: float = 1.0
    host_grace_period: int = 300
    move_timeout: int = DEFAULT_MOVE_TIMEOUT
    max_moves_per_host: int = 2


@dataclass(frozen=True)
class _Question:
    """What a read is for, and what is known before Nova's servers are read."""

    scope: Scope
    parameters: Parameters
    pools: Sequence[Pool]
    flavors: Mapping[str, Flavor]
    requests: Sequence[Request]
    """Its own, and those that are ahead of it."""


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
        summaries = PlacementReader(self.clients, self._memory).survey(topology.providers, exact)
        return topology.summary(self._clock.now(), summaries), topology.places

    def policy(self, flavors: Mapping[str, Flavor] | None = None) -> Policy:
        """Read the whole cloud's policy. The flavors are read too, unless they are given."""
        flavors = self.clients.nova.flavors() if flavors is None else flavors
        return self._policies.on(self._topology.places(), self._pools(), flavors)

    def places(self) -> Places:
        return self._topology.places()

    def read(
        self,
        scope: Scope = EVERYTHING,
        parameters: Parameters | None = None,
        plan_id: str | None = None,
        victims: Collection[str] = (),
    ) -> Cloud:
        """Return the cloud in scope, or with ``parameters`` the part that can matter to them.

        With ``plan_id``, it is the cloud as that running plan must see it. With its ``victims``,
        it may lack the instances that are neither among those nor leaving.
        """
        clients, now, parameters = self.clients, self._clock.now(), parameters or _REPORT
        _, flavors = clients.together(clients.keystone.check, clients.nova.flavors)
        ahead = ahead_of(parameters, self.queue.read(now)) if parameters.has_request else []
        if parameters.request_nodes:
            ahead, nodes = relevance.rivals(parameters, ahead)
        waiting_ids = self.waiting([each for q in ahead for each in q.parameters.request_servers])
        requests = _requests(parameters, ahead, flavors)
        question = _Question(scope, parameters, self._pools(), flavors, requests)
        activity = self.activity()
        claims = activity.claims(plan_id)
        if parameters.request_nodes:
            seen, policy = self._see_shortlist(question, nodes)
        else:
            named = victims and {*victims, *(claim.server_id for claim in claims)}
            topology = self._read_topology(scope)
            policy = self._policies.on(topology.places, question.pools, flavors)
            seen = self._see(question, topology, policy, named, rivalled=bool(waiting_ids))

        hosts = seen.topology.hosts
        up = {name for name, host in hosts.items() if host.up}
        # By the allocations that count as use, so that a request is either in those or waits.
        waiting_ids = {each for each in waiting_ids if up.isdisjoint(seen.held.get(each, ()))}
        waiting, planned = unserved(ahead, waiting_ids, flavors)
        claims += planned
        servers = {
            server.id: server
            for server in seen.servers
            if server.host in hosts and (server.status != SOFT_DELETED or server.id in seen.held)
        }
        summary = seen.topology.summary(
            now, less_vanished(seen.summaries, seen.held, claims, seen.servers)
        )
        victim_hosts = activity.victim_hosts(claims)
        cloud = Cloud(
            taken_at=now,
            hosts=summary.hosts,
            providers=summary.providers,
            flavors=flavors,
            waiting=waiting,
            preemptions_last_hour=scope.count_within(victim_hosts, policy.places),
            delete_timeout=self.settings.delete_timeout,
            shelve_timeout=self.settings.shelve_timeout,
            policies=policy.by_host(hosts, victim_hosts),
            initiator=parameters.initiator or Initiator.ONE_SHOT,
            project_shares=parameters.project_shares,
            accepted=parameters.accepted,
        )
        locked = locked_by_others(clients, servers.values(), self._memory.locks)
        builder = InstanceBuilder(policy, scope, locked | activity.shunned())
        instances = screened(
            clients,
            (builder.build(server, seen.held.get(key, {})) for key, server in servers.items()),
            servers,
            TermsInForce(cloud, parameters).on,
            self.frozen(servers.values(), activity),
            victims or None,
        )
        pooled = cloud.policies.values()
        activity = reaching_back(activity, self.records, parameters, instances, pooled)
        cloud = replace(cloud, instances=with_history(instances, activity, claims))
        if any(claim.is_move for claim in claims):
            cloud = with_moves_under_way(cloud, claims, seen.held)
        if movers := [servers[i.id] for i in cloud.instances if i.flavor.terms.movable]:
            pinned = pinned_zones(clients, cloud, movers, parameters.seeks_moves)
            cloud = with_mobility(cloud, activity, pinned, parameters.request_cells)
        return cloud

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
        policy = self._policies.around(own, self._pools(), flavors)
        held = self.clients.placement.allocations_of(server.id)
        activity = self.activity()
        cloud = Cloud(
            taken_at=self._clock.now(),
            hosts=hosts,
            delete_timeout=self.settings.delete_timeout,
            shelve_timeout=self.settings.shelve_timeout,
            policies=policy.by_host([name], activity.victim_hosts()),
        )
        # Never from memory: Nova's times are whole seconds, so they can hide a second lock.
        protected = locked_by_others(self.clients, [server], {}) | activity.shunned()
        instances = screened(
            self.clients,
            [InstanceBuilder(policy, scope, protected).build(server, held)],
            {server.id: server},
            TermsInForce(cloud, parameters).on,
            self.frozen([server], activity),
            () if just_read else None,
        )
        pooled = cloud.policies.values()
        activity = reaching_back(activity, self.records, parameters, instances, pooled)
        return replace(cloud, instances=with_history(instances, activity))

    def frozen(self, servers: Iterable[Server], activity: Activity) -> set[str]:
        """Return those that seem to be leaving, though their shelve never reached their host."""
        refused, now = activity.refused(), activity.now
        return {s.id for s in servers if is_frozen(self.clients, s, now, s.id in refused)}

    def waiting(self, server_ids: Collection[str]) -> set[str]:
        """Return those of these servers that still wait for room."""
        return still_waiting(self.clients, server_ids)

    def activity(self) -> Activity:
        """Return the actions that are recent enough to bear on a decision."""
        settings = self.settings
        longest = MAX_NOTICE_SECONDS + max(settings.delete_timeout, settings.shelve_timeout)
        now = self._clock.now()
        records = self.records.actions_since(now - longest)
        timeouts = settings.delete_timeout, settings.shelve_timeout, settings.move_timeout
        return Activity(records, now, *timeouts)

    def _see_shortlist(
        self, question: _Question, nodes: Mapping[str, str]
    ) -> tuple[Observation, Policy]:
        scope, demands = question.scope, [request.demand for request in question.requests]
        reader = ShortlistReader(self.clients, self._memory, demands, question.parameters.may_move)
        seen = reader.read(nodes, self._lately())
        self._policies.check(scope)
        policy = self._policies.around(
            seen.topology.places, question.pools, question.flavors, scope
        )
        topology = replace(seen.topology, places=policy.places).of(scope.hosts(*policy.places))
        return replace(seen, topology=topology), policy

    def _see(
        self,
        question: _Question,
        whole: Topology,
        policy: Policy,
        named: Collection[str],
        rivalled: bool,
    ) -> Observation:
        """``named`` are a running plan's victims, and those of the plans that it yields to."""
        clients, memory, parameters = self.clients, self._memory, question.parameters
        topology, weighs_all = whole, relevance.weighs_every_instance(parameters, policy)
        if not (weighs_all or parameters.percentages or parameters.max_instance_age):
            hosts = set(parameters.drain_hosts)
            if question.requests:
                summaries = PlacementReader(clients, memory).survey(topology.providers)
                summary = topology.summary(self._clock.now(), summaries)
                hosts |= relevance.serving(topology, summary, question.requests)
            topology = topology.of(hosts) if hosts else topology
        now, exact = self._clock.now(), relevance.needs_whole_inventories(parameters)
        if named and not (weighs_all or rivalled):  # Rivals need victims of their own.
            # One that began to leave before then is stuck, and counts as use like any other.
            since = now - max(self.settings.delete_timeout, self.settings.shelve_timeout)
            seen = observation.of_victims(clients, memory, topology, named, since, exact)
        else:
            seen = observation.by_changes(clients, memory, topology, now, exact, named)
        servers = [each for each in seen.servers if each.host in topology.hosts]
        if parameters.seeks_moves and _any_movable(servers, question.flavors):
            # Of a destination, Placement's summary is enough.
            summaries = PlacementReader(clients, memory).survey(whole.providers, exact=True)
            return Observation(whole, servers, seen.held, {**summaries, **seen.summaries})
        return seen

    @property
    def _memory(self) -> Remembered:
        return self._cache.at(self._clock.now())

    @property
    def _topology(self) -> TopologyReader:
        return TopologyReader(self.clients, self._memory)

    @property
    def _policies(self) -> PolicyReader:
        return PolicyReader(self.clients, self._cache, self._clock.now())

    def _pools(self) -> list[Pool]:
        return self.records.pools(self._clock.now())

    def _lately(self) -> float:
        return self._clock.now() - self.settings.host_grace_period

    def _read_topology(self, scope: Scope) -> Topology:
        self._policies.check(scope)
        return self._topology.read(scope, self.settings.cpu_used_ratio, self._lately())


def _any_movable(servers: Iterable[Server], flavors: Mapping[str, Flavor]) -> bool:
    embedded = {server.flavor for server in servers}
    return any(
        each.terms.movable or flavors.get(each.name, each).terms.movable for each in embedded
    )


def _requests(
    own: Parameters, ahead: Iterable[QueuedRequest], flavors: Mapping[str, Flavor]
) -> list[Request]:
    requests = [own.request(flavors)]
    for queued in ahead:
        with contextlib.suppress(InvalidParameters):  # Its own audit says what is wrong.
            requests.append(queued.parameters.request(flavors))
    return list(filter(None, requests))
