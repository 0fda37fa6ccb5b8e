"""What a boot or an audit gets to see of the simulated cloud."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from watcher_preemptible.engine.resumption import Shelved
from watcher_preemptible.engine.targets.admission import headroom_of
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.flavor import GROUP, MIGRATE, TOGETHER, Flavor
from watcher_preemptible.model.flavor_demand import DEFINED_ELSEWHERE
from watcher_preemptible.ops.simulation.devices import holds_device
from watcher_preemptible.ops.simulation.setting import SimulatedAudit
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.scope import Places


def places_of(cloud: Cloud) -> Places:
    aggregates = [
        {
            "name": name,
            "hosts": [host.name for host in cloud.hosts if name in host.aggregates],
            "availability_zone": None,
        }
        for name in {name for host in cloud.hosts for name in host.aggregates}
    ]
    zones = {host.name: host.zone or "" for host in cloud.hosts}
    return Places(zones, aggregates, {name: name for name in zones})


@cache
def project_id(name: str | None) -> str:
    """Return an id for a workload's project, since a scope excludes projects by their ids."""
    return hashlib.sha256(repr(name).encode()).hexdigest()


def under(policy: Policy, cloud: Cloud, victim_hosts: Sequence[str | None]) -> Cloud:
    """Return the cloud with the pools' terms and exclusions, and the last hour's victims."""
    instances = cloud.instances
    if any(pool.scope.excluded_projects for pool in policy.pools):

        @cache
        def exclusion(host: str, project: str | None) -> str | None:
            return policy.exclusion(host, "", project_id(project), {})

        instances = [
            replace(each, protected=why) if (why := exclusion(each.host, each.project_id)) else each
            for each in instances
        ]
    policies = policy.by_host(policy.places.nodes, victim_hosts)
    return replace(cloud, instances=instances, policies=policies, headroom=headroom_of(policy))


def in_scope(cloud: Cloud, audit: SimulatedAudit) -> Cloud:
    """Return the audit's part of the cloud, and the rest of the groups that go together there."""
    if (hosts := audit.hosts) is None:
        return cloud
    groups = {each.goes_with for each in cloud.instances if each.host in hosts} - {None}
    instances = [i for i in cloud.instances if i.host in hosts or i.goes_with in groups]
    known = hosts | {each.host for each in instances}
    return replace(
        cloud,
        hosts=[
            each if each.name in hosts else replace(each, in_scope=False)
            for each in cloud.hosts
            if each.name in known
        ],
        instances=instances,
        headroom=[each for each in cloud.headroom if each.hosts.issubset(hosts)],
    )


def covers(audit: SimulatedAudit, shelved: Shelved) -> bool:
    on_its_hosts = audit.hosts is None or shelved.former_host in audit.hosts
    return on_its_hosts and shelved.project_id not in audit.excluded_projects


def without_devices(flavor: Flavor) -> Flavor:
    """Leave out what no snapshot describes. The engine would refuse a request for it."""
    specs = {key: text for key, text in flavor.extra_specs.items() if key not in DEFINED_ELSEWHERE}
    return replace(flavor, extra_specs=specs)


def as_simulated(flavor: Flavor, all_move: bool, together: bool) -> Flavor:
    """Return a flavor whose terms say whether it moves, and that a job's servers go together."""
    terms = {GROUP: TOGETHER} if together else {}
    if holds_device(flavor):
        terms[MIGRATE] = "false"
    elif all_move:
        terms[MIGRATE] = "true"
    current = flavor.current_specs and {**flavor.current_specs, **terms}
    return replace(flavor, extra_specs={**flavor.extra_specs, **terms}, current_specs=current)
