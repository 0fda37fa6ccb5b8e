"""Builds a cloud from Nova, Placement and Watcher's records."""

import contextlib
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from watcher_preemptible.clients import Clients, Json, together
from watcher_preemptible.engine.cloud import (
    DEFAULT_DELETE_TIMEOUT,
    DEFAULT_SHELVE_TIMEOUT,
    Cloud,
    Provider,
)
from watcher_preemptible.engine.cpu_time import CPU_TIME
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.errors import CloudUnreadable
from watcher_preemptible.engine.flavor import MAX_NOTICE_SECONDS, Flavor
from watcher_preemptible.engine.parameters import Parameters
from watcher_preemptible.readers import narrowing
from watcher_preemptible.readers.placement import PlacementReader, Supply
from watcher_preemptible.readers.queue import ahead_of, unserved
from watcher_preemptible.readers.recorded import less_vanished, reaching_back, with_history
from watcher_preemptible.readers.scope import Scope
from watcher_preemptible.readers.servers import (
    HOST,
    InstanceBuilder,
    is_waiting,
    read_flavors,
    read_servers,
)
from watcher_preemptible.readers.topology import Topology, TopologyReader, host_of_service
from watcher_preemptible.records.activity import Activity
from watcher_preemptible.records.model import Records
from watcher_preemptible.records.requests import QueuedRequest, queued_requests

EVERYTHING = Scope()


@dataclass(frozen=True)
class Settings:
    delete_timeout: int = DEFAULT_DELETE_TIMEOUT
    shelve_timeout: int = DEFAULT_SHELVE_TIMEOUT
    cpu_used_ratio: float = 1.0


class LiveReader:
    """Raises :class:`CloudUnreadable` rather than return a part. Keep one: it remembers things."""

    def __init__(
        self, clients: Clients, records: Records, settings: Settings | None = None
    ) -> None:
        self.clients = clients
        self.records = records
        self.settings = settings or Settings()
        self._topology = TopologyReader(clients)
        self._placement = PlacementReader(clients)

    def read_if_idle(self, scope: Scope, parameters: Parameters) -> Cloud | None:
        """Return a cloud without instances if that alone shows every target met."""
        # A server that waits for room has only just found none.
        needs_servers = (
            parameters.max_instance_age or parameters.drain_hosts or parameters.request_servers
        )
        if needs_servers or CPU_TIME in parameters.percentages or self._ahead_of(parameters):
            return None
        with self._whole():
            flavors = read_flavors(self.clients) if parameters.request_flavor else {}
            topology, supplies = self._survey(scope)
            surveyed = self._cloud(topology, supplies, flavors)
            topology = narrowing.serving(topology, surveyed, parameters)
            cloud = self._cloud(topology, supplies, flavors)
            if not decide(cloud, parameters).satisfied:
                return None
            if parameters.has_request:  # A survey does not know max_unit.
                cloud = self._cloud(
                    topology, self._placement.exactly(topology.sources, supplies), flavors
                )
        return cloud if not parameters.has_request or decide(cloud, parameters).satisfied else None

    def read_capacity(self, scope: Scope = EVERYTHING) -> Cloud:
        """Return a cloud without instances, whose use may be overstated on a full host."""
        with self._whole():
            topology, supplies = self._survey(scope)
            return self._cloud(topology, self._placement.exactly(topology.sources, supplies), {})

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
        with self._whole():
            now = time.time()
            request_only = parameters and narrowing.is_request_only(parameters)
            _, topology = together(
                self.clients.check_keystone,
                lambda: self._topology.read(scope, self.settings.cpu_used_ratio, not request_only),
            )
            flavors, supplies = together(
                lambda: read_flavors(self.clients),
                lambda: self._placement.survey(topology.sources, tight=False),
            )
            ahead = self._ahead_of(parameters) if parameters else []
            if parameters and not ahead:
                surveyed = self._cloud(topology, supplies, flavors)
                topology = narrowing.serving(topology, surveyed, parameters)
            if not parameters or narrowing.needs_whole_inventories(parameters):
                supplies = self._placement.exactly(topology.sources, supplies)
            # Whatever leaves shows in the records, then in Nova, and last in Placement. Read in
            # that order, it cannot be missed as leaving and still be counted as use.
            activity = self.activity()
            if ahead:  # They need victims of their own, and their servers have no host.
                servers = read_servers(self.clients)
            elif victims and parameters and not narrowing.weighs_every_instance(parameters):
                servers = narrowing.victims_and_leaving(
                    self.clients, topology, victims, activity, plan_id
                )
            else:
                servers = narrowing.servers_on(self.clients, topology)
            (held, supplies), _ = together(
                lambda: self._placement.allocations(topology.sources, supplies),
                self._topology.services,  # Nova's lists leave out a down cell silently.
            )

        up = {name for name, host in topology.hosts.items() if host.up}
        waiting_ids = {
            s["id"] for s in servers if is_waiting(s) and up.isdisjoint(held.get(s["id"], ()))
        }
        waiting, planned = unserved(ahead, waiting_ids, flavors)
        claims = activity.claims(plan_id) + planned
        builder = InstanceBuilder(flavors, scope, activity.failed())
        instances = [
            builder.build(server, held.get(server["id"], {}))
            for server in servers
            if server[HOST] in topology.hosts
        ]
        activity = reaching_back(activity, self.records, parameters, instances)
        return replace(
            self._cloud(topology, less_vanished(supplies, held, claims, servers), flavors),
            taken_at=now,
            instances=with_history(instances, activity, claims),
            waiting=waiting,
            unplaced_ids=frozenset(waiting_ids),
            preemptions_last_hour=activity.count_last_hour(claims),
        )

    def read_one(
        self, server: Json, scope: Scope, parameters: Parameters, just_read: Cloud | None = None
    ) -> Cloud:
        """Return a cloud of one server and its host, enough for the candidate filter.

        Hosts and flavors are taken from ``just_read``, if it is given.
        """
        if just_read:
            hosts, flavors = just_read.hosts, just_read.flavors
        else:
            hosts = list(map(host_of_service, self._topology.services(host=server[HOST]).values()))
            flavors = read_flavors(self.clients)
        held = self.clients.allocations_of(server["id"])
        activity = self.activity()
        builder = InstanceBuilder(flavors, scope, activity.failed())
        instances = [builder.build(server, held)]
        activity = reaching_back(activity, self.records, parameters, instances)
        return replace(
            self._cloud(Topology({}, []), {}, {}),
            hosts=hosts,
            instances=with_history(instances, activity),
        )

    def activity(self) -> Activity:
        """Return the actions that are recent enough to bear on a decision."""
        settings = self.settings
        longest = MAX_NOTICE_SECONDS + max(settings.delete_timeout, settings.shelve_timeout)
        now = time.time()
        records = self.records.actions_since(now - longest)
        return Activity(records, now, settings.delete_timeout, settings.shelve_timeout)

    def _ahead_of(self, parameters: Parameters) -> list[QueuedRequest]:
        if not parameters.has_request:
            return []
        return ahead_of(parameters, queued_requests(self.records, time.time()))

    def _survey(self, scope: Scope) -> tuple[Topology, dict[str, Supply]]:
        topology = self._topology.read(scope, self.settings.cpu_used_ratio)
        return topology, self._placement.survey(topology.sources)

    def _cloud(
        self, topology: Topology, supplies: Mapping[str, Supply], flavors: Mapping[str, Flavor]
    ) -> Cloud:
        hosts, providers = [], []
        for source in topology.sources:
            supply = supplies[source.name]
            if host := topology.hosts.get(source.name):
                hosts.append(replace(host, inventories=supply.inventories, traits=supply.traits))
            else:
                providers.append(
                    Provider(source.name, source.hosts, supply.inventories, supply.traits)
                )
        return Cloud(
            taken_at=time.time(),
            hosts=hosts,
            providers=providers,
            flavors=flavors,
            delete_timeout=self.settings.delete_timeout,
            shelve_timeout=self.settings.shelve_timeout,
        )

    @contextlib.contextmanager
    def _whole(self) -> Iterator[None]:
        try:
            yield
        except CloudUnreadable:
            self._topology.forget()
            raise
