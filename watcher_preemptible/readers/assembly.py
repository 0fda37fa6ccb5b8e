"""Puts a cloud together from what was observed, the policy and our own records."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.engine.targets.admission import headroom_of
from watcher_preemptible.model.cloud import (
    DEFAULT_DELETE_TIMEOUT,
    DEFAULT_SHELVE_TIMEOUT,
    SOFT_DELETED,
    Cloud,
    Instance,
    Summary,
)
from watcher_preemptible.model.flavor import MAX_NOTICE_SECONDS
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.policy.in_force import TermsInForce
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.ages import with_renewed_ages
from watcher_preemptible.readers.cache import Remembered
from watcher_preemptible.readers.locks import locked_by_others
from watcher_preemptible.readers.mobility import pinned_zones, with_mobility, with_moves_under_way
from watcher_preemptible.readers.observation import Observation
from watcher_preemptible.readers.obstacles import frozen_among, screened
from watcher_preemptible.readers.placement import Allocations
from watcher_preemptible.readers.recorded import less_vanished, reaching_back, with_history
from watcher_preemptible.readers.resizes import Held, is_unconfirmed_spot, old_room, together
from watcher_preemptible.readers.server_groups import groups_of_all
from watcher_preemptible.readers.servers import InstanceBuilder
from watcher_preemptible.records.activity import DEFAULT_MOVE_TIMEOUT, Activity, owners_shelves
from watcher_preemptible.records.model import ActionRecord, Records


@dataclass(frozen=True)
class ReadSettings:
    delete_timeout: int = DEFAULT_DELETE_TIMEOUT
    shelve_timeout: int = DEFAULT_SHELVE_TIMEOUT
    cpu_used_ratio: float = 1.0
    host_grace_period: int = 300
    move_timeout: int = DEFAULT_MOVE_TIMEOUT
    max_moves_per_host: int = 1

    @property
    def reach(self) -> int:
        """How many seconds after its last change an action can still bear on a decision."""
        return MAX_NOTICE_SECONDS + max(self.delete_timeout, self.shelve_timeout)

    def activity(self, records: list[ActionRecord], now: float) -> Activity:
        return Activity(records, now, self.delete_timeout, self.shelve_timeout, self.move_timeout)

    def __str__(self) -> str:
        return "Settings: " + " ".join(f"{name}={value}" for name, value in vars(self).items())

    @classmethod
    def parse(cls, text: str | None) -> "ReadSettings | None":
        """Read what ``str`` has written. Return ``None`` for any other text."""
        if not (text and text.startswith("Settings: ")):
            return None
        return cls(**{name: json.loads(value) for name, value in re.findall(r"(\w+)=(\S+)", text)})


@dataclass(frozen=True)
class CloudBuilder:
    """Make one for each read."""

    clients: Clients
    records: Records
    settings: ReadSettings
    memory: Remembered
    policy: Policy
    scope: Scope
    parameters: Parameters
    activity: Activity
    claims: Sequence[ActionRecord] = ()
    """The actions whose servers count as leaving."""

    def build(self, seen: Observation, victims: Collection[str] | None = None) -> Cloud:
        """Return the cloud. With ``victims``, Cinder and Glance are asked only about those."""
        servers = {
            server.id: server
            for server in seen.servers
            if server.host in seen.topology.hosts
            and (server.status != SOFT_DELETED or server.id in seen.held)
        }
        summaries = less_vanished(seen.summaries, seen.held, self.claims, seen.servers)
        cloud = self.without_instances(seen.topology.summary(self.activity.now, summaries))
        instances = self.instances(cloud, servers, seen.held, victims, seen.group_ids)
        cloud = replace(cloud, instances=instances)
        if any(claim.is_move for claim in self.claims):
            cloud = with_moves_under_way(cloud, self.claims, seen.held)
        if movers := [servers[i.id] for i in cloud.instances if i.flavor.terms.movable]:
            cloud = self._with_rules_of_moves(cloud, seen, movers)
        return cloud

    def _with_rules_of_moves(self, cloud: Cloud, seen: Observation, movers: list[Server]) -> Cloud:
        clients, parameters = self.clients, self.parameters
        pinned = pinned_zones(clients, cloud, movers, parameters)
        cloud = with_mobility(cloud, self.activity, pinned)
        # A boot asks about a group only when it would move a member. A report may be saved, and
        # then serves any target.
        is_boot = parameters.initiator is Initiator.BOOT
        if is_boot or (parameters.has_target and not parameters.seeks_moves):
            return cloud
        hosts = {server.id: server.host for server in seen.servers if server.host}
        return replace(
            cloud,
            server_groups=groups_of_all(clients, {each.id for each in movers}, hosts, self.claims),
            headroom=[each for each in headroom_of(self.policy) if each.hosts <= seen.listed_hosts],
        )

    def without_instances(self, summary: Summary) -> Cloud:
        """Return a cloud of those hosts, with their policies, limits and owners."""
        victim_hosts, owners = self.activity.victim_hosts(self.claims), self.policy.owners
        return Cloud(
            taken_at=summary.taken_at,
            hosts=summary.hosts,
            providers=summary.providers,
            flavors=self.policy.flavors,
            preemptions_last_hour=self.scope.count_within(victim_hosts, self.policy.places),
            delete_timeout=self.settings.delete_timeout,
            shelve_timeout=self.settings.shelve_timeout,
            policies=self.policy.by_host((host.name for host in summary.hosts), victim_hosts),
            initiator=self.parameters.initiator or Initiator.ONE_SHOT,
            owners={host.name: owners[host.name] for host in summary.hosts if host.name in owners},
        )

    def instances(
        self,
        cloud: Cloud,
        servers: Mapping[str, Server],
        held: Allocations,
        victims: Collection[str] | None,
        group_ids: Mapping[str, str] | None = None,
    ) -> list[Instance]:
        """Return the servers as instances, with what protects them and what our records say."""
        locked = locked_by_others(self.clients, servers.values(), self.memory.locks)
        protected = locked | self.activity.shunned()
        builder = InstanceBuilder(self.policy, self.scope, protected, group_ids)
        terms_on = TermsInForce(cloud, self.parameters).on
        instances = screened(
            self.clients,
            (builder.build(server, self._all_held(server, held)) for server in servers.values()),
            servers,
            terms_on,
            frozen_among(self.clients, servers.values(), self.activity),
            victims,
        )
        pooled = cloud.policies.values()
        activity = reaching_back(self.activity, self.records, self.parameters, instances, pooled)
        instances = with_history(instances, activity, self.claims)

        def born_by(instance: Instance) -> list[float]:
            flavor, terms = instance.flavor, terms_on(instance.host)
            ages = [terms.min_age_for(flavor)]
            if max_age := self.parameters.max_instance_age:
                ages.append(flavor.terms.seconds("max_age", max_age))
            if terms.forced:  # History tells which terms it broke.
                ages.append(replace(terms, forced=False).min_age_for(flavor))
            return [cloud.taken_at - each for each in ages]

        known, shelves = self.memory.renewals, owners_shelves(activity.records)
        return with_renewed_ages(self.clients, instances, servers, born_by, known, shelves)

    def _all_held(self, server: Server, held: Allocations) -> Held:
        """Return what would be free without a server: an unconfirmed resize holds its old room."""
        own = held.get(server.id, {})
        if own and is_unconfirmed_spot(server):
            return together(own, old_room(self.clients, server, held.get))
        return own
