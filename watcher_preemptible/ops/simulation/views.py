"""What a boot or an audit gets to see of the simulated cloud."""

from collections.abc import Collection
from dataclasses import replace

from watcher_preemptible.engine.resumption import Shelved
from watcher_preemptible.model.cloud import Cloud, Instance
from watcher_preemptible.model.flavor import MIGRATE, Flavor
from watcher_preemptible.model.flavor_demand import DEFINED_ELSEWHERE, unresolvable
from watcher_preemptible.ops.simulation.setting import Setting, SimulatedAudit


def for_a_boot(cloud: Cloud, setting: Setting, flavor: Flavor) -> Cloud:
    """Return every host, on its pools' terms. The flavor goes by the name ``""``."""
    excluded = setting.excluded_projects
    instances = [_protected(each, excluded.get(each.host, ())) for each in cloud.instances]
    flavors = {"": without_devices(flavor)}
    return replace(cloud, instances=instances, terms=setting.terms, flavors=flavors)


def in_scope(cloud: Cloud, audit: SimulatedAudit) -> Cloud:
    if (hosts := audit.hosts) is None:
        return cloud
    return replace(
        cloud,
        hosts=[each for each in cloud.hosts if each.name in hosts],
        instances=[
            _protected(each, audit.excluded_projects)
            for each in cloud.instances
            if each.host in hosts
        ],
    )


def covers(audit: SimulatedAudit, shelved: Shelved) -> bool:
    on_its_hosts = audit.hosts is None or shelved.former_host in audit.hosts
    return on_its_hosts and shelved.project_id not in audit.excluded_projects


def without_devices(flavor: Flavor) -> Flavor:
    """Leave out what no snapshot describes. The engine would refuse a request for it."""
    specs = {key: text for key, text in flavor.extra_specs.items() if key not in DEFINED_ELSEWHERE}
    return replace(flavor, extra_specs=specs)


def made_movable(flavor: Flavor) -> Flavor:
    if not flavor.preemptible or unresolvable(flavor):  # Its devices would tie it to its host.
        return flavor
    return replace(flavor, extra_specs={**flavor.extra_specs, MIGRATE: "true"})


def _protected(instance: Instance, excluded_projects: Collection[str]) -> Instance:
    if instance.project_id in excluded_projects:
        return replace(instance, protected="its project is excluded")
    return instance
