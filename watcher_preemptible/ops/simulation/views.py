"""What a boot or an audit gets to see of the simulated cloud."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

from watcher_preemptible.engine.moving.reserved import reserved_from_moves
from watcher_preemptible.engine.reserving.view import as_seen_by
from watcher_preemptible.engine.resumption import Shelved
from watcher_preemptible.engine.targets.admission import Admission, headroom_of
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.flavor import GROUP, MIGRATE, TOGETHER, Flavor
from watcher_preemptible.model.flavor_demand import DEFINED_ELSEWHERE
from watcher_preemptible.model.occurrence import Occurrence, OccurrenceId
from watcher_preemptible.ops.simulation.devices import holds_device
from watcher_preemptible.ops.simulation.setting import Setting, SimulatedAudit
from watcher_preemptible.ops.simulation.workload import Job, period_of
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


def policy_of(setting: Setting, cloud: Cloud, jobs: Sequence[Job]) -> Policy:
    """Return a policy whose reservations end with the workload."""
    end = setting.begins + period_of(jobs)
    # Their terms say how early a reservation may have to begin, as the listed flavors' do.
    spot = {job.flavor for job in jobs if job.flavor.preemptible}
    unlisted = {f"{number} of the workload": each for number, each in enumerate(spot)}
    return Policy(
        setting.pools,
        places_of(cloud),
        {**cloud.flavors, **unlisted},
        owners=cloud.owners,
        reservations=[replace(each, end=end) for each in setting.reservations],
    )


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


def _with_own_exclusions(cloud: Cloud, audit: SimulatedAudit) -> Cloud:
    """Protect the projects that a reservation excludes. A pool's are a part of the policy."""
    excluded, why = audit.excluded_projects, "the scope excludes its project"
    if not excluded:
        return cloud
    instances = [
        replace(i, protected=why) if i.project_id in excluded else i for i in cloud.instances
    ]
    return replace(cloud, instances=instances)


def of_reservation(
    whole: Cloud,
    audit: SimulatedAudit,
    own: Occurrence,
    awaiting: Sequence[Occurrence],
    victims: Collection[str] = (),
) -> Cloud:
    """Return the cloud of a reservation's cycle, or of its running plan with those ``victims``."""
    cloud = _with_own_exclusions(in_scope(whole, audit), audit)
    whole = replace(whole, waiting=())
    cloud, counted = as_seen_by(own, cloud, awaiting, whole, victims)
    return kept_from_moves(cloud, awaiting, Usage(whole), counted)


def kept_from_moves(
    cloud: Cloud,
    awaiting: Sequence[Occurrence],
    everywhere: Usage,
    besides: Sequence[OccurrenceId] = (),
) -> Cloud:
    """Add the reserved room that no move may take."""
    admission = Admission((), awaiting, cloud.taken_at)
    return replace(cloud, reserved=reserved_from_moves(cloud, admission, everywhere, besides))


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
