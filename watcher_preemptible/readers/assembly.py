"""Puts a cloud together from what was observed, the policy and our own records."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.model.cloud import (
    DEFAULT_DELETE_TIMEOUT,
    DEFAULT_SHELVE_TIMEOUT,
    SOFT_DELETED,
    Cloud,
    Instance,
    Summary,
)
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.policy.in_force import TermsInForce
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.locks import locked_by_others
from watcher_preemptible.readers.mobility import pinned_zones, with_mobility, with_moves_under_way
from watcher_preemptible.readers.observation import Observation
from watcher_preemptible.readers.obstacles import frozen_among, screened
from watcher_preemptible.readers.placement import Allocations
from watcher_preemptible.readers.recorded import less_vanished, reaching_back, with_history
from watcher_preemptible.readers.servers import InstanceBuilder
from watcher_preemptible.records.activity import DEFAULT_MOVE_TIMEOUT, Activity
from watcher_preemptible.records.model import ActionRecord, Records


@dataclass(frozen=True)
class ReadSettings:
    delete_timeout: int = DEFAULT_DELETE_TIMEOUT
    shelve_timeout: int = DEFAULT_SHELVE_TIMEOUT
    cpu_used_ratio: float = 1.0
    host_grace_period: int = 300
    move_timeout: int = DEFAULT_MOVE_TIMEOUT
    max_moves_per_host: int = 2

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
    locks: dict[str, tuple[float, bool]]
    """What is remembered of servers' locks."""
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
        cloud = replace(cloud, instances=self.instances(cloud, servers, seen.held, victims))
        if any(claim.is_move for claim in self.claims):
            cloud = with_moves_under_way(cloud, self.claims, seen.held)
        if movers := [servers[i.id] for i in cloud.instances if i.flavor.terms.movable]:
            pinned = pinned_zones(self.clients, cloud, movers, self.parameters.seeks_moves)
            cloud = with_mobility(cloud, self.activity, pinned)
        return cloud

    def without_instances(self, summary: Summary) -> Cloud:
        """Return a cloud of those hosts, with their policies and limits."""
        victim_hosts = self.activity.victim_hosts(self.claims)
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
        )

    def instances(
        self,
        cloud: Cloud,
        servers: Mapping[str, Server],
        held: Allocations,
        victims: Collection[str] | None,
    ) -> list[Instance]:
        """Return the servers as instances, with what protects them and what our records say."""
        locked = locked_by_others(self.clients, servers.values(), self.locks)
        builder = InstanceBuilder(self.policy, self.scope, locked | self.activity.shunned())
        instances = screened(
            self.clients,
            (builder.build(server, held.get(key, {})) for key, server in servers.items()),
            servers,
            TermsInForce(cloud, self.parameters).on,
            frozen_among(self.clients, servers.values(), self.activity),
            victims,
        )
        pooled = cloud.policies.values()
        activity = reaching_back(self.activity, self.records, self.parameters, instances, pooled)
        return with_history(instances, activity, self.claims)
